#pragma once

#include "ir/kernel.hpp"
#include "jit/cpu/codegen/access.hpp"

namespace kfuse::jit::cpu {

/// Puts or adds the lanes of `value` in order. `offsets` (in elements) and `guard` may each be a
/// scalar or a vector.
void emit_scatter(const ir::Instruction& instruction, const Stream& stream, const Lanes& lanes,
                  Val value, Val offsets, Val guard);

}  // namespace kfuse::jit::cpu
