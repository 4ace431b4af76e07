#include "runtime/lazy/engine_state.hpp"

#include <kfuse/engine.hpp>

#include <fmt/format.h>

namespace kfuse {
namespace {

TuningReport tune_in(const runtime::Services* engine, const std::function<void()>& workload) {
  runtime::TuningScope scope(engine);
  workload();
  return std::move(scope.report);
}

}  // namespace

TuningReport Engine::tune(const std::function<void()>& workload) const {
  synchronize();  // What was pending is not the workload's.
  return tune_in(state_.get(), [&] {
    workload();
    synchronize();
  });
}

TuningReport detail::tune_every_engine(const std::function<void()>& workload) {
  return tune_in(nullptr, workload);
}

std::string TuningReport::to_string() const {
  if (kernels.empty()) return "No kernel that can be tuned ran on this thread and engine.\n";
  std::string text = fmt::format("{:<32}{:>12}{:>12}{:>12}{:>7}  {}\n", "kernel", "elements",
                                 "usual (us)", "tuned (us)", "tried", "change");
  for (const TunedKernel& each : kernels) {
    text += fmt::format("{:<32.31}{:>12}{:>12.1f}{:>12.1f}{:>7}  {}\n", each.name, each.elements,
                        1e6 * each.usual_seconds, 1e6 * each.seconds, each.candidates,
                        each.change.empty() ? "none" : each.change);
  }
  return text;
}

}  // namespace kfuse
