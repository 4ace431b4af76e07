#include "ir/infer.hpp"
#include "ir/types.hpp"
#include "runtime/lazy/record.hpp"
#include "runtime/program/capture.hpp"

#include <kfuse/detail/op_lists.hpp>

#include <array>
#include <limits>

namespace kfuse {
namespace {

using ir::Op;
using runtime::capture;
using runtime::capturing;

Tensor constant(std::string_view op, const Tensor& beside, const Shape& shape, Scalar value,
                DType dtype) {
  runtime::ContextState& context = runtime::context_beside(op, beside);
  return runtime::record_free(context, op, ir::infer_full(op, shape, value, dtype));
}

Scalar result_for_no_elements(Op op) {
  if (op == Op::mean || op == Op::var) return std::numeric_limits<double>::quiet_NaN();
  return op == Op::prod || op == Op::all ? 1 : 0;
}

/// The first operand is the one that is reduced.
Tensor reduce(Op op, std::span<Tensor> operands, const Axes& axes, KeepDims keep) {
  const std::string_view name = ir::info(op).name;
  const ir::Operation& x = runtime::operation_of(name, operands[0]);
  const ir::Operation operation = ir::infer_reduction(op, x, axes, keep);
  if (ir::element_count(x.shape) > 0) return runtime::record_op(name, operation, operands);
  runtime::count_trivial_op(runtime::context_beside(name, operands[0]));
  return constant(name, operands[0], operation.shape, result_for_no_elements(op), operation.dtype);
}

Tensor reduce_one(Op op, Tensor x, const Axes& axes, KeepDims keep) {
  if (capturing()) return capture(reduce_one, op, x, axes, keep);
  return reduce(op, {&x, 1}, axes, keep);
}

Tensor position_of(Op op, Tensor x, std::optional<std::int64_t> axis, KeepDims keep) {
  if (capturing()) return capture(position_of, op, x, axis, keep);
  if (axis) return reduce(op, {&x, 1}, *axis, keep);
  const ir::Operation& operand = runtime::operation_of(ir::info(op).name, x);
  const Shape shape = ir::infer_reduction(op, operand, Axes::all(), keep).shape;
  Tensor flat = reshape(std::move(x), {-1});
  Tensor position = reduce(op, {&flat, 1}, 0, KeepDims::no);
  return shape.empty() ? position : reshape(std::move(position), shape);
}

Tensor normalize(Op op, Tensor x, std::optional<Tensor> weight, std::optional<Tensor> bias,
                 double eps) {
  if (capturing()) return capture(normalize, op, x, weight, bias, eps);
  const std::string_view name = ir::info(op).name;
  const ir::Operation& operand = runtime::operation_of(name, x);
  const DType compute = ir::compute_type(ir::infer_reduction(op, operand, -1, keepdims).dtype);
  if (!(eps >= 0))
    ir::fail(ErrorCode::invalid_argument, "{}: eps is {}, and must be 0 or more", name, eps);
  if (weight) ir::check_norm_parameter(op, "weight", operand, runtime::operation_of(name, *weight));
  if (bias) ir::check_norm_parameter(op, "bias", operand, runtime::operation_of(name, *bias));
  if (bias && !weight) weight = constant(name, x, {}, 1, compute);
  std::array<Tensor, 4> operands;
  operands[1] = constant(name, x, {}, eps, compute);
  operands[0] = std::move(x);
  if (weight) operands[2] = std::move(*weight);
  if (bias) operands[3] = std::move(*bias);
  return reduce(op, std::span(operands).first(bias ? 4 : weight ? 3 : 2), -1, keepdims);
}

Tensor scan(Op op, Tensor x, std::int64_t axis, ScanDirection direction) {
  if (capturing()) return capture(scan, op, x, axis, direction);
  if (direction == ScanDirection::forward) return reduce(op, {&x, 1}, axis, keepdims);
  const std::string_view name = ir::info(op).name;
  ir::normalize_axis(name, axis, runtime::operation_of(name, x).shape);
  x = flip(std::move(x), axis);
  return runtime::record_contiguous(flip(reduce(op, {&x, 1}, axis, keepdims), axis));
}

}  // namespace

#define KFUSE_REDUCTION(name, ...)                         \
  Tensor name(Tensor x, const Axes& axes, KeepDims keep) { \
    return reduce_one(Op::name, std::move(x), axes, keep); \
  }
KFUSE_REDUCTION_OPS(KFUSE_REDUCTION)

Tensor var(Tensor x, const Axes& axes, KeepDims keep, double correction) {
  if (capturing()) return capture(var, x, axes, keep, correction);
  Tensor subtracted = constant("var", x, {}, correction, DType::float64);
  std::array operands = {std::move(x), std::move(subtracted)};
  return reduce(Op::var, operands, axes, keep);
}

Tensor argmax(Tensor x, std::optional<std::int64_t> axis, KeepDims keep) {
  return position_of(Op::argmax, std::move(x), axis, keep);
}

Tensor argmin(Tensor x, std::optional<std::int64_t> axis, KeepDims keep) {
  return position_of(Op::argmin, std::move(x), axis, keep);
}

Tensor cumulative_sum(Tensor x, std::int64_t axis, ScanDirection direction) {
  return scan(Op::cumulative_sum, std::move(x), axis, direction);
}

Tensor cumulative_prod(Tensor x, std::int64_t axis, ScanDirection direction) {
  return scan(Op::cumulative_prod, std::move(x), axis, direction);
}

Tensor softmax(Tensor x, std::int64_t axis) {
  return reduce_one(Op::softmax, std::move(x), axis, keepdims);
}

Tensor log_softmax(Tensor x, std::int64_t axis) {
  return reduce_one(Op::log_softmax, std::move(x), axis, keepdims);
}

Tensor layer_norm(Tensor x, std::optional<Tensor> weight, std::optional<Tensor> bias, double eps) {
  return normalize(Op::layer_norm, std::move(x), std::move(weight), std::move(bias), eps);
}

Tensor rms_norm(Tensor x, std::optional<Tensor> weight, double eps) {
  return normalize(Op::rms_norm, std::move(x), std::move(weight), std::nullopt, eps);
}

}  // namespace kfuse
