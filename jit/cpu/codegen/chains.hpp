#pragma once

// The order of a loop body's ops. Each list of values has operands before their users.

#include "ir/kernel.hpp"

#include <span>

namespace kfuse::jit::cpu {

/// Takes them in rising order. Orders them to need few registers, and gives the most that are then
/// needed at once.
int order_for_registers(const ir::Kernel& kernel, std::vector<ir::ValueId>& values);

/// Whether they are many cheap ops, of which several could always be in flight, as the terms of a
/// polynomial in several variables are.
bool has_many_chains(const ir::Kernel& kernel, std::span<const ir::ValueId> values);

/// Takes turns between the oldest few chains, so that no op follows close on one that it waits for.
/// A processor looks too few instructions ahead to find them by itself.
///   before:  a1 a2 a3 a4 b1 b2 b3 b4
///   after:   a1 b1 a2 b2 a3 b3 a4 b4
void interleave_chains(const ir::Kernel& kernel, std::span<ir::ValueId> values);

}  // namespace kfuse::jit::cpu
