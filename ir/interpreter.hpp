#pragma once

// The oracle for tests: each op written as plainly as possible, one element at a time, in double
// precision. It shares no code with the planner or the back ends, and is not part of the library.

#include "ir/graph.hpp"

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace kfuse::ir {

/// One element: `real` for a float dtype, else `integer`.
struct Number {
  double real = 0;
  std::int64_t integer = 0;
};

using Numbers = std::vector<Number>;

/// The row-major elements of every node. `addresses[id]` is element 0 of input `id`.
std::vector<Numbers> interpret(const Graph& graph, std::span<const std::byte* const> addresses);

Number read_element(DType dtype, const std::byte* address);
Number convert(Number value, DType from, DType to);
/// An elementwise op on operands that are of `node.operand_dtype` already.
Number apply_elementwise(const Node& node, std::span<const Number> operands);

}  // namespace kfuse::ir
