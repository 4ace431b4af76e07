#pragma once

#include "ir/op.hpp"

#include <kfuse/dtype.hpp>
#include <kfuse/shape.hpp>

#include <array>
#include <cstdint>

namespace kfuse::ir {

/// One small code per axis. What it means depends on the op:
///
///   permute, broadcast, split   for each result axis, the operand axis it runs along, or `no_axis`
///   merge                       for each operand axis, the result axis it is part of, or `no_axis`
///   slice, slice_update         for each axis, a `Cut`
///   reductions, normalizers     for each operand axis, 1 if it is reduced (a matmul's first)
///   concat, take*, scatter*     [0] is the axis
///   argsort                     [0] is the axis, and [1] is 1 for the largest first
///   window                      [0] is the axis that the new last one runs along
///   conv                        for each axis of the image, a `WindowKind`
///   elementwise ops             for each operand, `unconverted` if `operand_dtype` is not for it
///   pow                         the same, and [2] is a `Power`
using AxisCodes = std::array<std::uint8_t, max_rank>;
inline constexpr std::uint8_t no_axis = 0xff;
inline constexpr std::uint8_t unconverted = 1;

/// Some of a tensor's axes, one bit each.
using AxisSet = std::uint8_t;

/// So that a position in a sorted row fits in 32 bits.
inline constexpr std::int64_t longest_sorted_row = INT32_MAX;

enum Cut : std::uint8_t { whole_axis, unit_step, any_step };
/// The exponents that have a quicker formula.
enum Power : std::uint8_t { any_power, half_power, minus_half_power, minus_one_power };

/// An op applied to checked operands, with real sizes: what shape inference gives.
///
/// Operands beyond the obvious: `arange` has (start, step); `var` has (x, correction);
/// `layer_norm` and `rms_norm` have (x, eps, weight, bias), where an absent weight or bias is left
/// off the end or is the scalar 1; `write` has (value, destination); a scatter has (x, indices,
/// values), the last two of one shape; `philox` has (seed, counter, position). An `argsort` may
/// be shorter along its axis than its operand, and then has only the first positions.
struct Operation {
  Op op = Op::input;
  DType dtype = DType::float32;
  DType operand_dtype = DType::float32;  ///< What operands are converted to before the op.
  AxisCodes axes{};
  Shape shape;
  Dims starts;  ///< Of a slice or slice_update. A conv has its windows in these and the next.
  Dims steps;   ///< Likewise.
  /// The value of a `full` (an integer, or from `float_to_bits`), or which result of a call this
  /// is.
  std::int64_t bits = 0;
  std::int64_t imaginary_bits = 0;  ///< Of a complex `full`.

  bool operator==(const Operation&) const = default;
};

/// The product of the extents, which inference has shown to fit.
inline std::int64_t element_count(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  return count;
}

inline std::int64_t byte_count(const Operation& operation) {
  return element_count(operation.shape) * static_cast<std::int64_t>(size_of(operation.dtype));
}

}  // namespace kfuse::ir
