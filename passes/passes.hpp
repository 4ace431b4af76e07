#pragma once

// Rewrites of a function. Each keeps its meaning for every shape that it takes.

#include "ir/function.hpp"

#include <functional>
#include <span>

namespace kfuse::passes {

/// Is shown the function after each pass.
using Show = std::function<void(std::string_view pass, const ir::Function&)>;

/// Runs the next four, and verifies what they give. `show` may be null.
void simplify(ir::Function& function, const Show& show);

/// Puts its number in place of each size that can have only one.
///   before:  expect(%1, 8, ...);  %2 = size_divide(%1, 2);  %3 = reshape(%0, [%2, 2])
///   after:   expect(%1, 8, ...);  %3 = reshape(%0, [4, 2])
void fold_constants(ir::Function& function);

/// Keeps one of the statements that are alike, unless a write could tell their results apart, or
/// they only widen a tensor, or scale bytes that were widened.
///   before:  %1 = exp(%0);  %2 = exp(%0);  %3 = add(%1, %2)
///   after:   %1 = exp(%0);  %3 = add(%1, %1)
void merge_repeats(ir::Function& function);

/// Drops what no result and no effect rests on, constants too.
void remove_unused(ir::Function& function);

/// Takes each extent as soon as its tensor is made, so that a size keeps no tensor alive.
void hoist_extents(ir::Function& function);

/// Writes results over the inputs at `positions` that their examples fit, and gives those in their
/// places. Returns the positions of the inputs that it has used so.
///   before:  %1 = exp(%0);  return %1
///   after:   %1 = exp(%0);  %2 = slice(%0, []);  %3 = eval_into([%2], [%1]);  return %0
std::vector<std::size_t> donate(ir::Function& function, std::span<const std::size_t> positions);

}  // namespace kfuse::passes
