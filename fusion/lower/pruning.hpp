#pragma once

#include "fusion/lower/kernel_plan.hpp"

namespace kfuse::fusion {

/// Drops the instructions, maps and params that `effects` do not need, and numbers the rest by
/// their wiring alone. C++ compilers evaluate a formula's arguments in different orders, and a
/// built program's runtime must arrive at the very kernels that another compiler's kfuse did.
void prune(KernelPlan& plan, std::span<const ir::ValueId> effects);

/// A kernel that checks the same indices, and writes nothing.
///   before:  check(i[n]);  x[i[n], k] = v[n, k]   over n and k
///   after:   check(i[n])                          over n
KernelPlan checks_of(KernelPlan plan);

}  // namespace kfuse::fusion
