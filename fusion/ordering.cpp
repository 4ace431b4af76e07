#include "fusion/ordering.hpp"

#include "ir/fail.hpp"

#include <algorithm>
#include <queue>

namespace kfuse::fusion {
namespace {

using ir::NodeId;

constexpr std::size_t no_step = SIZE_MAX;

/// For each node, the last step that reads it.
std::vector<std::size_t> last_readers(const std::vector<Step>& steps, std::size_t node_count) {
  std::vector<std::size_t> last(node_count, no_step);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    for (const NodeId id : steps[i].reads) last[id] = i;
  }
  return last;
}

}  // namespace

std::vector<Step> in_order(std::vector<Step> steps, std::size_t node_count) {
  std::vector<std::vector<std::size_t>> readers(node_count);
  std::vector<std::size_t> waiting(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    for (const NodeId id : steps[i].reads) readers[id].push_back(i);
  }
  for (const Step& step : steps) {
    for (const NodeId id : step.outputs) {
      for (const std::size_t reader : readers[id]) ++waiting[reader];
    }
  }
  using Entry = std::tuple<bool, NodeId, std::size_t>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> ready;
  const auto offer = [&](std::size_t i) {
    if (waiting[i] == 0)
      ready.emplace(steps[i].kind == Step::Kind::write, steps[i].group.members[0], i);
  };
  for (std::size_t i = 0; i < steps.size(); ++i) offer(i);
  std::vector<Step> ordered;
  while (!ready.empty()) {
    ordered.push_back(std::move(steps[std::get<2>(ready.top())]));
    ready.pop();
    for (const NodeId id : ordered.back().outputs) {
      for (const std::size_t reader : readers[id]) {
        --waiting[reader];
        offer(reader);
      }
    }
  }
  if (ordered.size() != steps.size()) ir::internal_error("the groups form a cycle");
  return ordered;
}

std::vector<const Step*> find_hazards(const ir::Structure& graph, const std::vector<Step>& steps) {
  const std::vector<std::size_t> last = last_readers(steps, graph.size());
  std::vector<bool> is_needed_early(graph.size());
  for (const Step& step : steps) {
    // Indices are checked before any write.
    const bool is_early = step.kind != Step::Kind::write ||
                          std::ranges::any_of(step.kernels, [](const KernelPlan& each) {
                            return each.kernel.has_checks;
                          });
    for (const NodeId id : step.reads) is_needed_early[id] = is_needed_early[id] || is_early;
  }
  std::vector<const Step*> hazards;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].kind != Step::Kind::write) continue;
    if (std::ranges::any_of(steps[i].outputs, [&](NodeId id) { return is_needed_early[id]; }))
      hazards.push_back(&steps[i]);
    for (const NodeId id : steps[i].group.members) {
      for (const ir::Overlap& overlap :
           std::ranges::equal_range(graph.overlaps, id, {}, &ir::Overlap::write)) {
        const std::size_t reader = last[overlap.input];
        if (reader != no_step && reader > i) hazards.push_back(&steps[reader]);
      }
    }
  }
  return hazards;
}

void mark_last_reads(const ir::Structure& graph, Plan& plan) {
  std::vector<std::size_t> last = last_readers(plan.steps, graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].stored) last[plan.sources[id]] = no_step;
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (last[id] != no_step) plan.steps[last[id]].last_reads.push_back(id);
  }
}

}  // namespace kfuse::fusion
