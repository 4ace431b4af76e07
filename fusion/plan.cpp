#include "fusion/plan.hpp"

#include "fusion/work.hpp"
#include "ir/fail.hpp"

#include <algorithm>
#include <queue>

namespace kfuse::fusion {
namespace {

using ir::NodeId;
using ir::Op;

/// Gives the nodes their roles, copying whichever views a lone op could not index through. After
/// this, every op can at least be a kernel of its own.
void settle_roles(Analysis& analysis, std::vector<bool>& copied) {
  const ir::Structure& graph = analysis.graph;
  const auto is_folded = [&](NodeId id) {
    return ir::is_view(graph[id].op) && analysis.roles[id].role == Role::folded;
  };
  for (bool settled = false; !settled;) {
    analysis.roles = assign_roles(graph, copied);
    settled = true;
    if (analysis.factorings.empty()) return;
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (analysis.roles[id].role != Role::member) continue;
      const auto lowered = lower(analysis, std::array{id});
      const auto* obstacle = std::get_if<Obstacle>(&lowered);
      if (obstacle == nullptr) continue;
      const auto suspects =
          is_folded(obstacle->node) ? std::span(&obstacle->node, 1) : graph.operands(id);
      if (std::ranges::none_of(suspects, is_folded)) ir::internal_error("a lone op does not lower");
      for (const NodeId suspect : suspects) copied[suspect] = copied[suspect] || is_folded(suspect);
      settled = false;
    }
  }
}

/// `unsafe` is set if the step overwrites something that it has yet to read.
Step make_step(const Analysis& analysis, Group group, bool& unsafe) {
  Step step{.group = std::move(group)};
  const std::vector<NodeId>& members = step.group.members;
  for (const NodeId id : members) {
    for (const NodeId operand : read_operands(analysis.graph, id)) {
      const NodeId source = analysis.roles[operand].source;
      if (source != ir::no_node && !std::ranges::binary_search(members, source)) {
        step.reads.push_back(source);
      }
    }
  }
  std::ranges::sort(step.reads);
  step.reads.erase(std::ranges::unique(step.reads).begin(), step.reads.end());
  if (analysis.roles[members[0]].role == Role::call) {
    step.outputs = analysis.roles[members[0]].users;
    return step;
  }
  auto result = lower(analysis, members);
  auto* lowered = std::get_if<Lowered>(&result);
  if (lowered == nullptr) ir::internal_error("an accepted group does not lower");
  step.kernels = std::move(lowered->kernels);
  step.outputs = std::move(lowered->outputs);
  step.writes_in_place = std::erase_if(step.outputs, [&](NodeId id) {
                           return analysis.graph[id].op == Op::write;
                         }) > 0;
  unsafe = lowered->overwrites_itself;
  return step;
}

/// Marks the step's written values to be computed apart and then copied into place.
bool copy_written_values(const ir::Structure& graph, const Step& step, std::vector<bool>& copied) {
  bool changed = false;
  for (const NodeId id : step.group.members) {
    if (graph[id].op != Op::write) continue;
    changed = changed || !copied[graph.operands(id)[0]];
    copied[graph.operands(id)[0]] = true;
  }
  return changed;
}

/// A topological order that takes the oldest step that is ready, and writes in place last.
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
    if (waiting[i] == 0) ready.emplace(steps[i].writes_in_place, steps[i].group.members[0], i);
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

/// For each node, the last step that reads it, or null.
std::vector<Step*> last_readers(std::vector<Step>& steps, std::size_t node_count) {
  std::vector<Step*> last(node_count);
  for (Step& step : steps) {
    for (const NodeId id : step.reads) last[id] = &step;
  }
  return last;
}

/// Separates each in-place write from its value if a later step needs the old memory, or anything
/// else that the writing step makes. Returns whether the plan has to be made again.
bool resolve_hazards(const ir::Structure& graph, std::vector<Step>& steps,
                     std::vector<bool>& copied) {
  const std::vector<Step*> last = last_readers(steps, graph.size());
  bool changed = false;
  for (const Step& step : steps) {
    if (step.writes_in_place &&
        std::ranges::any_of(step.outputs, [&](NodeId id) { return last[id] != nullptr; })) {
      changed |= copy_written_values(graph, step, copied);
    }
    for (const NodeId id : step.group.members) {
      for (const ir::Overlap& overlap :
           std::ranges::equal_range(graph.overlaps, id, {}, &ir::Overlap::write)) {
        const Step* reader = last[overlap.input];
        if (reader != nullptr && reader > &step)
          changed |= copy_written_values(graph, *reader, copied);
      }
    }
  }
  return changed;
}

void mark_last_reads(const Analysis& analysis, std::vector<Step>& steps) {
  std::vector<Step*> last = last_readers(steps, analysis.graph.size());
  for (NodeId id = 0; id < analysis.graph.size(); ++id) {
    if (analysis.graph[id].stored) last[analysis.roles[id].source] = nullptr;
  }
  for (NodeId id = 0; id < analysis.graph.size(); ++id) {
    if (last[id] != nullptr && analysis.graph[id].op != Op::input)
      last[id]->last_reads.push_back(id);
  }
}

}  // namespace

Plan make_plan(const ir::Structure& graph, const FusionConfig& config) {
  const std::vector<Match> matches =
      config.detect_advanced_patterns ? detect_patterns(graph) : std::vector<Match>{};
  Analysis analysis{graph, {}, find_factorings(graph)};
  std::vector<bool> copied(graph.size());
  Plan plan;
  for (bool again = true; again;) {
    settle_roles(analysis, copied);
    Grouping grouping = group_ops(analysis, matches, config);
    again = false;
    std::vector<Step> steps;
    for (Group& group : grouping.groups) {
      bool unsafe = false;
      steps.push_back(make_step(analysis, std::move(group), unsafe));
      if (unsafe) again |= copy_written_values(graph, steps.back(), copied);
    }
    plan.steps = in_order(std::move(steps), graph.size());
    plan.boundaries = std::move(grouping.boundaries);
    again |= resolve_hazards(graph, plan.steps, copied);
  }
  mark_last_reads(analysis, plan.steps);
  for (Step& step : plan.steps) {
    for (KernelPlan& kernel : step.kernels) label(kernel, graph, step.group);
  }
  for (const NodeRole& role : analysis.roles) plan.sources.push_back(role.source);
  return plan;
}

void make_plan_key(const ir::Structure& graph, const FusionConfig& config, std::string& key) {
  const std::array<std::int16_t, 4> fields = {
      static_cast<std::int16_t>(config.enabled),
      static_cast<std::int16_t>(config.detect_advanced_patterns),
      static_cast<std::int16_t>(config.min_fusion_ops),
      static_cast<std::int16_t>(config.max_fusion_ops)};
  key.assign(reinterpret_cast<const char*>(fields.data()), sizeof fields);
  graph.append_key(key);
}

std::size_t Plan::bytes() const {
  std::size_t total =
      sizeof(Plan) + sources.size() * 4 * sizeof(NodeId) + boundaries.size() * sizeof(Boundary);
  for (const Step& step : steps) {
    total += sizeof(Step);
    for (const KernelPlan& plan : step.kernels) {
      total += sizeof(KernelPlan) + 2 * plan.key.size() + plan.maps.size() * sizeof(MapPlan) +
               plan.formulas.size() * sizeof(SizeFormula) + plan.name.size();
    }
  }
  return total;
}

}  // namespace kfuse::fusion
