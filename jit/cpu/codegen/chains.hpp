#pragma once

// How a loop body's ops depend on one another. Each list of values is in the kernel's order.

#include "ir/kernel.hpp"

#include <span>

namespace kfuse::jit::cpu {

/// The most of the values that are needed at once.
std::size_t most_live(const ir::Kernel& kernel, std::span<const ir::ValueId> values);

/// Whether they are many cheap ops, of which several could always be in flight, as the terms of a
/// polynomial in several variables are.
bool has_many_chains(const ir::Kernel& kernel, std::span<const ir::ValueId> values);

/// Takes turns between the oldest few chains, so that no op follows close on one that it waits for.
/// A processor looks too few instructions ahead to find them by itself.
///   before:  a1 a2 a3 a4 b1 b2 b3 b4
///   after:   a1 b1 a2 b2 a3 b3 a4 b4
void interleave_chains(const ir::Kernel& kernel, std::span<ir::ValueId> values);

}  // namespace kfuse::jit::cpu
