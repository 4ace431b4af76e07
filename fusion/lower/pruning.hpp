#pragma once

#include "fusion/lower/kernel_plan.hpp"

namespace kfuse::fusion {

/// Drops the instructions, maps and params that `effects` do not need.
void prune(KernelPlan& plan, std::span<const ir::ValueId> effects);

/// A kernel that checks the same indices, and writes nothing.
///   before:  check(i[n]);  x[i[n], k] = v[n, k]   over n and k
///   after:   check(i[n])                          over n
KernelPlan checks_of(KernelPlan plan);

}  // namespace kfuse::fusion
