#include "tests/random/slack.hpp"

#include "tests/support/op_tables.hpp"

#include <algorithm>

namespace kfuse::test::random {
namespace {

const FusionConfig roomy = FusionConfig{}.with_cache_size(lasting_cache_entries);

struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void require(const testing::AssertionResult& result, const std::string& what) {
  if (!result) throw Failure(what + ": " + result.message());
}

class Run {
 public:
  Run(Runner& runner, const Steps& steps, std::map<Name, Contents>* results)
      : runner_(runner), results_(results) {
    for (const Step& step : steps) {
      for (const Name name : step.operands) ++uses_[name];
    }
  }

  void take(const Step& step) {
    switch (step.kind) {
      case Step::Kind::input:
        values_[step.result] = {fused_.exactly(step.contents), unfused_.exactly(step.contents),
                                exactly(step.contents)};
        break;
      case Step::Kind::op: {
        Value value = reference(step.op, step.operands, step.text);
        if (results_ != nullptr) (*results_)[step.result] = value.known.contents;
        value.fused = step.op.apply(runner_.fused, consume(step.operands));
        values_[step.result] = std::move(value);
        break;
      }
      case Step::Kind::write: write(step); break;
      case Step::Kind::read: check(step); break;
      case Step::Kind::configure: runner_.fused.set_config(step.config); break;
      case Step::Kind::claim: require(step.claim(), "the plan"); break;
    }
    std::erase_if(values_, [&](const auto& each) { return uses_[each.first] == 0; });
  }

 private:
  struct Value {
    Tensor fused;
    Tensor unfused;
    Known known;
  };

  /// A value that nothing later needs is moved, as a temporary would be.
  Tensors consume(std::span<const Name> names) {
    Tensors tensors;
    for (const Name name : names) {
      Tensor& held = values_.at(name).fused;
      tensors.push_back(--uses_[name] == 0 ? std::move(held) : held);
    }
    return tensors;
  }

  Value reference(const Op& op, const std::vector<Name>& names, const std::string& text) {
    Tensors tensors;
    std::vector<Known> operands;
    std::vector<Known> as_they_are;
    for (const Name name : names) {
      tensors.push_back(values_.at(name).unfused);
      operands.push_back(values_.at(name).known);
      as_they_are.push_back(exactly(operands.back().contents));
    }
    Tensor result = op.apply(runner_.unfused, std::move(tensors));
    Contents contents = read(result);
    const Contents meant = interpret(runner_.oracle, op, operands);
    require(within(contents, {meant, slack_of(runner_.oracle, op, as_they_are, meant)},
                   for_dtype(op.tolerance, meant.dtype)),
            text + " with fusion off, against the interpreter");
    Slack slack = slack_of(runner_.oracle, op, operands, contents);
    return {{}, std::move(result), {std::move(contents), std::move(slack)}};
  }

  void write(const Step& step) {
    std::vector<Value> updated;
    for (std::size_t i = 0; i < step.windows.size(); ++i) {
      const Op update{[&](const Engine&, Tensors in) {
        return slice_update(std::move(in[0]), step.windows[i], std::move(in[1]));
      }};
      updated.push_back(
          reference(update, {step.operands[2 * i], step.operands[2 * i + 1]}, "update"));
    }
    std::vector<Assignment> assignments;
    for (std::size_t i = 0; i < step.windows.size(); ++i) {
      Tensor value = std::move(consume({&step.operands[2 * i + 1], 1})[0]);
      Tensor& destination = values_.at(step.operands[2 * i]).fused;
      if (step.windows[i].empty()) {
        assignments.emplace_back(destination, std::move(value));
      } else {
        assignments.emplace_back(slice(destination, step.windows[i]), std::move(value));
      }
    }
    runner_.fused.eval_into(assignments);
    for (std::size_t i = 0; i < step.windows.size(); ++i) {
      Value& destination = values_.at(step.operands[2 * i]);
      destination.unfused = updated[i].unfused;
      destination.known = updated[i].known;
      --uses_[step.operands[2 * i]];
    }
  }

  void check(const Step& step) {
    const Tensors tensors = consume(step.operands);
    const std::string plan = runner_.fused.explain(tensors);
    runner_.fused.eval(tensors);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const Known& known = values_.at(step.operands[i]).known;
      require(within(read(tensors[i]), known),
              plan + "operand " + std::to_string(i) + " of a read, against fusion off");
      Coverage& coverage = runner_.coverage;
      for (const double slack : known.slack)
        ++(slack == 0 ? coverage.exact : slack < inf ? coverage.bounded : coverage.unknown);
    }
  }

  Runner& runner_;
  std::map<Name, Contents>* results_;
  Inputs fused_{runner_.fused};
  Inputs unfused_{runner_.unfused};
  std::map<Name, int> uses_;
  std::map<Name, Value> values_;
};

}  // namespace

Runner::Runner(Machine machine, const std::function<void(const Engine&)>& prepare)
    : fused(make_engine(machine, roomy, {.allocator = guarding_allocator()})),
      unfused(make_engine(machine, roomy.with_enabled(false), {.allocator = guarding_allocator()})),
      oracle(make_engine(Machine::host, FusionConfig{}.with_max_pending_ops(INT64_MAX))) {
  if (prepare) prepare(fused);
}

std::string Runner::run(const Steps& steps, std::map<Name, Contents>* values) {
  try {
    Run run(*this, steps, values);
    for (const Step& step : steps) run.take(step);
    return "";
  } catch (const Failure& failure) {
    return failure.what();
  } catch (const Error& error) {
    return std::string("an error: ") + error.what();
  }
}

}  // namespace kfuse::test::random
