#include "runtime/exec/accounting.hpp"

#include "fusion/work.hpp"

#include <algorithm>
#include <cmath>

namespace kfuse::runtime {

using ir::NodeId;

namespace {

/// A kernel does not know which op each of its instructions came from, so its ops share its flops
/// in proportion to what they would do alone.
double recomputed_share(const BoundGraph& bound, const fusion::Step& step) {
  double all = 0;
  double recomputed = 0;
  for (const NodeId id : step.group.members) {
    if (!bound.graph.structure[id].counted) continue;
    const double flops = fusion::flops_alone(bound.graph, id);
    all += flops;
    if (bound.bindings[id].recomputed) recomputed += flops;
  }
  return all > 0 ? recomputed / all : 0;
}

}  // namespace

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
                      bool with_work) {
  const ir::Graph& graph = bound.graph;
  const auto is_fresh = [&](NodeId id) {
    return graph.structure[id].counted && !bound.bindings[id].recomputed;
  };
  StepCounts counts;
  for (const NodeId id : step.group.members) {
    if (graph.structure[id].counted) ++(is_fresh(id) ? counts.ops : counts.recomputed_ops);
  }
  if (with_work) {
    for (const fusion::KernelPlan& kernel : step.kernels)
      counts.flops += static_cast<std::uint64_t>(fusion::flops_of(kernel, graph));
  }
  if (counts.recomputed_ops > 0 && counts.flops > 0) {
    const double share = counts.ops == 0 ? 1 : recomputed_share(bound, step);
    counts.recomputed_flops =
        static_cast<std::uint64_t>(std::round(share * static_cast<double>(counts.flops)));
  }
  if (counts.ops == 0) return counts;
  counts.is_fused = fusion::op_count(graph.structure, step.group) > 1;
  counts.is_opportunity = step.group.opportunity;
  if (!counts.is_fused || !with_work) return counts;
  std::int64_t saved_bytes = -bytes_moved(graph, step);
  for (const NodeId id : step.group.members) {
    if (is_fresh(id)) saved_bytes += bytes_alone(graph, plan, id);
  }
  counts.saved_bytes = static_cast<std::uint64_t>(std::max<std::int64_t>(saved_bytes, 0));
  return counts;
}

void StepCounts::add_to(FusionStatsSnapshot& stats) const {
  stats.recomputed_ops += recomputed_ops;
  stats.flops += flops;
  stats.recomputed_flops += recomputed_flops;
  stats.fusion_opportunities += is_opportunity ? 1 : 0;
  (is_fused ? stats.fused_executions : stats.immediate_executions) += ops;
  if (!is_fused) return;
  ++stats.successful_fusions;
  stats.kernel_launches_saved += ops - 1;
  stats.memory_saved_bytes += saved_bytes;
}

}  // namespace kfuse::runtime
