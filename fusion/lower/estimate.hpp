#pragma once

// What a kernel would waste, for judging whether it pays.

#include "fusion/lower/emitter.hpp"

namespace kfuse::fusion {

/// Costs are in vector instructions per point.
struct Estimate {
  int full_loads = 0;  ///< Loads that move along every dimension, or that a matmul takes.
  int stores = 0;
  int products = 0;
  /// Of ops that are evaluated more often than they have elements: under a broadcast, a window or
  /// a mask, or at a second set of indices.
  int repeated_cost = 0;
  int copied_cost = 0;  ///< The part of that whose code is there twice, for two sets of indices.
  /// Of ops that later passes evaluate again, or that a reduction's loops slow.
  int rereading_cost = 0;
};

/// The members that reduce, or that depend on one that does, in order.
std::vector<ir::NodeId> resting_on_reductions(const ir::Structure& graph, const Roles& roles,
                                              std::span<const ir::NodeId> members);

/// Adds the kernel that the emitter has made.
void add_to(Estimate& estimate, const ir::Structure& graph, const Emitter& emitter,
            const Domain& domain, std::span<const ir::NodeId> resting, const ir::Kernel& kernel);

}  // namespace kfuse::fusion
