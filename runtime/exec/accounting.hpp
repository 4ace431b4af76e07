#pragma once

#include "fusion/plan.hpp"
#include "fusion/stats.hpp"
#include "runtime/exec/bound_graph.hpp"

namespace kfuse::runtime {

/// The bytes that one op would read and write as a kernel of its own.
std::int64_t bytes_alone(const ir::Graph& graph, const fusion::Plan& plan, ir::NodeId id);
std::int64_t bytes_moved(const ir::Graph& graph, const fusion::Step& step);

/// Adds a step that has run to the stats. Returns how many of its ops ran for the first time.
std::int64_t count_step(fusion::FusionStats& stats, const BoundGraph& bound,
                        const fusion::Plan& plan, const fusion::Step& step);

}  // namespace kfuse::runtime
