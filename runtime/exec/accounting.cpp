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

StepCounts count_step(const BoundGraph& bound, const fusion::Plan& plan, const fusion::Step& step,
                      bool with_bytes) {
  const ir::Graph& graph = bound.graph;
  const auto is_fresh = [&](NodeId id) {
    return graph.structure[id].counted && !bound.bindings[id].recomputed;
  };
  StepCounts counts{
      static_cast<std::uint64_t>(std::ranges::count_if(step.group.members, is_fresh))};
  if (counts.ops == 0) return counts;
  counts.is_fused = fusion::op_count(graph.structure, step.group) > 1;
  counts.is_opportunity = step.group.opportunity;
  if (!counts.is_fused || !with_bytes) return counts;
  std::int64_t saved_bytes = -bytes_moved(graph, step);
  for (const NodeId id : step.group.members) {
    if (is_fresh(id)) saved_bytes += bytes_alone(graph, plan, id);
  }
  counts.saved_bytes = static_cast<std::uint64_t>(std::max<std::int64_t>(saved_bytes, 0));
  return counts;
}

void StepCounts::add_to(FusionStatsSnapshot& stats) const {
  stats.fusion_opportunities += is_opportunity ? 1 : 0;
  (is_fused ? stats.fused_executions : stats.immediate_executions) += ops;
  if (!is_fused) return;
  ++stats.successful_fusions;
  stats.kernel_launches_saved += ops - 1;
  stats.memory_saved_bytes += saved_bytes;
}

}  // namespace kfuse::runtime
