// The random programs as Programs: a replay must leave what playing the function leaves, bit for
// bit, in its results and in its inputs. So must a program that has been saved and loaded.

#include "tests/random/program.hpp"

#include <set>
#include <thread>

namespace kfuse::test::random {
namespace {

/// Its inputs are those of the steps, and its results all that they read.
Tensors play(const Engine& engine, const Steps& steps, const Tensors& inputs) {
  std::map<Name, Tensor> values;
  std::set<Name> input_names;
  Tensors results;
  for (const Step& step : steps) {
    Tensors operands;
    for (const Name name : step.operands) operands.push_back(values.at(name));
    if (step.kind == Step::Kind::input) {
      values[step.result] = inputs[input_names.size()];
      input_names.insert(step.result);
    }
    if (step.kind == Step::Kind::op) values[step.result] = step.op.apply(engine, operands);
    if (step.kind == Step::Kind::read) std::ranges::copy(operands, std::back_inserter(results));
    if (step.kind != Step::Kind::write) continue;
    std::vector<Assignment> assignments;
    for (std::size_t i = 0; i < step.windows.size(); ++i) {
      Tensor& to = values.at(step.operands[2 * i]);
      if (step.windows[i].empty() && !input_names.contains(step.operands[2 * i])) {
        assignments.emplace_back(to, operands[2 * i + 1]);
      } else {
        assignments.emplace_back(slice(to, step.windows[i]), operands[2 * i + 1]);
      }
    }
    operands.clear();
    engine.eval_into(assignments);
  }
  return results;
}

enum class Form : std::uint8_t { plain, strided, aliased, shorter };

/// `turn` changes the values, and not the guards.
Tensors make_arguments(const Engine& engine, const Steps& steps, Form form, int turn) {
  Tensors inputs;
  for (const Step& step : steps) {
    if (step.kind != Step::Kind::input) continue;
    Contents contents = step.contents;
    const auto rotate = [&](auto& values) {
      if (!values.empty()) std::ranges::rotate(values, values.begin() + turn % std::ssize(values));
    };
    rotate(contents.reals);
    rotate(contents.integers);
    Tensor x = Inputs(engine).exactly(contents).copy();
    if (form == Form::strided && x.ndim() > 0) x = flip(flip(x, -1).copy(), -1);
    if (form == Form::shorter && x.ndim() > 0 && x.shape()[0] > 2) x = slice(x, {{.start = 1}});
    const auto twin = std::ranges::find_if(inputs, [&](const Tensor& other) {
      return other.shape() == x.shape() && other.dtype() == x.dtype();
    });
    inputs.push_back(form == Form::aliased && twin != inputs.end() ? *twin : x);
  }
  return inputs;
}

/// What a call leaves, or the message that it fails with.
struct Aftermath {
  Aftermath(const Engine& engine, const Tensors& inputs, const auto& call) {
    try {
      const Tensors results = call(inputs);
      engine.eval(results);
      for (const Tensors* tensors : {&results, &inputs})
        std::ranges::transform(*tensors, std::back_inserter(contents), read);
    } catch (const Error& error) {
      message = error.what();
    }
  }

  void expect_like(const Aftermath& expected) const {
    ASSERT_EQ(message, expected.message);
    for (std::size_t i = 0; i < contents.size(); ++i)
      ASSERT_TRUE(agree(contents[i], expected.contents.at(i))) << "tensor " << i;
  }

  std::vector<Contents> contents;
  std::string message;
};

void check_replays(const Engine& engine, const Steps& steps, Form other_form) {
  const FusionConfig config = FusionConfig(steps[0].config)
                                  .with_cache(true)
                                  .with_cache_size(lasting_cache_entries)
                                  .with_stats(true);
  engine.set_config(config);
  const auto function = [&](const Tensors& inputs) { return play(engine, steps, inputs); };
  const kfuse::Program program(engine, make_arguments(engine, steps, Form::plain, 0), function);
  const auto after = [&](Form form, int turn, const auto& call) {
    return Aftermath(engine, make_arguments(engine, steps, form, turn), call);
  };
  const auto check = [&](Form form, int turn) {
    SCOPED_TRACE(testing::Message() << "form " << static_cast<int>(form) << ", turn " << turn);
    after(form, turn, [&](const Tensors& x) {
      return program.run(x);
    }).expect_like(after(form, turn, [&](const Tensors& x) { return program.record(x); }));
  };
  const std::string text = to_string(program);
  const auto parsed = kfuse::Program::parse(engine, text, program.constants());
  EXPECT_EQ(to_string(parsed), text);
  after(other_form, 0, [&](const Tensors& x) {
    return parsed.record(x);
  }).expect_like(after(other_form, 0, [&](const Tensors& x) { return program.record(x); }));
  const auto loaded = kfuse::Program::from_bytes(engine, program.to_bytes(), {.verify = true});
  EXPECT_EQ(to_string(loaded), text);
  for (const Form form : {Form::plain, other_form}) {
    after(form, 0, [&](const Tensors& x) {
      return loaded.run(x);
    }).expect_like(after(form, 0, [&](const Tensors& x) { return program.record(x); }));
  }
  // Without a sum, the grouping cannot change a bit.
  if (std::ranges::all_of(steps, [](const Step& step) { return step.op.drift <= Drift::jumpy; }))
    after(Form::plain, 0, [&](const Tensors& x) {
      return program.run(x);
    }).expect_like(after(Form::plain, 0, function));
  for (int turn = 0; turn < 3; ++turn) {
    check(Form::plain, turn);
    check(other_form, turn);
  }
  engine.set_config(config);  // It evicts the executables.
  const auto again = [&] {
    for (int turn = 0; turn < 3; ++turn) check(Form::plain, turn);
  };
  const std::jthread other(again);
  again();
}

/// With its inputs closed over, so that the file has them, in whatever order they lie in memory.
void check_saved_constants(const Engine& engine, const Steps& steps, Form form) {
  if (std::ranges::count(steps, Step::Kind::write, &Step::kind) > 0) return;
  Tensors constants = make_arguments(engine, steps, Form::plain, 0);
  for (Tensor& x : constants) {
    if (form == Form::strided && x.ndim() > 1) x = matrix_transpose(matrix_transpose(x).copy());
  }
  engine.eval(constants);
  const kfuse::Program program(engine, {},
                               [&](const Tensors&) { return play(engine, steps, constants); });
  const auto loaded = kfuse::Program::from_bytes(engine, program.to_bytes());
  Aftermath(engine, {}, [&](const Tensors&) {
    return loaded.run({});
  }).expect_like(Aftermath(engine, {}, [&](const Tensors&) { return program.run({}); }));
}

class RandomReplays : public OnEveryBackend {};
INSTANTIATE_TEST_SUITE_P(, RandomReplays, testing::Values(Machine::host, Machine::cuda),
                         [](const auto& each) { return name_of(each.param); });

TEST_P(RandomReplays, LeaveWhatRecordingLeaves) {
  const unsigned first = setting("KFUSE_TEST_SEED", 6'000'000);
  const unsigned count = setting("KFUSE_TEST_PROGRAMS", on_gpu() ? 3 : is_exhaustive() ? 400 : 60);
  const Engine guarded = make_engine(GetParam(), {}, {.allocator = guarding_allocator()});
  for (unsigned seed = first; seed < first + count; ++seed) {
    const Steps steps = seed % 4 == 3 ? generate_network(seed, false) : generate(seed, false);
    check_replays(guarded, steps, static_cast<Form>(1 + seed % 3));
    if (!on_gpu()) check_saved_constants(guarded, steps, static_cast<Form>(seed % 2));
    ASSERT_FALSE(HasFailure()) << "seed " << seed << ":\n" << to_string(steps);
  }
  EXPECT_GT(guarded.stats().replays, 4 * count);
}

}  // namespace
}  // namespace kfuse::test::random
