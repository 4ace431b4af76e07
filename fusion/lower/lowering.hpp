#pragma once

// A group in, a Kernel out. This is also the only judge of what is legal: ops may share a kernel
// exactly when they lower to one.

#include "fusion/lower/estimate.hpp"

#include <climits>
#include <span>
#include <variant>
#include <vector>

namespace kfuse::fusion {

/// A graph, and what is known about it before grouping.
struct Analysis {
  const ir::Structure& graph;
  Roles roles;
  Factorings factorings;
};

struct Lowered {
  /// One kernel, or one per piece of a concat, or a scatter after any copy that it needs.
  std::vector<KernelPlan> kernels;
  std::vector<ir::NodeId> outputs;
  /// Whether a write lands on something that the kernel reads at another point.
  bool overwrites_itself = false;
  Estimate estimate;
};

/// `members` is sorted, and no path between two of them leaves the group. See Emitter for the cost.
std::variant<Lowered, Obstacle> lower(const Analysis& analysis, std::span<const ir::NodeId> members,
                                      int most_cost = INT_MAX);

}  // namespace kfuse::fusion
