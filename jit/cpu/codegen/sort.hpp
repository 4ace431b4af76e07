#pragma once

// A sort is a resident row. Its one pass leaves a key for each point, and these are then ranked.

#include "jit/cpu/codegen/body.hpp"

namespace kfuse::jit::cpu {

/// A signed integer, which is less for a value that comes earlier.
Val sort_key(Val value, Val descending);

/// Writes the row's positions, from its keys.
void emit_sort(Body& body, const Scope& row);

}  // namespace kfuse::jit::cpu
