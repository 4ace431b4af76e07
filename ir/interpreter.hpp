#pragma once

// The oracle for tests: each op written as plainly as possible, one element at a time, in double
// precision. It shares no code with the planner or the back ends, and is not part of the library.

#include "ir/graph.hpp"

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace kfuse::ir {

using Integer = __int128;  ///< It holds an int64 or a uint64.

/// One element: `real` for a float dtype, with `imag` for a complex one, and else `integer`.
struct Number {
  double real = 0;
  Integer integer = 0;
  double imag = 0;
};

using Numbers = std::vector<Number>;

/// The row-major elements of every node. `addresses[id]` is element 0 of input `id`.
std::vector<Numbers> interpret(const Graph& graph, std::span<const std::byte* const> addresses);

Number read_element(DType dtype, const std::byte* address);
Number convert(Number value, DType from, DType to);
/// An elementwise op on operands that are of `node.operand_dtype` already.
Number apply_elementwise(const Node& node, std::span<const Number> operands);
/// The same, for complex operands.
Number apply_complex(const Node& node, Number a, Number b);

}  // namespace kfuse::ir
