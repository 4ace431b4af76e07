#pragma once

// A group in, a Kernel out. This is also the only judge of what is legal: ops may share a kernel
// exactly when they lower to one.

#include "fusion/lower/emitter.hpp"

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

/// For judging whether a kernel pays.
struct Estimate {
  int full_loads = 0;              ///< Loads that move along every dimension.
  bool repeats_costly_op = false;  ///< Whether a broadcast or a take repeats one.
};

struct Lowered {
  /// One kernel, or one per piece of a wide concat.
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
