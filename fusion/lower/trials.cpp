#include "fusion/lower/trials.hpp"

#include <algorithm>

namespace kfuse::fusion {

using ir::NodeId;

void Trials::describe(std::span<const NodeId> members) {
  const ir::Structure& graph = analysis_.graph;
  const Roles& roles = analysis_.roles;
  const auto is_member = [&](NodeId id) { return std::ranges::binary_search(members, id); };
  const auto operands_of = [&](NodeId id) {
    return roles[id].role == Role::folded || is_member(id) ? graph.operands(id)
                                                           : std::span<const NodeId>();
  };
  const auto see = [&](NodeId id) {
    if (places_[id] < seen_.size() && seen_[places_[id]] == id) return;
    places_[id] = static_cast<std::uint32_t>(seen_.size());
    seen_.push_back(id);
  };
  seen_.clear();
  std::ranges::for_each(members, see);
  for (std::size_t next = 0; next < seen_.size();)
    std::ranges::for_each(operands_of(seen_[next++]), see);
  std::ranges::sort(seen_);
  for (std::uint32_t place = 0; place < seen_.size(); ++place) places_[seen_[place]] = place;

  form_.clear();
  const auto append = [&](const auto& value) {
    form_.append(reinterpret_cast<const char*>(&value), sizeof value);
  };
  for (const NodeId id : seen_) {
    const NodeRole& role = roles[id];
    const bool inside = is_member(id);
    const bool is_output = inside && (role.needed || !std::ranges::all_of(role.users, is_member));
    ir::Node node = graph[id];
    if (!inside && role.role != Role::folded)
      node = {.dtype = node.dtype, .rank = node.rank, .extents = node.extents};
    node.first_operand = node.first_number = 0;
    append(node);
    append(std::array{role.role == Role::folded, role.dense, inside, is_output});
    for (const NodeId operand : operands_of(id)) append(places_[operand]);
  }
}

const std::variant<Estimate, Refusal>& Trials::of(std::span<const NodeId> members) {
  describe(members);
  if (const auto found = known_.find(form_); found != known_.end()) return found->second;
  const auto result = lower(analysis_, members);
  if (const auto* obstacle = std::get_if<Obstacle>(&result))
    return known_[form_] = obstacle->reason;
  return known_[form_] = std::get<Lowered>(result).estimate;
}

}  // namespace kfuse::fusion
