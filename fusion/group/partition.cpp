#include "fusion/group/partition.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_set>
#include <utility>

namespace kfuse::fusion {

using ir::NodeId;

Partition::Partition(const ir::Structure& graph, const Roles& roles)
    : graph_(graph), roles_(roles), group_of_(graph.size()), members_(graph.size()) {
  std::iota(group_of_.begin(), group_of_.end(), 0);
  position_ = group_of_;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (roles[id].role != Role::folded) members_[id] = {id};
  }
}

/// The other groups that `groups` reach without leaving the stretch of the order that they span.
std::vector<Partition::GroupId> Partition::between(std::span<const GroupId> groups,
                                                   Direction direction, bool& returns) const {
  const auto [first, last] =
      std::ranges::minmax(groups, {}, [&](GroupId g) { return position_[g]; });
  const std::uint32_t low = position_[first];
  const std::uint32_t high = position_[last];
  std::vector<GroupId> found(groups.begin(), groups.end());
  std::unordered_set<GroupId> seen;
  for (std::size_t next = 0; next < found.size(); ++next) {
    const auto reach = [&](NodeId id) {
      if (id == ir::no_node) return;
      const GroupId group = group_of_[id];
      if (std::ranges::find(groups, group) != groups.end()) {
        returns = returns || next >= groups.size();
      } else if (position_[group] > low && position_[group] < high && seen.insert(group).second) {
        found.push_back(group);
      }
    };
    for (const NodeId member : members_[found[next]]) {
      if (direction == Direction::users) {
        for (const NodeId user : roles_[member].users) reach(user);
      } else {
        for (const NodeId operand : read_operands(graph_, member)) reach(roles_[operand].source);
      }
    }
  }
  found.erase(found.begin(), found.begin() + std::ssize(groups));
  return found;
}

bool Partition::would_cycle(std::span<const GroupId> groups) const {
  bool returns = false;
  std::ignore = between(groups, Direction::users, returns);
  return returns;
}

void Partition::merge(std::span<const GroupId> groups) {
  const auto position_of = [&](GroupId group) { return position_[group]; };
  bool returns = false;
  std::vector<GroupId> after = between(groups, Direction::users, returns);
  if (after.empty()) {
    position_[groups[0]] = position_[std::ranges::max(groups, {}, position_of)];
  } else {
    // The groups concerned share out their own places: what they rest on, they, then their users.
    std::vector<GroupId> before = between(groups, Direction::operands, returns);
    std::vector<std::uint32_t> places;
    for (const auto list :
         {std::span<const GroupId>(before), groups, std::span<const GroupId>(after)}) {
      std::ranges::transform(list, std::back_inserter(places), position_of);
    }
    std::ranges::sort(places);
    std::ranges::sort(before, {}, position_of);
    std::ranges::sort(after, {}, position_of);
    before.push_back(groups[0]);
    for (std::size_t i = 0; i < before.size(); ++i) position_[before[i]] = places[i];
    for (std::size_t i = 0; i < after.size(); ++i) {
      position_[after[i]] = places[places.size() - after.size() + i];
    }
  }
  std::vector<NodeId>& merged = members_[groups[0]];
  for (const GroupId group : groups.subspan(1)) {
    const std::vector<NodeId> taken = std::exchange(members_[group], {});
    for (const NodeId member : taken) group_of_[member] = groups[0];
    merged.insert(merged.end(), taken.begin(), taken.end());
  }
  if (!std::ranges::is_sorted(merged)) std::ranges::sort(merged);
}

}  // namespace kfuse::fusion
