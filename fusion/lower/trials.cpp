#include "fusion/lower/trials.hpp"

#include "ir/fail.hpp"

#include <algorithm>
#include <utility>

namespace kfuse::fusion {

using ir::NodeId;

namespace {

// Evaluating ops at a second set of indices is worth a pass over memory, up to about this cost.
constexpr int recompute_allowance = 32;

Lowered lower_accepted(const Analysis& analysis, std::span<const NodeId> members) {
  auto result = lower(analysis, members);
  if (!std::holds_alternative<Lowered>(result))
    ir::internal_error("an accepted group does not lower");
  return std::get<Lowered>(std::move(result));
}

}  // namespace

std::uint32_t Trials::look_of(NodeId id, bool from_inside) {
  std::uint32_t& look = marks_[id].looks[from_inside ? 1 : 0];
  if (look != 0) return look;
  ir::Node node = analysis_.graph[id];
  if (!from_inside) node = {.dtype = node.dtype, .rank = node.rank, .extents = node.extents};
  node.first_operand = node.first_number = 0;
  const auto next = static_cast<std::uint32_t>(looks_.size() + 1);
  return look = looks_.try_emplace({reinterpret_cast<const char*>(&node), sizeof node}, next)
                    .first->second;
}

void Trials::describe(std::span<const NodeId> members) {
  const Roles& roles = analysis_.roles;
  const std::uint64_t now = ++descriptions_;
  const auto is_member = [&](NodeId id) {
    return marks_[id].seen_in == now && marks_[id].is_member;
  };
  const auto is_inside = [&](NodeId id) {
    return marks_[id].is_member || roles[id].role == Role::folded;
  };
  const auto see = [&](NodeId id, bool as_member) {
    if (std::exchange(marks_[id].seen_in, now) == now) return;
    marks_[id].is_member = as_member;
    seen_.push_back(id);
  };
  seen_.clear();
  for (const NodeId id : members) see(id, true);
  for (std::size_t next = 0; next < seen_.size();) {
    if (const NodeId id = seen_[next++]; is_inside(id)) {
      for (const NodeId operand : analysis_.graph.operands(id)) see(operand, false);
    }
  }
  std::ranges::sort(seen_);

  words_.clear();
  std::uint32_t place = 0;
  for (const NodeId id : seen_) {
    marks_[id].place = place++;
    const NodeRole& role = roles[id];
    const bool member = is_member(id);
    const bool is_output = member && (role.needed || !std::ranges::all_of(role.users, is_member));
    std::uint32_t word = look_of(id, is_inside(id));
    for (const bool flag : {role.role == Role::folded, role.dense, member, is_output})
      word = 2 * word + (flag ? 1 : 0);
    words_.push_back(word);
    words_.push_back(role.inner_axes);
    if (!is_inside(id)) continue;
    for (const NodeId operand : analysis_.graph.operands(id))
      words_.push_back(marks_[operand].place);
  }
  form_.assign(reinterpret_cast<const char*>(words_.data()), words_.size() * sizeof words_[0]);
}

const std::variant<Estimate, Refusal>& Trials::of(std::span<const NodeId> members) {
  describe(members);
  if (const auto found = known_.find(form_); found != known_.end()) return found->second;
  int cost_once = 0;
  for (const NodeId id : members) cost_once += ir::cost_of(analysis_.graph[id]);
  const auto result = lower(analysis_, members, 2 * cost_once + recompute_allowance);
  if (const auto* obstacle = std::get_if<Obstacle>(&result))
    return known_[form_] = obstacle->reason;
  return known_[form_] = std::get<Lowered>(result).estimate;
}

Lowered Trials::moved_here(const Model& model) const {
  const auto twin = [&](auto place) {
    return seen_[static_cast<std::size_t>(place - model.nodes.begin())];
  };
  const auto move_node = [&](NodeId& id) {
    if (id != ir::no_node) id = twin(std::ranges::lower_bound(model.nodes, id));
  };
  const auto first_number = [&](NodeId id) -> std::int64_t {
    return analysis_.graph[id].first_number;
  };
  Lowered lowered = model.lowered;
  std::ranges::for_each(lowered.outputs, move_node);
  for (KernelPlan& kernel : lowered.kernels) {
    for (MapPlan& map : kernel.maps) move_node(map.memory);
    for (SizeFormula& formula : kernel.formulas) {
      if (formula.kind != SizeFormula::number) continue;
      const auto owner = std::ranges::upper_bound(model.nodes, formula.a, {}, first_number) - 1;
      formula.a += first_number(twin(owner)) - first_number(*owner);
    }
  }
  return lowered;
}

Lowered Trials::kernels_of(std::span<const NodeId> members) {
  // What a write overlaps is no part of its form.
  if (std::ranges::any_of(members,
                          [&](NodeId id) { return analysis_.graph[id].op == ir::Op::write; }))
    return lower_accepted(analysis_, members);
  describe(members);
  if (const auto found = models_.find(form_); found != models_.end())
    return moved_here(found->second);
  return (models_[form_] = {lower_accepted(analysis_, members), seen_}).lowered;
}

}  // namespace kfuse::fusion
