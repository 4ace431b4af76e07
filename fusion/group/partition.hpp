#pragma once

#include "fusion/lower/roles.hpp"

#include <span>
#include <vector>

namespace kfuse::fusion {

/// The nodes that are not folded, in groups that depend on each other without a cycle. It keeps the
/// groups in a topological order (as Pearce and Kelly do), so a merge looks only at what lies
/// between the groups that it joins.
class Partition {
 public:
  /// A group goes by the id of one of its members.
  using GroupId = ir::NodeId;

  /// Starts with one group per node.
  Partition(const ir::Structure& graph, const Roles& roles);

  [[nodiscard]] GroupId group_of(ir::NodeId id) const { return group_of_[id]; }
  /// In order. Empty for an id that names no group.
  [[nodiscard]] const std::vector<ir::NodeId>& members(GroupId group) const {
    return members_[group];
  }

  /// Whether some path leaves `groups` and comes back.
  [[nodiscard]] bool would_cycle(std::span<const GroupId> groups) const;
  /// The first group takes the members of the others.
  void merge(std::span<const GroupId> groups);

 private:
  enum class Direction : std::uint8_t { users, operands };

  [[nodiscard]] std::vector<GroupId> between(std::span<const GroupId> groups, Direction direction,
                                             bool& returns) const;

  const ir::Structure& graph_;
  const Roles& roles_;
  std::vector<GroupId> group_of_;
  std::vector<std::vector<ir::NodeId>> members_;
  std::vector<std::uint32_t> position_;
};

}  // namespace kfuse::fusion
