#include "runtime/program/tape.hpp"

#include "runtime/exec/host_time.hpp"
#include "runtime/inplace/deliver.hpp"
#include "runtime/lazy/record.hpp"

namespace kfuse::runtime {
namespace {

std::atomic<std::uint64_t> tapes_made = 0;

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
    std::optional<profiling::LabelScope> label;
    if (step.label) label.emplace(*step.label);
    frame.last_reads = step.last_reads;
    step.run(frame);
    frame.drop_last_reads();
  }
  return results(frame);
}

std::vector<Tensor> Tape::run(Frame frame, const MakeDestination* into) const {
  std::vector<Tensor> values = play(std::move(frame));
  std::vector<Tensor> destinations;
  for (std::size_t i = 0; into != nullptr && i < values.size(); ++i)
    destinations.push_back((*into)(i, values[i].shape(), values[i].dtype()));
  const Yielding yielding(Handles::state(engine));
  into != nullptr ? deliver(engine, std::exchange(values, {}), std::move(destinations))
                  : engine.eval(values);
  return values;
}

}  // namespace kfuse::runtime
