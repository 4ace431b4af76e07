#pragma once

// What a profile says of a launch in the user's own terms: its labels and its shapes.

#include "fusion/plan.hpp"
#include "runtime/exec/bound_graph.hpp"
#include "runtime/profiling/listener.hpp"

namespace kfuse::runtime {

/// For the step that is running, or all those of its pipeline. It does nothing unless a listener
/// wants it.
void add_caption(profiling::Sample& sample, const BoundGraph& bound, const fusion::Plan& plan,
                 const fusion::Pipeline* pipeline = nullptr);

}  // namespace kfuse::runtime
