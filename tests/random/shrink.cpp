#include "tests/random/program.hpp"

#include <set>

namespace kfuse::test::random {
namespace {

/// Leaves out the steps that have lost an operand.
Steps mended(const Steps& steps) {
  Steps whole;
  std::set<Name> defined;
  for (Step step : steps) {
    const auto lost =
        std::erase_if(step.operands, [&](Name name) { return !defined.contains(name); });
    if (step.kind == Step::Kind::read ? step.operands.empty() : lost > 0) continue;
    defined.insert(step.result);
    whole.push_back(std::move(step));
  }
  return whole;
}

class Shrinker {
 public:
  explicit Shrinker(const std::function<Runner()>& make_runner) : make_runner_(make_runner) {}

  /// Keeps the steps if they fail.
  bool attempt(const Steps& candidate) {
    Steps whole = mended(candidate);
    std::map<Name, Contents> values;
    std::string failure = make_runner_().run(whole, &values);
    if (failure.empty()) return false;
    steps_ = std::move(whole);
    values_ = std::move(values);
    failure_ = std::move(failure);
    return true;
  }

  std::string run() {
    for (std::size_t count = steps_.size() / 2; count > 1; count /= 2) leave_out(count);
    for (bool progress = true; progress;) progress = leave_out(1) || simplify();
    return to_string(steps_) + failure_;
  }

 private:
  bool leave_out(std::size_t count) {
    const std::size_t before = steps_.size();
    for (std::size_t end = before; end >= count; end = std::min(end - count, steps_.size())) {
      Steps fewer = steps_;
      const auto stop = fewer.begin() + static_cast<std::ptrdiff_t>(end);
      fewer.erase(stop - static_cast<std::ptrdiff_t>(count), stop);
      attempt(fewer);
    }
    return steps_.size() < before;
  }

  /// Makes an op into an input with its values, or reads one tensor less.
  bool simplify() {
    for (std::size_t i = steps_.size(); i-- > 0;) {
      const Step step = steps_[i];
      Steps simpler = steps_;
      if (step.kind == Step::Kind::op && values_.contains(step.result)) {
        simpler[i] = input_step(step.result, values_.at(step.result));
        if (attempt(simpler)) return true;
      }
      for (std::size_t k = 0; step.kind == Step::Kind::read && k < step.operands.size(); ++k) {
        simpler[i].operands = step.operands;
        simpler[i].operands[k] = no_name - 1;  // Which nothing defines.
        if (attempt(simpler)) return true;
      }
    }
    return false;
  }

  const std::function<Runner()>& make_runner_;
  Steps steps_;
  std::map<Name, Contents> values_;
  std::string failure_;
};

}  // namespace

std::string shrink(const Steps& steps, const std::function<Runner()>& make_runner) {
  Shrinker shrinker(make_runner);
  return shrinker.attempt(steps) ? shrinker.run() : "";
}

}  // namespace kfuse::test::random
