#pragma once

// The ops that share a signature, for code that binds or wraps them all: each list calls X(name).

// clang-format off
/// Tensor name(Tensor)
#define KFUSE_UNARY_OPS(X) \
  X(negative) X(abs) X(sign) X(square) X(reciprocal) X(floor) \
  X(ceil) X(trunc) X(round) X(logical_not) X(bitwise_invert) X(isnan) \
  X(isinf) X(isfinite) X(exp) X(expm1) X(log) X(log1p) \
  X(sqrt) X(rsqrt) X(sin) X(cos) X(tanh) X(erf) \
  X(sigmoid) X(silu) X(softplus) X(relu)

/// Tensor name(Operand, Operand)
#define KFUSE_BINARY_OPS(X) \
  X(add) X(subtract) X(multiply) X(divide) \
  X(floor_divide) X(remainder) X(pow) X(minimum) \
  X(maximum) X(equal) X(not_equal) X(less) \
  X(less_equal) X(greater) X(greater_equal) X(logical_and) \
  X(logical_or) X(logical_xor) X(bitwise_and) X(bitwise_or) \
  X(bitwise_xor) X(bitwise_left_shift) X(bitwise_right_shift)

/// Tensor name(Tensor, const Axes&, KeepDims)
#define KFUSE_REDUCTION_OPS(X) X(sum) X(mean) X(prod) X(max) X(min) X(any) X(all)
// clang-format on
