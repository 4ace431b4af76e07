#pragma once

#include "cache/lru_cache.hpp"
#include "fusion/lower/lowering.hpp"

#include <unordered_map>

namespace kfuse::fusion {

/// Tells whether groups lower, and at what cost. It remembers that by a group's form, so the steps
/// of an unrolled loop and the layers of a model are each tried once.
class Trials {
 public:
  explicit Trials(const Analysis& analysis) : analysis_(analysis), places_(analysis.graph.size()) {}

  /// As for `lower`.
  const std::variant<Estimate, Refusal>& of(std::span<const ir::NodeId> members);

 private:
  /// Writes all that `lower` can see of the group, with its nodes numbered afresh in their order.
  void describe(std::span<const ir::NodeId> members);

  const Analysis& analysis_;
  std::unordered_map<std::string, std::variant<Estimate, Refusal>, cache::KeyHash> known_;
  std::string form_;
  std::vector<ir::NodeId> seen_;
  std::vector<std::uint32_t> places_;  // By node: in `seen_`, if it is there.
};

}  // namespace kfuse::fusion
