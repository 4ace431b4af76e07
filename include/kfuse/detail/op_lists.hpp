#pragma once

// The one list of the elementwise ops. The IR's table, and the C++, C and Python functions, follow
// from it. After adding a row, `./run format` writes its declarations.

// clang-format off
/// A row has the op's name, its ir::TypeRule, its cost in vector instructions, its description, and
/// each operand's gradient, from the result `y` and its gradient `g`. See runtime/ops/elementwise.cpp.
///   UNARY:   Tensor name(Tensor x)
///   BINARY:  Tensor name(Operand x1, Operand x2)
///   OTHER:   has a signature and a gradient of its own. In place of a description it has the name
///            that users see.
#define KFUSE_ELEMENTWISE_OPS(UNARY, BINARY, OTHER) \
  BINARY(add, any, 1, "x1 + x2.", g, g) \
  BINARY(subtract, numeric, 1, "x1 - x2.", g, -g) \
  BINARY(multiply, any, 1, "x1 * x2.", g * x2, g * x1) \
  BINARY(divide, to_float, 4, "x1 / x2, as floats.", g / x2, -g * y / x2) \
  BINARY(floor_divide, numeric, 60, "x1 // x2. An integer over 0 gives 0.", none, none) \
  BINARY(remainder, numeric, 60, "x1 % x2, with the sign of x2.", g, -g * floor_divide(x1, x2)) \
  BINARY(pow, numeric, 100, "x1 ** x2.", by_base(g, x1, x2, given2), by_exponent(g, x1, x2, y)) \
  BINARY(minimum, any, 3, "The smaller, or NaN if either is.", \
    share(g, x1 > x2, x1 == x2), share(g, x1 < x2, x1 == x2)) \
  BINARY(maximum, any, 3, "The larger, or NaN if either is.", \
    share(g, x1 < x2, x1 == x2), share(g, x1 > x2, x1 == x2)) \
  OTHER(clip, any, 6, "clip") \
  UNARY(negative, numeric, 1, "-x.", -g) \
  UNARY(abs, numeric, 1, "The magnitude.", g * conjugate(sign(x))) \
  UNARY(sign, numeric, 4, "-1, 0 or 1, and NaN for NaN.", by_direction(g, x, y)) \
  UNARY(square, numeric, 1, "x * x.", g * 2 * x) \
  OTHER(cube, numeric, 2, "cube") \
  UNARY(reciprocal, to_float, 4, "1 / x.", -g * y * y) \
  UNARY(floor, numeric, 1, "Rounds down.", none) \
  UNARY(ceil, numeric, 1, "Rounds up.", none) \
  UNARY(trunc, numeric, 1, "Rounds towards zero.", none) \
  UNARY(round, numeric, 1, "Rounds to the nearest, and halves to even.", none) \
  BINARY(equal, compare, 1, "x1 == x2.", none, none) \
  BINARY(not_equal, compare, 1, "x1 != x2.", none, none) \
  BINARY(less, compare, 1, "x1 < x2.", none, none) \
  BINARY(less_equal, compare, 1, "x1 <= x2.", none, none) \
  BINARY(greater, compare, 1, "x1 > x2.", none, none) \
  BINARY(greater_equal, compare, 1, "x1 >= x2.", none, none) \
  BINARY(logical_and, logical, 1, "Whether both are non-zero.", none, none) \
  BINARY(logical_or, logical, 1, "Whether either is non-zero.", none, none) \
  BINARY(logical_xor, logical, 1, "Whether just one is non-zero.", none, none) \
  UNARY(logical_not, logical, 1, "Whether x is zero.", none) \
  BINARY(bitwise_and, bits, 1, "x1 & x2.", none, none) \
  BINARY(bitwise_or, bits, 1, "x1 | x2.", none, none) \
  BINARY(bitwise_xor, bits, 1, "x1 ^ x2.", none, none) \
  UNARY(bitwise_invert, bits, 1, "~x.", none) \
  BINARY(bitwise_left_shift, integer, 2, "x1 << x2.", none, none) \
  BINARY(bitwise_right_shift, integer, 2, "x1 >> x2.", none, none) \
  UNARY(isnan, compare, 1, "Whether x is NaN.", none) \
  UNARY(isinf, compare, 2, "Whether x is infinite.", none) \
  UNARY(isfinite, compare, 2, "Whether x is neither NaN nor infinite.", none) \
  OTHER(where, any, 1, "where") \
  OTHER(astype, any, 1, "astype") \
  UNARY(exp, to_float, 20, "e to the power x.", g * y) \
  UNARY(expm1, to_float, 40, "exp(x) - 1, accurate near 0.", g * (y + 1)) \
  UNARY(log, to_float, 25, "The natural logarithm.", g / x) \
  UNARY(log1p, to_float, 35, "log(1 + x), accurate near 0.", g / (x + 1)) \
  UNARY(sqrt, to_float, 5, "The square root.", g / (y * 2)) \
  UNARY(rsqrt, to_float, 9, "1 / sqrt(x).", g * -0.5 * y * y * y) \
  UNARY(sin, to_float, 60, "The sine, of radians.", g * cos(x)) \
  UNARY(cos, to_float, 60, "The cosine, of radians.", -g * sin(x)) \
  UNARY(tanh, to_float, 24, "The hyperbolic tangent.", g * (1 - y * y)) \
  UNARY(erf, to_float, 32, "The error function.", g * (2 * inv_sqrtpi) * exp(-x * x)) \
  UNARY(sigmoid, to_float, 20, "1 / (1 + exp(-x)).", g * (1 - y) * y) \
  UNARY(relu, numeric, 1, "maximum(x, 0).", where(y <= 0, 0, g)) \
  UNARY(silu, to_float, 20, "x * sigmoid(x).", g * sigmoid(x) * (1 + x * (1 - sigmoid(x)))) \
  OTHER(gelu, to_float, 28, "gelu") \
  OTHER(gelu_tanh, to_float, 22, "gelu") \
  UNARY(softplus, to_float, 55, "log(1 + exp(x)), without overflow.", g * sigmoid(x)) \
  UNARY(tan, to_float, 90, "The tangent, of radians.", g * (1 + y * y)) \
  UNARY(asin, to_float, 70, "The inverse sine.", g / sqrt(1 - x * x)) \
  UNARY(acos, to_float, 70, "The inverse cosine.", -g / sqrt(1 - x * x)) \
  UNARY(atan, to_float, 80, "The inverse tangent.", g / (1 + x * x)) \
  BINARY(atan2, to_float, 90, "The angle of the point (x2, x1).", \
    over(g * x2, x1 * x1 + x2 * x2), over(-g * x1, x1 * x1 + x2 * x2)) \
  UNARY(sinh, to_float, 50, "The hyperbolic sine.", g * cosh(x)) \
  UNARY(cosh, to_float, 30, "The hyperbolic cosine.", g * sinh(x)) \
  UNARY(asinh, to_float, 50, "The inverse hyperbolic sine.", g / sqrt(x * x + 1)) \
  UNARY(acosh, to_float, 45, "The inverse hyperbolic cosine.", g / (sqrt(x - 1) * sqrt(x + 1))) \
  UNARY(atanh, to_float, 45, "The inverse hyperbolic tangent.", g / (1 - x * x)) \
  UNARY(log2, to_float, 50, "The logarithm to base 2.", g / (x * ln2)) \
  UNARY(log10, to_float, 50, "The logarithm to base 10.", g / (x * ln10)) \
  BINARY(logaddexp, to_float, 60, "log(exp(x1) + exp(x2)), without overflow.", \
    g * sigmoid(x1 - x2), g * sigmoid(x2 - x1)) \
  BINARY(hypot, to_float, 20, "sqrt(x1 * x1 + x2 * x2), without overflow.", \
    g * over(x1, y), g * over(x2, y)) \
  BINARY(copysign, to_float, 2, "The magnitude of x1, with the sign of x2.", \
    g * sign(x1) * copysign(1, x2), none) \
  BINARY(nextafter, to_float, 12, "The float32 or float64 next to x1, towards x2.", \
    where(x1 == x2, 0, g), none) \
  UNARY(signbit, compare, 1, "Whether the sign is minus, as it is for -0.0.", none) \
  BINARY(make_complex, to_float, 1, "x1 + x2 * i, from two real numbers.", real(g), -imag(g)) \
  UNARY(real, numeric, 1, "The real part.", g) \
  UNARY(imag, numeric, 1, "The imaginary part.", make_complex(0, -g)) \
  UNARY(conj, numeric, 1, "The complex conjugate.", conj(g))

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
