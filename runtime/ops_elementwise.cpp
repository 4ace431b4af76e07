#include "ir/infer.hpp"
#include "runtime/record.hpp"

#include <array>

namespace kfuse {
namespace {

using ir::Op;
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

template <std::size_t count>
Tensor elementwise(std::string_view name, Op op, std::array<Operand, count> operands) {
  const ir::Operation operation = infer(name, op, operands);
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

Tensor unary(Op op, Tensor& x) { return elementwise<1>(ir::info(op).name, op, {std::move(x)}); }

Tensor binary(Op op, Operand& a, Operand& b) {
  return elementwise<2>(ir::info(op).name, op, {std::move(a), std::move(b)});
}

}  // namespace

#define KFUSE_UNARY(name) \
  Tensor name(Tensor x) { return unary(Op::name, x); }
#define KFUSE_BINARY(name) \
  Tensor name(Operand a, Operand b) { return binary(Op::name, a, b); }

KFUSE_UNARY(negative)
KFUSE_UNARY(abs)
KFUSE_UNARY(sign)
KFUSE_UNARY(square)
KFUSE_UNARY(reciprocal)
KFUSE_UNARY(floor)
KFUSE_UNARY(ceil)
KFUSE_UNARY(trunc)
KFUSE_UNARY(round)
KFUSE_UNARY(logical_not)
KFUSE_UNARY(bitwise_invert)
KFUSE_UNARY(isnan)
KFUSE_UNARY(isinf)
KFUSE_UNARY(isfinite)
KFUSE_UNARY(exp)
KFUSE_UNARY(expm1)
KFUSE_UNARY(log)
KFUSE_UNARY(log1p)
KFUSE_UNARY(sqrt)
KFUSE_UNARY(rsqrt)
KFUSE_UNARY(sin)
KFUSE_UNARY(cos)
KFUSE_UNARY(tanh)
KFUSE_UNARY(erf)
KFUSE_UNARY(sigmoid)
KFUSE_UNARY(silu)
KFUSE_UNARY(softplus)
KFUSE_UNARY(relu)

KFUSE_BINARY(add)
KFUSE_BINARY(subtract)
KFUSE_BINARY(multiply)
KFUSE_BINARY(divide)
KFUSE_BINARY(floor_divide)
KFUSE_BINARY(remainder)
KFUSE_BINARY(minimum)
KFUSE_BINARY(maximum)
KFUSE_BINARY(equal)
KFUSE_BINARY(not_equal)
KFUSE_BINARY(less)
KFUSE_BINARY(less_equal)
KFUSE_BINARY(greater)
KFUSE_BINARY(greater_equal)
KFUSE_BINARY(logical_and)
KFUSE_BINARY(logical_or)
KFUSE_BINARY(logical_xor)
KFUSE_BINARY(bitwise_and)
KFUSE_BINARY(bitwise_or)
KFUSE_BINARY(bitwise_xor)
KFUSE_BINARY(bitwise_left_shift)
KFUSE_BINARY(bitwise_right_shift)

Tensor gelu(Tensor x, Approximate approximate) {
  return unary(approximate == Approximate::tanh ? Op::gelu_tanh : Op::gelu, x);
}

Tensor pow(Operand a, Operand b) {
  const double exponent = Handles::scalar(b).value_or(0).real();
  if (exponent != 2 && exponent != 3) return binary(Op::pow, a, b);
  std::array<Operand, 2> operands = {std::move(a), std::move(b)};
  ir::Operation operation = infer("pow", Op::pow, operands);
  operation.op = exponent == 2 ? Op::square : Op::cube;
  operation.axes = {};
  return runtime::record_op("pow", operation, {&Handles::tensor(operands[0]), 1});
}

Tensor clip(Tensor x, std::optional<Operand> min, std::optional<Operand> max) {
  if (min && max)
    return elementwise<3>("clip", Op::clip, {std::move(x), std::move(*min), std::move(*max)});
  if (min) return elementwise<2>("clip", Op::maximum, {std::move(x), std::move(*min)});
  if (max) return elementwise<2>("clip", Op::minimum, {std::move(x), std::move(*max)});
  Handles::node("clip", x);
  return runtime::record_contiguous(std::move(x));
}

Tensor where(Tensor condition, Operand a, Operand b) {
  return elementwise<3>("where", Op::where, {std::move(condition), std::move(a), std::move(b)});
}

Tensor astype(Tensor x, DType dtype) {
  const ir::Operation& operand = runtime::operation_of("astype", x);
  if (operand.dtype == dtype) return runtime::record_contiguous(std::move(x));
  return runtime::record_op("astype", ir::infer_astype(operand, dtype), {&x, 1});
}

}  // namespace kfuse
