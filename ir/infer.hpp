#pragma once

// Shape and dtype inference for the ops that compute. Bad input fails here, at the caller's line.

#include "ir/operation.hpp"

#include <kfuse/scalar.hpp>

#include <optional>
#include <span>
#include <string_view>

namespace kfuse::ir {

/// What inference sees of an operand: a tensor's Operation, or else a scalar.
struct TypedOperand {
  const Operation* tensor = nullptr;
  Scalar scalar = 0;
};

/// Refuses unknown dtypes, negative extents and sizes that overflow.
void check_shape(std::string_view op, const Shape& shape, DType dtype);
std::size_t normalize_axis(std::string_view op, std::int64_t axis, const Shape& shape);
/// 1 for each axis that is named.
AxisCodes normalize_axes(std::string_view op, const Axes& axes, const Shape& shape);
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);

/// A value that no op computes: an input, a `full`, or a result of an external op.
Operation leaf(std::string_view name, Op op, const Shape& shape, DType dtype);
/// Refuses a value that `dtype` cannot hold.
Operation infer_full(std::string_view op, const Shape& shape, Scalar value, DType dtype);
/// Its operands are `start` and `step`, as scalars of the result's `operand_dtype`.
Operation infer_arange(Scalar start, Scalar stop, Scalar step, std::optional<DType> dtype);

Operation infer_elementwise(std::string_view name, Op op, std::span<const TypedOperand> arguments);
/// The rank-0 `full` that stands for a scalar operand of an elementwise op.
Operation scalar_operand(std::string_view name, const Operation& user, Scalar value);
Operation infer_astype(const Operation& x, DType dtype);

/// Reductions and normalizers.
Operation infer_reduction(Op op, const Operation& x, const Axes& axes, KeepDims keep);
void check_norm_parameter(Op op, std::string_view name, const Operation& x, const Operation& given);

/// The dtypes of a matmul or a conv.
Operation infer_product(std::string_view name, Op op, const Operation& a, const Operation& b);
/// Of two tensors that have two axes or more.
Operation infer_matmul(const Operation& a, const Operation& b);

Operation infer_concat(std::span<const Operation* const> parts, std::int64_t axis);
Operation infer_take(const Operation& x, const Operation& indices, std::int64_t axis);
Operation infer_take_along_axis(const Operation& x, const Operation& indices, std::int64_t axis);
/// `changed` is the shape that the indices and the values have been broadcast to.
Operation infer_scatter(std::string_view name, Op op, const Operation& x, const Operation& indices,
                        const Shape& changed, std::size_t axis);
/// `count` is how many positions of each row are wanted, if not all.
Operation infer_argsort(std::string_view name, const Operation& x, std::int64_t axis,
                        bool descending, std::optional<std::int64_t> count);

}  // namespace kfuse::ir
