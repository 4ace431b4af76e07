#pragma once

#include "fusion/group/order.hpp"
#include "fusion/lower/refusal.hpp"
#include "fusion/lower/roles.hpp"

#include <optional>
#include <span>
#include <vector>

namespace kfuse::fusion {

/// The nodes that are not folded, in groups that depend on each other without a cycle. It keeps the
/// groups in a topological order, so a merge looks only at what lies
/// between the groups that it joins, and from whichever end has less of that.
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

  /// Refuses if some path leaves `groups` and comes back, or if it would take long to tell.
  [[nodiscard]] std::optional<Refusal> check_paths(std::span<const GroupId> groups);
  /// For the groups that `check_paths` has just allowed. The first takes the members of the others.
  void merge(std::span<const GroupId> groups);

 private:
  enum class Direction : std::uint8_t { users, operands };
  enum class Finding : std::uint8_t { no_path, path, too_many };

  /// Puts in `between_` the other groups that `groups` reach within the stretch that they span.
  Finding search(std::span<const GroupId> groups, std::size_t most_edges);

  const ir::Structure& graph_;
  const Roles& roles_;
  std::vector<GroupId> group_of_;
  std::vector<std::vector<ir::NodeId>> members_;
  Order order_;

  // Of the last search.
  Direction direction_ = Direction::users;
  GroupId far_end_ = 0;  // The last of the groups in that direction.
  std::vector<GroupId> between_;
  std::vector<std::uint64_t> seen_in_;  // By group: a search.
  std::uint64_t searches_ = 0;
};

}  // namespace kfuse::fusion
