#include "fusion/group/partition.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

namespace kfuse::fusion {

namespace {

// A search stops after this many edges, beside those of the groups themselves. Else the forward and
// backward halves of an unrolled loop would cost one over the whole program for each step.
constexpr std::size_t longest_search = 256;

}  // namespace

using ir::NodeId;

Partition::Partition(const ir::Structure& graph, const Roles& roles)
    : graph_(graph),
      roles_(roles),
      group_of_(graph.size()),
      members_(graph.size()),
      order_(graph.size()),
      seen_in_(graph.size()) {
  std::iota(group_of_.begin(), group_of_.end(), 0);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (roles[id].role != Role::folded) members_[id] = {id};
  }
}

Partition::Finding Partition::search(std::span<const GroupId> groups, std::size_t most_edges) {
  const bool forward = direction_ == Direction::users;
  const auto [first, last] =
      std::ranges::minmax(groups, {}, [&](GroupId g) { return order_.label(g); });
  far_end_ = forward ? last : first;
  const std::uint64_t inside = ++searches_;
  const std::uint64_t seen = ++searches_;
  for (const GroupId group : groups) seen_in_[group] = inside;
  between_.clear();
  const auto follow = [&](GroupId from) {
    for (const NodeId member : members_[from]) {
      for (const NodeId id :
           forward ? std::span(roles_[member].users) : read_operands(graph_, member)) {
        if (most_edges-- == 0) return Finding::too_many;
        if (roles_[id].source == ir::no_node) continue;
        const GroupId to = group_of_[roles_[id].source];
        if (seen_in_[to] == inside && seen_in_[from] != inside) return Finding::path;
        const std::uint64_t label = order_.label(to);
        if (seen_in_[to] >= inside || label < order_.label(first) || label > order_.label(last))
          continue;
        seen_in_[to] = seen;
        between_.push_back(to);
      }
    }
    return Finding::no_path;
  };
  Finding finding = Finding::no_path;
  for (const GroupId group : groups) {
    if (group != far_end_ && finding == Finding::no_path) finding = follow(group);
  }
  for (std::size_t next = 0; next < between_.size() && finding == Finding::no_path; ++next)
    finding = follow(between_[next]);
  return finding;
}

std::optional<Refusal> Partition::check_paths(std::span<const GroupId> groups) {
  std::size_t limit = longest_search;
  for (const GroupId group : groups) limit += 4 * members_[group].size();
  for (const std::size_t most_edges : {limit / 16, limit}) {
    for (const Direction direction : {Direction::users, Direction::operands}) {
      direction_ = direction;
      const Finding finding = search(groups, most_edges);
      if (finding == Finding::no_path) return std::nullopt;
      if (finding == Finding::path) return Refusal::cycle;
    }
  }
  return Refusal::distance;
}

void Partition::merge(std::span<const GroupId> groups) {
  // The new group takes the far end's place, and what the search found moves beyond that.
  std::ranges::sort(between_, {}, [&](GroupId group) { return order_.label(group); });
  order_.move_after(groups[0], far_end_);
  if (direction_ == Direction::users) {
    for (const GroupId group : between_ | std::views::reverse) order_.move_after(group, groups[0]);
  } else {
    for (const GroupId group : between_) order_.move_before(group, groups[0]);
  }
  std::vector<NodeId>& merged = members_[groups[0]];
  for (const GroupId group : groups.subspan(1)) {
    const std::vector<NodeId> taken = std::exchange(members_[group], {});
    for (const NodeId member : taken) group_of_[member] = groups[0];
    const auto added = merged.insert(merged.end(), taken.begin(), taken.end());
    if (*(added - 1) < *added) continue;
    const std::vector<NodeId> later(std::ranges::lower_bound(merged.begin(), added, *added), added);
    std::ranges::merge(later, taken, added - std::ssize(later));
  }
}

}  // namespace kfuse::fusion
