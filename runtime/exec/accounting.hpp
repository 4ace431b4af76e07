#pragma once

#include "fusion/plan.hpp"
#include "fusion/stats.hpp"
#include "runtime/exec/bound_graph.hpp"

namespace kfuse::runtime {

/// The bytes that one op would read and write as a kernel of its own.
std::int64_t bytes_alone(const ir::Graph& graph, const fusion::Plan& plan, ir::NodeId id);
std::int64_t bytes_moved(const ir::Graph& graph, const fusion::Step& step);

/// What running a step adds to the stats.
struct StepCounts {
  std::uint64_t ops = 0;  ///< That run for the first time.
  bool is_fused = false;
  bool is_opportunity = false;
  std::uint64_t saved_bytes = 0;
  std::uint64_t recomputed_ops = 0;
  std::uint64_t flops = 0;
  std::uint64_t recomputed_flops = 0;

  void add_to(FusionStatsSnapshot& stats) const;
};

/// Without `with_work`, it leaves out the bytes and the flops.
StepCounts count_step(const BoundGraph& bound, const fusion::Plan& plan, const fusion::Step& step,
                      bool with_work);

}  // namespace kfuse::runtime
