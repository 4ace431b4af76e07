#include "tests/support/op_tables.hpp"

#include "ir/types.hpp"

namespace kfuse::test {
namespace {

Tensor exact_gelu(Tensor x) { return gelu(std::move(x)); }
Tensor tanh_gelu(Tensor x) { return gelu(std::move(x), Approximate::tanh); }
Tensor cube(Tensor x) { return pow(std::move(x), 3); }

/// A NaN's sign is not promised.
Tensor with_sign_of_number(Operand a, Operand b) {
  const Tensor product = copysign(std::move(a), b);
  return where(isnan(maximum(product, std::move(b))), nan, product);
}

Tensor sign_of_number(Tensor x) {
  const Tensor is_number = !isnan(x);
  return signbit(std::move(x)) & is_number;
}

/// It takes real numbers through complex ones.
Tensor cross_product(Operand a, Operand b) {
  const Tensor z = make_complex(std::move(a), std::move(b));
  return imag(conj(z) * (z + std::complex(0.5, -2.0)));
}

}  // namespace

const std::vector<Unary>& unary_ops() {
  // Where exp overflows, those that divide by it give 0 for a result below 1e-36.
  const Tolerance quotient{4, 1e-30};
  static const std::vector<Unary> ops = {{"negative", negative},
                                         {"abs", abs},
                                         {"sign", sign},
                                         {"square", square},
                                         {"cube", cube},
                                         {"reciprocal", reciprocal},
                                         {"floor", floor},
                                         {"ceil", ceil},
                                         {"trunc", trunc},
                                         {"round", round},
                                         {"logical_not", logical_not},
                                         {"bitwise_invert", bitwise_invert},
                                         {"isnan", isnan},
                                         {"isinf", isinf},
                                         {"isfinite", isfinite},
                                         {"relu", relu},
                                         {"sqrt", sqrt},
                                         {"rsqrt", rsqrt},
                                         {"exp", exp, {2}},
                                         {"expm1", expm1, {2}},
                                         {"log", log, {2}},
                                         {"log1p", log1p, {3}},
                                         {"sin", sin, {2}},
                                         {"cos", cos, {2}},
                                         {"tanh", tanh, {4}},
                                         {"erf", erf, {3}},
                                         {"softplus", softplus, {4}},
                                         {"sigmoid", sigmoid, quotient},
                                         {"silu", silu, quotient},
                                         {"gelu", exact_gelu, {4, 0.25}},
                                         {"gelu_tanh", tanh_gelu, {4, 0.25}},
                                         {"tan", tan, {2}},
                                         {"asin", asin, {2}},
                                         {"acos", acos, {2}},
                                         {"atan", atan, {2}},
                                         {"log2", log2, {2}},
                                         {"log10", log10, {2}},
                                         {"sinh", sinh, {4}},
                                         {"cosh", cosh, {4}},
                                         {"asinh", asinh, {4}},
                                         {"acosh", acosh, {4}},
                                         {"atanh", atanh, {4}},
                                         {"signbit", sign_of_number},
                                         {"real", real},
                                         {"imag", imag},
                                         {"conj", conj}};
  return ops;
}

const std::vector<Binary>& binary_ops() {
  static const std::vector<Binary> ops = {{"add", add},
                                          {"subtract", subtract},
                                          {"multiply", multiply},
                                          {"divide", divide},
                                          {"floor_divide", floor_divide},
                                          {"remainder", remainder},
                                          {"pow", pow, {2}},
                                          {"minimum", minimum},
                                          {"maximum", maximum},
                                          {"equal", equal},
                                          {"not_equal", not_equal},
                                          {"less", less},
                                          {"less_equal", less_equal},
                                          {"greater", greater},
                                          {"greater_equal", greater_equal},
                                          {"logical_and", logical_and},
                                          {"logical_or", logical_or},
                                          {"logical_xor", logical_xor},
                                          {"bitwise_and", bitwise_and},
                                          {"bitwise_or", bitwise_or},
                                          {"bitwise_xor", bitwise_xor},
                                          {"bitwise_left_shift", bitwise_left_shift},
                                          {"bitwise_right_shift", bitwise_right_shift},
                                          {"atan2", atan2, {2}},
                                          {"hypot", hypot, {2}},
                                          {"logaddexp", logaddexp, {4, 1}},
                                          {"copysign", with_sign_of_number},
                                          {"nextafter", nextafter},
                                          {"cross_product", cross_product}};
  return ops;
}

const std::vector<double>& awkward_numbers() {
  static const std::vector<double> awkward = {
      0,     -0.0, 1,     -1,     2,       -2,     3,       7,    -7,   0.5,    -0.5,  1.5,    2.5,
      -2.5,  0.1,  0.9,   -0.3,   5.3,     -5.9,   8,       31,   32,   63,     64,    88.5,   -87,
      -100,  200,  255,   256,    2049,    65504,  65520,   1e-5, 6e-8, -1e-20, 1e-40, 1e-310, 1e10,
      -1e10, 3e38, 1e308, 0x1p31, -0x1p31, 0x1p63, -0x1p63, inf,  -inf, nan};
  return awkward;
}

Tolerance for_dtype(Tolerance tolerance, DType dtype) {
  if (ir::is_half(dtype)) tolerance.ulps = std::min(tolerance.ulps, 1.0);
  return tolerance;
}

}  // namespace kfuse::test
