#pragma once

// The one list of the elementwise ops. The IR's table, and the C++, C and Python functions, follow
// from it. After adding a row, `./run format` writes its declarations.

// clang-format off
/// A row has the op's name, its ir::TypeRule, its cost in vector instructions, and its description.
///   UNARY:   Tensor name(Tensor x)
///   BINARY:  Tensor name(Operand x1, Operand x2)
///   OTHER:   has a signature of its own. In place of a description it has the name that users see.
#define KFUSE_ELEMENTWISE_OPS(UNARY, BINARY, OTHER) \
  BINARY(add, any, 1, "x1 + x2.") \
  BINARY(subtract, numeric, 1, "x1 - x2.") \
  BINARY(multiply, any, 1, "x1 * x2.") \
  BINARY(divide, to_float, 4, "x1 / x2, as floats.") \
  BINARY(floor_divide, numeric, 60, "x1 // x2. An integer over 0 gives 0.") \
  BINARY(remainder, numeric, 60, "x1 % x2, with the sign of x2.") \
  BINARY(pow, numeric, 100, "x1 ** x2.") \
  BINARY(minimum, any, 3, "The smaller, or NaN if either is.") \
  BINARY(maximum, any, 3, "The larger, or NaN if either is.") \
  OTHER(clip, any, 6, "clip") \
  UNARY(negative, numeric, 1, "-x.") \
  UNARY(abs, numeric, 1, "The magnitude.") \
  UNARY(sign, numeric, 4, "-1, 0 or 1, and NaN for NaN.") \
  UNARY(square, numeric, 1, "x * x.") \
  OTHER(cube, numeric, 2, "cube") \
  UNARY(reciprocal, to_float, 4, "1 / x.") \
  UNARY(floor, numeric, 1, "Rounds down.") \
  UNARY(ceil, numeric, 1, "Rounds up.") \
  UNARY(trunc, numeric, 1, "Rounds towards zero.") \
  UNARY(round, numeric, 1, "Rounds to the nearest, and halves to even.") \
  BINARY(equal, compare, 1, "x1 == x2.") \
  BINARY(not_equal, compare, 1, "x1 != x2.") \
  BINARY(less, compare, 1, "x1 < x2.") \
  BINARY(less_equal, compare, 1, "x1 <= x2.") \
  BINARY(greater, compare, 1, "x1 > x2.") \
  BINARY(greater_equal, compare, 1, "x1 >= x2.") \
  BINARY(logical_and, logical, 1, "Whether both are non-zero.") \
  BINARY(logical_or, logical, 1, "Whether either is non-zero.") \
  BINARY(logical_xor, logical, 1, "Whether just one is non-zero.") \
  UNARY(logical_not, logical, 1, "Whether x is zero.") \
  BINARY(bitwise_and, bits, 1, "x1 & x2.") \
  BINARY(bitwise_or, bits, 1, "x1 | x2.") \
  BINARY(bitwise_xor, bits, 1, "x1 ^ x2.") \
  UNARY(bitwise_invert, bits, 1, "~x.") \
  BINARY(bitwise_left_shift, integer, 2, "x1 << x2.") \
  BINARY(bitwise_right_shift, integer, 2, "x1 >> x2.") \
  UNARY(isnan, compare, 1, "Whether x is NaN.") \
  UNARY(isinf, compare, 2, "Whether x is infinite.") \
  UNARY(isfinite, compare, 2, "Whether x is neither NaN nor infinite.") \
  OTHER(where, any, 1, "where") \
  OTHER(astype, any, 1, "astype") \
  UNARY(exp, to_float, 20, "e to the power x.") \
  UNARY(expm1, to_float, 40, "exp(x) - 1, accurate near 0.") \
  UNARY(log, to_float, 25, "The natural logarithm.") \
  UNARY(log1p, to_float, 35, "log(1 + x), accurate near 0.") \
  UNARY(sqrt, to_float, 5, "The square root.") \
  UNARY(rsqrt, to_float, 9, "1 / sqrt(x).") \
  UNARY(sin, to_float, 60, "The sine, of radians.") \
  UNARY(cos, to_float, 60, "The cosine, of radians.") \
  UNARY(tanh, to_float, 24, "The hyperbolic tangent.") \
  UNARY(erf, to_float, 32, "The error function.") \
  UNARY(sigmoid, to_float, 20, "1 / (1 + exp(-x)).") \
  UNARY(relu, numeric, 1, "maximum(x, 0).") \
  UNARY(silu, to_float, 20, "x * sigmoid(x).") \
  OTHER(gelu, to_float, 28, "gelu") \
  OTHER(gelu_tanh, to_float, 22, "gelu") \
  UNARY(softplus, to_float, 55, "log(1 + exp(x)), without overflow.") \
  UNARY(tan, to_float, 90, "The tangent, of radians.") \
  UNARY(asin, to_float, 70, "The inverse sine.") \
  UNARY(acos, to_float, 70, "The inverse cosine.") \
  UNARY(atan, to_float, 80, "The inverse tangent.") \
  BINARY(atan2, to_float, 90, "The angle of the point (x2, x1).") \
  UNARY(sinh, to_float, 50, "The hyperbolic sine.") \
  UNARY(cosh, to_float, 30, "The hyperbolic cosine.") \
  UNARY(asinh, to_float, 50, "The inverse hyperbolic sine.") \
  UNARY(acosh, to_float, 45, "The inverse hyperbolic cosine.") \
  UNARY(atanh, to_float, 45, "The inverse hyperbolic tangent.") \
  UNARY(log2, to_float, 50, "The logarithm to base 2.") \
  UNARY(log10, to_float, 50, "The logarithm to base 10.") \
  BINARY(logaddexp, to_float, 60, "log(exp(x1) + exp(x2)), without overflow.") \
  BINARY(hypot, to_float, 20, "sqrt(x1 * x1 + x2 * x2), without overflow.") \
  BINARY(copysign, to_float, 2, "The magnitude of x1, with the sign of x2.") \
  BINARY(nextafter, to_float, 12, "The float32 or float64 next to x1, towards x2.") \
  UNARY(signbit, compare, 1, "Whether the sign is minus, as it is for -0.0.") \
  BINARY(make_complex, to_float, 1, "x1 + x2 * i, from two real numbers.") \
  UNARY(real, numeric, 1, "The real part.") \
  UNARY(imag, numeric, 1, "The imaginary part.") \
  UNARY(conj, numeric, 1, "The complex conjugate.")

#define KFUSE_SKIP_OP(...)
#define KFUSE_UNARY_OPS(X) KFUSE_ELEMENTWISE_OPS(X, KFUSE_SKIP_OP, KFUSE_SKIP_OP)
#define KFUSE_BINARY_OPS(X) KFUSE_ELEMENTWISE_OPS(KFUSE_SKIP_OP, X, KFUSE_SKIP_OP)

/// Tensor name(Tensor, const Axes&, KeepDims), with its description.
#define KFUSE_REDUCTION_OPS(X) \
  X(sum, "The sum over some axes, or all. Bools and integers give int64.") \
  X(mean, "The mean over some axes, or all.") \
  X(prod, "The product over some axes, or all. Bools and integers give int64.") \
  X(max, "The largest over some axes, or all. NaN wins.") \
  X(min, "The smallest over some axes, or all. NaN wins.") \
  X(any, "Whether any is non-zero, over some axes or all.") \
  X(all, "Whether all are non-zero, over some axes or all.")
// clang-format on
