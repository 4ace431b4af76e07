#include "fusion/plan.hpp"

#include "fusion/lower/contraction.hpp"
#include "fusion/lower/layouts.hpp"
#include "fusion/lower/pruning.hpp"
#include "fusion/ordering.hpp"
#include "fusion/pipelines.hpp"
#include "fusion/waves.hpp"
#include "fusion/work.hpp"
#include "ir/fail.hpp"
#include "ir/products.hpp"

#include <algorithm>

namespace kfuse::fusion {
namespace {

using ir::NodeId;
using ir::Op;

/// What the passes work on. A pass that finds an earlier one's result unusable adds a constraint,
/// and planning starts over. Constraints only grow, so it ends, and most graphs need none.
struct Draft {
  const ir::Structure& graph;
  const FusionConfig& config;

  // The constraints, by node.
  std::vector<bool> copied = std::vector<bool>(graph.size());  ///< With memory of their own.
  std::vector<bool> alone = std::vector<bool>(graph.size());   ///< Ops that share no kernel.

  std::vector<Match> matches =
      config.detect_advanced_patterns ? detect_patterns(graph) : std::vector<Match>{};
  Analysis analysis{graph, {}, find_factorings(graph)};
  Trials trials{analysis};
  Grouping grouping = {};
  bool overwrites_own_reads = false;
  Plan plan = {};
};

enum class Next : std::uint8_t { go_on, start_over };

/// Decides which nodes a kernel must compute, and which are only a way of indexing.
Next choose_roles(Draft& draft) {
  draft.analysis.roles = assign_roles(draft.graph, draft.copied);
  return Next::go_on;
}

/// See layouts.hpp.
Next lay_out_values(Draft& draft) {
  choose_layouts(draft.graph, draft.analysis.roles);
  return Next::go_on;
}

/// After this, every op can at least be a kernel of its own.
///   before:  exp(reshape(permute_dims(x), [2, 3])), which no affine index reaches
///   after:   %1 = copy of the view;  exp(%1)
Next copy_unreachable_views(Draft& draft) {
  const auto& [graph, roles, factorings] = draft.analysis;
  const auto is_folded = [&analysis = draft.analysis](NodeId id) {
    return ir::is_view(analysis.graph[id].op) && analysis.roles[id].role == Role::folded;
  };
  Next next = Next::go_on;
  for (NodeId id = 0; id < graph.size() && !factorings.empty(); ++id) {
    if (roles[id].role != Role::member ||
        std::holds_alternative<Estimate>(draft.trials.of({&id, 1})))
      continue;
    const auto lowered = lower(draft.analysis, std::array{id});
    const auto* obstacle = std::get_if<Obstacle>(&lowered);
    if (obstacle == nullptr) continue;
    const auto suspects =
        is_folded(obstacle->node) ? std::span(&obstacle->node, 1) : graph.operands(id);
    if (std::ranges::none_of(suspects, is_folded)) ir::internal_error("a lone op does not lower");
    for (const NodeId suspect : suspects) {
      if (is_folded(suspect)) draft.copied[suspect] = true;
    }
    next = Next::start_over;
  }
  return next;
}

Next form_groups(Draft& draft) {
  draft.grouping =
      group_ops(draft.analysis, draft.trials, draft.matches, draft.config, draft.alone);
  return Next::go_on;
}

/// Parts the groups that have fewer than `min_fusion_ops` ops.
Next dissolve_small_groups(Draft& draft) {
  Next next = Next::go_on;
  for (const Group& group : draft.grouping.groups) {
    const std::int64_t ops = op_count(draft.graph, group);
    if (ops < 2 || ops >= draft.config.min_fusion_ops) continue;
    for (const NodeId id : group.members) draft.alone[id] = draft.graph[id].counted;
    next = Next::start_over;
  }
  return next;
}

std::vector<NodeId> reads_of(const Analysis& analysis, const std::vector<NodeId>& members) {
  std::vector<NodeId> reads;
  for (const NodeId id : members) {
    for (const NodeId operand : read_operands(analysis.graph, id)) {
      const NodeId source = analysis.roles[operand].source;
      if (source != ir::no_node && !std::ranges::binary_search(members, source))
        reads.push_back(source);
    }
  }
  std::ranges::sort(reads);
  reads.erase(std::ranges::unique(reads).begin(), reads.end());
  return reads;
}

/// Marks the step's written values to be computed apart, and returns whether that is news.
bool stage_written_values(Draft& draft, const Step& step) {
  bool changed = false;
  for (const NodeId id : step.group.members) {
    if (draft.graph[id].op != Op::write) continue;
    changed = changed || !draft.copied[draft.graph.operands(id)[0]];
    draft.copied[draft.graph.operands(id)[0]] = true;
  }
  return changed;
}

/// Makes a step of each group.
Next lower_groups(Draft& draft) {
  const Analysis& analysis = draft.analysis;
  draft.plan.steps.clear();
  draft.overwrites_own_reads = false;
  for (Group& group : draft.grouping.groups) {
    Step& step = draft.plan.steps.emplace_back(Step{Step::Kind::kernels, std::move(group)});
    const std::vector<NodeId>& members = step.group.members;
    step.reads = reads_of(analysis, members);
    if (analysis.roles[members[0]].role == Role::call) {
      step.kind = Step::Kind::external;
      step.outputs = analysis.roles[members[0]].users;
      continue;
    }
    Lowered lowered = draft.trials.kernels_of(members);
    step.kernels = std::move(lowered.kernels);
    step.outputs = std::move(lowered.outputs);
    if (std::erase_if(step.outputs, [&](NodeId id) { return draft.graph[id].op == Op::write; }) > 0)
      step.kind = Step::Kind::write;
    if (lowered.overwrites_itself) draft.overwrites_own_reads |= stage_written_values(draft, step);
  }
  return Next::go_on;
}

Next order_steps(Draft& draft) {
  draft.plan.steps = in_order(std::move(draft.plan.steps), draft.graph.size());
  return Next::go_on;
}

/// Takes a sum out of a write if its operands would otherwise stay through other large steps, as
/// every layer's would in a backward pass.
///   before:  ...;  w <- w - rate * (x.T @ g)
///   after:   %1 = x.T @ g;  ...;  w <- w - rate * %1
Next hasten_sums(Draft& draft) {
  const auto& [graph, roles, factorings] = draft.analysis;
  const auto is_large_temporary = [&analysis = draft.analysis](NodeId id) {
    return analysis.graph[id].large && analysis.roles[id].role == Role::member &&
           !analysis.roles[id].needed;
  };
  NodeId latest = 0;  // Of the steps that make one.
  Next next = Next::go_on;
  for (const Step& step : draft.plan.steps) {
    if (step.kind != Step::Kind::write) {
      if (std::ranges::any_of(step.outputs, is_large_temporary))
        latest = std::max(latest, step.group.members[0]);
    } else if (std::ranges::any_of(step.reads, is_large_temporary)) {
      for (const NodeId id : step.group.members) {
        const bool shrinks = graph[id].op == Op::sum || ir::is_product(graph[id].op);
        if (!shrinks || graph[id].expands || id > latest || draft.copied[id]) continue;
        draft.copied[id] = true;
        next = Next::start_over;
      }
    }
  }
  if (next == Next::start_over) draft.alone.assign(graph.size(), false);
  return next;
}

Next stage_writes(Draft& draft, std::span<const Step* const> writes, bool changed = false) {
  for (const Step* step : writes) changed |= stage_written_values(draft, *step);
  if (!changed) return Next::go_on;
  draft.alone.assign(draft.graph.size(), false);  // They were of groups that no longer form.
  return Next::start_over;
}

/// Gives a write a staging copy if it would spoil what is yet to be read.
///   before:  x <- flip(x) + 1
///   after:   %1 = flip(x) + 1;  x <- %1
Next stage_hazardous_writes(Draft& draft) {
  return stage_writes(draft, find_hazards(draft.graph, draft.plan.steps),
                      draft.overwrites_own_reads);
}

Next form_pipelines(Draft& draft) {
  if (!draft.config.enabled || !draft.config.detect_advanced_patterns) return Next::go_on;
  const bool joins_pieces = draft.config.fuse_by_cost && draft.graph.costs().pieces_take_turns;
  return stage_writes(draft, find_pipelines(draft.analysis, draft.plan.steps, joins_pieces));
}

/// Gives each write that checks indices a kernel that only does that, so that a bad one can stop
/// it.
Next add_write_checks(Draft& draft) {
  for (Step& step : draft.plan.steps) {
    if (step.kind != Step::Kind::write) continue;
    for (std::size_t i = 0, count = step.kernels.size(); i < count; ++i) {
      if (step.kernels[i].kernel.has_checks) step.kernels.push_back(checks_of(step.kernels[i]));
    }
  }
  return Next::go_on;
}

Next contract_products(Draft& draft) {
  if (!draft.config.contract) return Next::go_on;
  for (Step& step : draft.plan.steps) {
    for (KernelPlan& kernel : step.kernels) contract(kernel.kernel);
  }
  return Next::go_on;
}

/// Finds the steps that can run side by side. See waves.hpp.
Next form_waves(Draft& draft) {
  find_waves(draft.graph, draft.plan.steps);
  return Next::go_on;
}

/// Adds what running and explaining the plan need to know.
Next annotate(Draft& draft) {
  Plan& plan = draft.plan;
  plan.boundaries = std::move(draft.grouping.boundaries);
  for (const NodeRole& role : draft.analysis.roles) {
    plan.sources.push_back(role.source);
    plan.inner_axes.push_back(role.inner_axes);
  }
  mark_last_reads(draft.graph, plan);
  for (Step& step : plan.steps) {
    for (KernelPlan& kernel : step.kernels) {
      label(kernel, draft.graph, step.group);
      if (ir::is_sum_of_products(kernel.kernel))
        kernel.kernel.products = std::make_shared<ir::Products>(ir::split_products(kernel.kernel));
    }
  }
  return Next::go_on;
}

constexpr std::array passes = {
    choose_roles,            //
    lay_out_values,          //
    copy_unreachable_views,  //
    form_groups,             //
    dissolve_small_groups,   //
    lower_groups,            //
    order_steps,             //
    hasten_sums,             //
    stage_hazardous_writes,  //
    form_pipelines,          //
    contract_products,       //
    add_write_checks,        //
    form_waves,              //
    annotate,
};

}  // namespace

Plan make_plan(const ir::Structure& graph, const FusionConfig& config) {
  Draft draft{graph, config};
  for (std::size_t i = 0; i < passes.size();) i = passes[i](draft) == Next::go_on ? i + 1 : 0;
  return std::move(draft.plan);
}

void make_plan_key(const ir::Structure& graph, const FusionConfig& config, std::string& key) {
  const std::array<std::int16_t, 6> fields = {
      static_cast<std::int16_t>(config.enabled),
      static_cast<std::int16_t>(config.detect_advanced_patterns),
      static_cast<std::int16_t>(config.contract),
      static_cast<std::int16_t>(config.fuse_by_cost),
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
