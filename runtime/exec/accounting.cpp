#include "runtime/exec/accounting.hpp"

#include <algorithm>

namespace kfuse::runtime {

using ir::NodeId;

std::int64_t bytes_alone(const ir::Graph& graph, const fusion::Plan& plan, NodeId id) {
  const ir::Op op = graph.structure[id].op;
  const std::span<const NodeId> operands = fusion::read_operands(graph.structure, id);
  const std::int64_t written = graph.bytes(id);
  std::int64_t total = written;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const NodeId source = plan.sources[operands[i]];
    if (source == ir::no_node || (i > 0 && operands[i] == operands[i - 1])) continue;
    std::int64_t read = graph.bytes(operands[i]);
    if (source != operands[i]) read = std::min(read, graph.bytes(source));
    if (i == 0 && (op == ir::Op::take || op == ir::Op::take_along_axis))
      read = std::min(read, written);
    total += read;
  }
  return total;
}

std::int64_t bytes_moved(const ir::Graph& graph, const fusion::Step& step) {
  std::int64_t total = 0;
  for (const fusion::KernelPlan& kernel : step.kernels) total += fusion::bytes_moved(kernel, graph);
  return total;
}

std::int64_t count_step(fusion::FusionStats& stats, const BoundGraph& bound,
                        const fusion::Plan& plan, const fusion::Step& step) {
  using Stats = FusionStatsSnapshot;
  const ir::Graph& graph = bound.graph;
  std::uint64_t ops = 0;
  std::uint64_t fresh = 0;
  std::int64_t saved_bytes = 0;
  for (const NodeId id : step.group.members) {
    if (!graph.structure[id].counted) continue;
    ++ops;
    if (bound.bindings[id].recomputed) continue;
    ++fresh;
    if (stats.tracking() && step.group.members.size() > 1)
      saved_bytes += bytes_alone(graph, plan, id);
  }
  if (fresh > 0 && stats.tracking()) {
    stats.add(&Stats::fusion_opportunities, step.group.opportunity ? 1 : 0);
    stats.add(ops > 1 ? &Stats::fused_executions : &Stats::immediate_executions, fresh);
    if (ops > 1) {
      saved_bytes -= bytes_moved(graph, step);
      stats.add(&Stats::successful_fusions);
      stats.add(&Stats::kernel_launches_saved, fresh - 1);
      stats.add(&Stats::memory_saved_bytes,
                static_cast<std::uint64_t>(std::max<std::int64_t>(saved_bytes, 0)));
    }
  }
  return static_cast<std::int64_t>(fresh);
}

}  // namespace kfuse::runtime
