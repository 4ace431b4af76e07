#pragma once

// Finds what an `eval_into` would run, by doing it to twins of the tensors in a context that runs
// nothing. So there is no second account of what it does, which could come to differ.

#include "runtime/exec/report.hpp"
#include "runtime/lazy/engine_state.hpp"

namespace kfuse::runtime {

struct Rehearsed {
  Snapshot snapshot;
  std::shared_ptr<const fusion::Plan> plan;
};

/// The evaluations of `assign`, in order. It throws where that would.
std::vector<Rehearsed> rehearse(EngineState& engine, std::span<const Assignment> assignments);

}  // namespace kfuse::runtime
