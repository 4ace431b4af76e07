// The interpreter's meaning of the elementwise ops on complex numbers.

#include "ir/fail.hpp"
#include "ir/interpreter.hpp"

#include <complex>
#include <numbers>

namespace kfuse::ir {
namespace {

using Wide = std::complex<long double>;

/// Each of its four products is rounded.
Wide product_in(DType part, Wide z, Wide w) {
  const auto term = [&](long double a, long double b) {
    return round_to(part, static_cast<double>(a) * static_cast<double>(b));
  };
  return {round_to(part, term(z.real(), w.real()) - term(z.imag(), w.imag())),
          round_to(part, term(z.real(), w.imag()) + term(z.imag(), w.real()))};
}

Wide apply_wide(Op op, DType part, Wide z, Wide w) {
  const std::complex<double> near(z);
  switch (op) {
    case Op::add: return near + std::complex<double>(w);
    case Op::subtract: return near - std::complex<double>(w);
    case Op::multiply: return product_in(part, z, w);
    case Op::square: return product_in(part, z, z);
    case Op::cube: return product_in(part, product_in(part, z, z), z);
    case Op::divide: return z / w;
    case Op::reciprocal: return 1.0L / z;
    case Op::pow: return w == 0.0L ? 1 : std::pow(z, w);
    case Op::negative: return -z;
    case Op::conj: return std::conj(z);
    case Op::real: return z.real();
    case Op::imag: return z.imag();
    case Op::abs: return std::abs(z);
    case Op::sign: return z == 0.0L ? 0.0L : z / std::abs(z);
    case Op::round: return {std::nearbyint(z.real()), std::nearbyint(z.imag())};
    case Op::sqrt: return std::sqrt(z);
    case Op::exp: return std::exp(z);
    case Op::expm1: return std::exp(z) - 1.0L;
    case Op::log: return std::log(z);
    case Op::log1p: return std::log(z + 1.0L);
    case Op::log2: return std::log(z) * std::numbers::log2e_v<long double>;
    case Op::log10: return std::log10(z);
    case Op::sin: return std::sin(z);
    case Op::cos: return std::cos(z);
    case Op::tan: return std::tan(z);
    case Op::asin: return std::asin(z);
    case Op::acos: return std::acos(z);
    case Op::atan: return std::atan(z);
    case Op::sinh: return std::sinh(z);
    case Op::cosh: return std::cosh(z);
    case Op::tanh: return std::tanh(z);
    case Op::asinh: return std::asinh(z);
    case Op::acosh: return std::acosh(z);
    case Op::atanh: return std::atanh(z);
    default: internal_error("the interpreter met an unknown complex op");
  }
}

bool holds(Op op, Wide z, Wide w) {
  if (op == Op::isnan) return std::isnan(z.real()) || std::isnan(z.imag());
  if (op == Op::isinf) return std::isinf(z.real()) || std::isinf(z.imag());
  if (op == Op::isfinite) return std::isfinite(z.real()) && std::isfinite(z.imag());
  return (z == w) == (op == Op::equal);
}

}  // namespace

Number apply_complex(const Node& node, Number a, Number b) {
  const Wide z(a.real, a.imag);
  const Wide w(b.real, b.imag);
  if (node.dtype == DType::bool_) return {.integer = holds(node.op, z, w) ? 1 : 0};
  const std::complex<double> result(apply_wide(node.op, part_type(node.dtype), z, w));
  return convert({result.real(), 0, result.imag()}, DType::complex128, node.dtype);
}

}  // namespace kfuse::ir
