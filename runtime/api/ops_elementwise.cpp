#include "ir/infer.hpp"
#include "ir/types.hpp"
#include "runtime/lazy/record.hpp"
#include "runtime/program/capture.hpp"

#include <kfuse/detail/op_lists.hpp>

#include <array>

namespace kfuse {
namespace {

using ir::Op;
using runtime::capture;
using runtime::capturing;
using runtime::Handles;

template <std::size_t count>
ir::Operation infer(std::string_view name, Op op, std::array<Operand, count>& operands) {
  std::array<ir::Argument, count> arguments;
  for (std::size_t i = 0; i < count; ++i) {
    const std::optional<Scalar>& scalar = Handles::scalar(operands[i]);
    arguments[i] = scalar
                       ? ir::Argument{nullptr, *scalar}
                       : ir::Argument{&runtime::operation_of(name, Handles::tensor(operands[i]))};
  }
  if (std::ranges::none_of(arguments, &ir::Argument::tensor)) {
    ir::fail(ErrorCode::invalid_argument,
             "{}: all operands are plain numbers, and one must be a tensor", name);
  }
  return ir::infer_elementwise(name, op, arguments);
}

ir::Power power_of(double exponent) {
  if (exponent == 0.5) return ir::half_power;
  if (exponent == -0.5) return ir::minus_half_power;
  return exponent == -1 ? ir::minus_one_power : ir::any_power;
}

template <std::size_t count>
Tensor elementwise(std::string_view name, Op op, std::array<Operand, count> operands) {
  ir::Operation operation = infer(name, op, operands);
  if (op == Op::pow && ir::is_float(operation.dtype))
    operation.axes[2] = power_of(Handles::scalar(operands.back()).value_or(0).real());
  std::array<Tensor, count> tensors;
  for (std::size_t i = 0; i < count; ++i) tensors[i] = std::move(Handles::tensor(operands[i]));
  const Tensor& beside = *std::ranges::find_if(tensors, &Tensor::defined);
  for (std::size_t i = 0; i < count; ++i) {
    if (const std::optional<Scalar>& scalar = Handles::scalar(operands[i])) {
      tensors[i] = runtime::record_free(runtime::context_beside(name, beside), name,
                                        ir::scalar_operand(name, operation, *scalar));
    }
  }
  return runtime::record_op(name, operation, tensors);
}

/// A power of the number 2 or 3, which is recorded as one multiplying op.
Tensor small_power(std::array<Operand, 2> operands, Op op) {
  ir::Operation operation = infer("pow", Op::pow, operands);
  operation.op = op;
  operation.axes = {};
  return runtime::record_op("pow", operation, {&Handles::tensor(operands[0]), 1});
}

Tensor unary(Op op, Tensor x) {
  if (capturing()) return capture(unary, op, x);
  return elementwise<1>(ir::info(op).name, op, {std::move(x)});
}

Tensor binary(Op op, Operand a, Operand b) {
  if (capturing()) return capture(binary, op, a, b);
  const Scalar number = op == Op::pow ? Handles::scalar(b).value_or(0) : 0;
  if (const double exponent = number.imag() == 0 ? number.real() : 0;
      exponent == 2 || exponent == 3)
    return small_power({std::move(a), std::move(b)}, exponent == 2 ? Op::square : Op::cube);
  return elementwise<2>(ir::info(op).name, op, {std::move(a), std::move(b)});
}

}  // namespace

#define KFUSE_UNARY(name, ...) \
  Tensor name(Tensor x) { return unary(Op::name, std::move(x)); }
#define KFUSE_BINARY(name, ...) \
  Tensor name(Operand x1, Operand x2) { return binary(Op::name, std::move(x1), std::move(x2)); }

KFUSE_UNARY_OPS(KFUSE_UNARY)
KFUSE_BINARY_OPS(KFUSE_BINARY)

Tensor gelu(Tensor x, Approximate approximate) {
  return unary(approximate == Approximate::tanh ? Op::gelu_tanh : Op::gelu, std::move(x));
}

Tensor clip(Tensor x, std::optional<Operand> min, std::optional<Operand> max) {
  if (capturing()) return capture(clip, x, min, max);
  if (min && max)
    return elementwise<3>("clip", Op::clip, {std::move(x), std::move(*min), std::move(*max)});
  if (min) return elementwise<2>("clip", Op::maximum, {std::move(x), std::move(*min)});
  if (max) return elementwise<2>("clip", Op::minimum, {std::move(x), std::move(*max)});
  Handles::node("clip", x);
  return runtime::record_contiguous(std::move(x));
}

Tensor where(Tensor condition, Operand a, Operand b) {
  if (capturing()) return capture(where, condition, a, b);
  return elementwise<3>("where", Op::where, {std::move(condition), std::move(a), std::move(b)});
}

Tensor astype(Tensor x, DType dtype) {
  if (capturing()) return capture(astype, x, dtype);
  const ir::Operation& operand = runtime::operation_of("astype", x);
  if (operand.dtype == dtype) return runtime::record_contiguous(std::move(x));
  return runtime::record_op("astype", ir::infer_astype(operand, dtype), {&x, 1});
}

Tensor detail::record_copy(Tensor x) {
  if (capturing()) return capture(record_copy, x);
  const ir::Operation& operand = runtime::operation_of("copy", x);
  return runtime::record_op("copy", ir::infer_astype(operand, operand.dtype), {&x, 1});
}

}  // namespace kfuse
