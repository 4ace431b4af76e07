#pragma once

// The elementwise ops, with how far each may lie from the interpreter.

#include "tests/support/support.hpp"

namespace kfuse::test {

struct Unary {
  std::string_view name;
  Tensor (*op)(Tensor);
  Tolerance tolerance = {};
};

struct Binary {
  std::string_view name;
  Tensor (*op)(Operand, Operand);
  Tolerance tolerance = {};
};

const std::vector<Unary>& unary_ops();
const std::vector<Binary>& binary_ops();
const std::vector<double>& awkward_numbers();

/// The 16-bit floats are computed as float32, so only their last rounding shows.
Tolerance for_dtype(Tolerance tolerance, DType dtype);

}  // namespace kfuse::test
