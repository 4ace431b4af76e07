#pragma once

#include "cache/lru_cache.hpp"
#include "fusion/lower/lowering.hpp"

#include <unordered_map>

namespace kfuse::fusion {

/// Lowers groups, and remembers the outcome by a group's form, so the steps of an unrolled loop and
/// the layers of a model are each lowered once.
class Trials {
 public:
  explicit Trials(const Analysis& analysis) : analysis_(analysis), marks_(analysis.graph.size()) {}

  /// Whether it lowers without computing too much again. The members are as for `lower`.
  const std::variant<Estimate, Refusal>& of(std::span<const ir::NodeId> members);
  /// The kernels of a group that lowers.
  Lowered kernels_of(std::span<const ir::NodeId> members);

 private:
  /// The first group of a form.
  struct Model {
    Lowered lowered;
    std::vector<ir::NodeId> nodes;  ///< What `seen_` was.
  };

  struct Mark {
    std::uint64_t seen_in = 0;  ///< The latest description that had the node.
    std::uint32_t place = 0;    ///< In `seen_`.
    bool is_member = false;
    /// The numbers of its looks, once they are known: from outside a group, and from inside.
    std::array<std::uint32_t, 2> looks{};
  };

  /// A number from 1 for all that lowering can see of the node itself.
  std::uint32_t look_of(ir::NodeId id, bool from_inside);
  /// The same kernels for the group that has just been described.
  [[nodiscard]] Lowered moved_here(const Model& model) const;
  /// Writes all that `lower` can see of the group, with its nodes numbered afresh in their order.
  void describe(std::span<const ir::NodeId> members);

  const Analysis& analysis_;
  std::unordered_map<std::string, std::variant<Estimate, Refusal>, cache::KeyHash> known_;
  std::unordered_map<std::string, Model, cache::KeyHash> models_;
  std::unordered_map<std::string, std::uint32_t, cache::KeyHash> looks_;
  std::vector<Mark> marks_;  // By node.
  std::uint64_t descriptions_ = 0;
  std::vector<ir::NodeId> seen_;
  std::vector<std::uint32_t> words_;
  std::string form_;
};

}  // namespace kfuse::fusion
