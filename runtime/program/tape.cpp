#include "runtime/program/tape.hpp"

#include "runtime/lazy/current_context.hpp"
#include "runtime/lazy/evaluate.hpp"

namespace kfuse::runtime {
namespace {

std::atomic<std::uint64_t> tapes_made = 0;

/// Keeps `max_pending_ops` from running any of a context's work.
class NoFlush {
 public:
  explicit NoFlush(ContextState& context) : context_(context) { ++context_.programs_recording; }
  NoFlush(const NoFlush&) = delete;
  NoFlush& operator=(const NoFlush&) = delete;
  ~NoFlush() { --context_.programs_recording; }

 private:
  ContextState& context_;
};

}  // namespace

Tape::Tape(const Engine& owner, std::size_t sizes)
    : id(++tapes_made), engine(owner), size_count(sizes) {}

Tape::~Tape() {
  if (!has_run) return;
  Handles::state(engine).executables.erase_with_prefix(
      {reinterpret_cast<const char*>(&id), sizeof id});
}

std::vector<Tensor> Tape::play(Frame frame) const {
  EngineState& state = Handles::state(engine);
  const HostTime time(state, HostTime::recording);
  // Its own tensors are made where its first input is.
  std::optional<Context::Scope> scope;
  if (!inputs.empty() && current_context(state).device != frame.tensors[0].device())
    scope.emplace(engine.context(frame.tensors[0].device()));
  const NoFlush no_flush(current_context(state));
  for (const Step& step : steps) {
    frame.last_reads = step.last_reads;
    step.run(frame);
    frame.drop_last_reads();
  }
  return results(frame);
}

std::vector<Tensor> Tape::run(Frame frame, const detail::MakeDestination* into) const {
  const auto restore = [outer = std::exchange(prefers_fusing_by_cost, fuses_by_cost)](bool* flag) {
    *flag = outer;
  };
  const std::unique_ptr<bool, decltype(restore)> preference(&prefers_fusing_by_cost, restore);
  std::vector<Tensor> values = play(std::move(frame));
  std::vector<Assignment> assignments;
  if (into != nullptr) {
    assignments.reserve(values.size());
    for (Tensor& value : values) {
      Tensor destination = (*into)(assignments.size(), value.shape(), value.dtype());
      assignments.emplace_back(std::move(destination), std::move(value));
    }
    values.clear();
  }
  const Yielding yielding(Handles::state(engine));
  into != nullptr ? engine.eval_into(assignments) : engine.eval(values);
  return values;
}

}  // namespace kfuse::runtime
