#pragma once

// The code for a quantised factor's groups. It has a pointwise kernel's frame, in which the lanes
// are groups. A buffer of floats has the depth in order, so its folds are `word::chunk` bytes
// apart.

#include "jit/cpu/product/groups.hpp"

namespace kfuse::jit::cpu {

class Body;

/// Writes the rows of a factor to the buffer.
void emit_unpacking(Body& body, const Groups& groups, std::size_t factor);
/// The same, as blocks of steps.
void emit_steps(Body& body, const Groups& groups, std::size_t factor, bool is_in_lanes);
/// Multiplies each by so many rows of the buffer. The sums with each of those are one after another
/// from `word::totals`, and `word::total_bytes` from those with the next.
void emit_group_dots(Body& body, const Groups& groups, std::size_t factor, std::int64_t dots);

}  // namespace kfuse::jit::cpu
