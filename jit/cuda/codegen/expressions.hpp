#pragma once

// Dtypes and elementwise ops as CUDA expressions. What takes more than a line is in prelude/.

#include "ir/op.hpp"

#include <kfuse/dtype.hpp>

#include <array>
#include <string>
#include <string_view>

namespace kfuse::jit::cuda {

std::string_view memory_type(DType dtype);
std::string_view register_type(DType dtype);

std::string from_memory(std::string_view stored, DType dtype);
std::string to_memory(std::string_view value, DType dtype);
/// A launch argument's 64 bits as a value.
std::string from_word(std::string_view word, DType dtype);

struct Expression {
  std::string text;
  bool unrounded = false;  ///< It is a float that has yet to be rounded to the result's 16 bits.
};

Expression cast(std::string_view value, DType from, DType to);
/// `dtype` is the result's, and `operand` that of the first operand.
Expression elementwise(ir::Op op, DType dtype, DType operand,
                       const std::array<std::string, 3>& args);
/// Rounded to the dtype.
std::string sum_of(std::string a, std::string b, DType dtype);
/// The prelude's type for a reduction.
std::string reducer(ir::Op op, std::string_view type);

}  // namespace kfuse::jit::cuda
