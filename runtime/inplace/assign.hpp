#pragma once

// `eval_into`: record a write node for each assignment, then settle the memory that they write. The
// planner decides which of them can be computed in place.

#include "runtime/lazy/engine_state.hpp"

#include <span>

namespace kfuse::runtime {

/// Throws unless the value has the destination's shape and dtype, and both are on the context's
/// device.
void check_assignment(const ContextState& context, const Assignment& assignment);

/// See detail::find_unwritable.
std::vector<std::size_t> find_unwritable(std::span<const Tensor> tensors);

void assign(EngineState& engine, std::span<const Assignment> assignments);

}  // namespace kfuse::runtime
