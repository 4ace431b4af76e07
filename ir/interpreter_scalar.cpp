// The interpreter's meaning of each dtype and each elementwise op.

#include "ir/fail.hpp"
#include "ir/interpreter.hpp"
#include "ir/types.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <optional>

namespace kfuse::ir {
namespace {

constexpr double nan = std::numeric_limits<double>::quiet_NaN();

template <class T>
T read(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

double decode_float16(std::uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  double magnitude =
      std::ldexp(exponent == 0 ? fraction : fraction + 1024, std::max(exponent, 1) - 25);
  if (exponent == 31) magnitude = fraction == 0 ? std::numeric_limits<double>::infinity() : nan;
  return (bits >> 15) != 0 ? -magnitude : magnitude;
}

template <class T>
std::optional<bool> compare(Op op, T a, T b) {
  switch (op) {
    case Op::equal: return a == b;
    case Op::not_equal: return a != b;
    case Op::less: return a < b;
    case Op::less_equal: return a <= b;
    case Op::greater: return a > b;
    case Op::greater_equal: return a >= b;
    case Op::isnan: return std::isnan(static_cast<double>(a));
    case Op::isinf: return std::isinf(static_cast<double>(a));
    case Op::isfinite: return std::isfinite(static_cast<double>(a));
    case Op::signbit: return std::signbit(static_cast<double>(a));
    default: return std::nullopt;
  }
}

double larger(double a, double b) { return std::isnan(a) || a > b ? a : b; }
double smaller(double a, double b) { return std::isnan(a) || a < b ? a : b; }

/// Python's `//`, in the precision of T, since its steps round.
template <class T>
T floor_divide(T a, T b) {
  if (b == 0) return a / b;
  const T left = std::fmod(a, b);
  T quotient = (a - left) / b;
  if (left != 0 && (b < 0) != (left < 0)) quotient -= 1;
  if (quotient == 0) return std::copysign(T{0}, a / b);
  const T below = std::floor(quotient);
  return quotient - below > T{0.5} ? below + 1 : below;
}

double remainder(double a, double b) {
  const double left = std::fmod(a, b);
  if (left == 0) return std::copysign(0.0, b);
  return (b < 0) != (left < 0) ? left + b : left;
}

double apply_real(Op op, DType compute, double a, double b, double c) {
  switch (op) {
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::divide: return a / b;
    case Op::floor_divide:
      if (compute == DType::float64) return floor_divide(a, b);
      return floor_divide(static_cast<float>(a), static_cast<float>(b));
    case Op::remainder: return remainder(a, b);
    case Op::pow: return std::pow(a, b);
    case Op::minimum: return smaller(a, b);
    case Op::maximum: return larger(a, b);
    case Op::clip: return smaller(larger(a, b), c);
    case Op::negative: return -a;
    case Op::abs: return std::abs(a);
    case Op::sign: return std::isnan(a) ? a : static_cast<int>(a > 0) - static_cast<int>(a < 0);
    case Op::square: return a * a;
    case Op::cube: return round_to(compute, a * a) * a;
    case Op::reciprocal: return 1 / a;
    case Op::floor: return std::floor(a);
    case Op::ceil: return std::ceil(a);
    case Op::trunc: return std::trunc(a);
    case Op::round: return std::nearbyint(a);
    case Op::exp: return std::exp(a);
    case Op::expm1: return std::expm1(a);
    case Op::log: return std::log(a);
    case Op::log1p: return std::log1p(a);
    case Op::sqrt: return std::sqrt(a);
    case Op::rsqrt: return 1 / round_to(compute, std::sqrt(a));
    case Op::sin: return std::sin(a);
    case Op::cos: return std::cos(a);
    case Op::tanh: return std::tanh(a);
    case Op::erf: return std::erf(a);
    case Op::sigmoid: return 1 / (1 + std::exp(-a));
    case Op::relu: return a < 0 ? 0 : a;
    case Op::silu: return a / (1 + std::exp(-a));
    case Op::gelu: return 0.5 * a * std::erfc(-a / std::numbers::sqrt2);
    case Op::gelu_tanh:
      return a / (1 + std::exp(-2 * std::sqrt(2 / std::numbers::pi) * (a + 0.044715 * a * a * a)));
    case Op::softplus: return larger(a, 0) + std::log1p(std::exp(-std::abs(a)));
    case Op::tan: return std::tan(a);
    case Op::asin: return std::asin(a);
    case Op::acos: return std::acos(a);
    case Op::atan: return std::atan(a);
    case Op::sinh: return std::sinh(a);
    case Op::cosh: return std::cosh(a);
    case Op::asinh: return std::asinh(a);
    case Op::acosh: return std::acosh(a);
    case Op::atanh: return std::atanh(a);
    case Op::log2: return std::log2(a);
    case Op::log10: return std::log10(a);
    case Op::atan2: return std::atan2(a, b);
    case Op::hypot: return std::hypot(a, b);
    case Op::copysign: return std::copysign(a, b);
    case Op::logaddexp: return larger(a, b) + std::log1p(a == b ? 1 : std::exp(-std::abs(a - b)));
    case Op::nextafter:
      if (compute == DType::float64) return std::nextafter(a, b);
      return std::nextafter(static_cast<float>(a), static_cast<float>(b));
    case Op::real:
    case Op::conj: return a;
    case Op::imag: return 0;
    default: internal_error("the interpreter met an unknown float op");
  }
}

Integer times(Integer a, Integer b) {
  const std::uint64_t wrapped = static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b);
  return wrapped;
}

Integer wrapped(DType dtype, Integer value) {
  const std::int64_t bits = wrap_to(dtype, static_cast<std::int64_t>(value));
  return traits(dtype).is_signed ? Integer{bits} : Integer{static_cast<std::uint64_t>(bits)};
}

Integer power(Integer base, Integer exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  Integer result = 1;
  for (; exponent != 0; exponent /= 2, base = times(base, base)) {
    if (exponent % 2 != 0) result = times(result, base);
  }
  return result;
}

/// The first two words of Philox4x32-10 (Salmon and others, 2011).
std::int64_t philox(std::int64_t seed, std::int64_t counter, std::int64_t position) {
  using Pair = std::array<std::uint32_t, 2>;
  auto key = std::bit_cast<Pair>(seed);
  auto first = std::bit_cast<Pair>(position);
  auto second = std::bit_cast<Pair>(counter);
  for (int round = 0; round < 10; ++round) {
    const auto a = std::bit_cast<Pair>(std::uint64_t{first[0]} * 0xd2511f53);
    const auto b = std::bit_cast<Pair>(std::uint64_t{second[0]} * 0xcd9e8d57);
    first = {b[1] ^ first[1] ^ key[0], b[0]};
    second = {a[1] ^ second[1] ^ key[1], a[0]};
    key = {key[0] + 0x9e3779b9, key[1] + 0xbb67ae85};
  }
  return std::bit_cast<std::int64_t>(first);
}

Integer apply_integer(Op op, DType dtype, Integer a, Integer b, Integer c) {
  const bool shifts_out = b < 0 || b >= static_cast<std::int64_t>(8 * size_of(dtype));
  const bool rounds_down = b != 0 && a % b != 0 && (a < 0) != (b < 0);
  switch (op) {
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return times(a, b);
    case Op::floor_divide: return b == 0 ? 0 : a / b - (rounds_down ? 1 : 0);
    case Op::remainder: return b == 0 ? 0 : a % b + (rounds_down ? b : 0);
    case Op::pow: return power(a, b);
    case Op::minimum: return std::min(a, b);
    case Op::maximum: return std::max(a, b);
    case Op::clip: return std::min(std::max(a, b), c);
    case Op::negative: return -a;
    case Op::abs: return a < 0 ? -a : a;
    case Op::sign: return std::clamp<Integer>(a, -1, 1);
    case Op::square: return times(a, a);
    case Op::cube: return times(times(a, a), a);
    case Op::floor:
    case Op::ceil:
    case Op::trunc:
    case Op::real:
    case Op::conj:
    case Op::round: return a;
    case Op::relu: return std::max<Integer>(a, 0);
    case Op::imag: return 0;
    case Op::logical_and:
    case Op::bitwise_and: return a & b;
    case Op::logical_or:
    case Op::bitwise_or: return a | b;
    case Op::logical_xor:
    case Op::bitwise_xor: return a ^ b;
    case Op::logical_not:
    case Op::bitwise_invert: return dtype == DType::bool_ ? 1 - a : ~a;
    case Op::bitwise_left_shift: return shifts_out ? 0 : a << b;
    case Op::bitwise_right_shift: return a >> (shifts_out ? 64 : b);
    case Op::philox:
      return philox(static_cast<std::int64_t>(a), static_cast<std::int64_t>(b),
                    static_cast<std::int64_t>(c));
    default: internal_error("the interpreter met an unknown integer op");
  }
}

}  // namespace

Number read_element(DType dtype, const std::byte* address) {
  switch (dtype) {
    case DType::bool_: return {.integer = read<std::uint8_t>(address) != 0 ? 1 : 0};
    case DType::uint8: return {.integer = read<std::uint8_t>(address)};
    case DType::int32: return {.integer = read<std::int32_t>(address)};
    case DType::int64: return {.integer = read<std::int64_t>(address)};
    case DType::int8: return {.integer = read<std::int8_t>(address)};
    case DType::int16: return {.integer = read<std::int16_t>(address)};
    case DType::uint16: return {.integer = read<std::uint16_t>(address)};
    case DType::uint32: return {.integer = read<std::uint32_t>(address)};
    case DType::uint64: return {.integer = read<std::uint64_t>(address)};
    case DType::complex64: return {.real = read<float>(address), .imag = read<float>(address + 4)};
    case DType::complex128:
      return {.real = read<double>(address), .imag = read<double>(address + 8)};
    case DType::float16: return {.real = decode_float16(read<std::uint16_t>(address))};
    case DType::bfloat16:
      return {.real = std::bit_cast<float>(std::uint32_t{read<std::uint16_t>(address)} << 16)};
    case DType::float32: return {.real = read<float>(address)};
    case DType::float64: return {.real = read<double>(address)};
  }
  return {};
}

Number convert(Number value, DType from, DType to) {
  if (is_complex(to))
    return {convert(value, from, part_type(to)).real, 0, round_to(part_type(to), value.imag)};
  if (to == DType::bool_ && value.imag != 0) return {.integer = 1};
  if (!is_float(to))
    return {.integer = wrapped(to, is_inexact(from) ? saturate_to(to, value.real) : value.integer)};
  if (is_inexact(from)) return {.real = round_to(to, value.real)};
  if (to == DType::float32) return {.real = static_cast<float>(value.integer)};
  return {.real = round_to(to, static_cast<double>(value.integer))};
}

Number apply_elementwise(const Node& node, std::span<const Number> operands) {
  const Number a = operands[0];
  const Number b = operands.size() > 1 ? operands[1] : Number{};
  const Number c = operands.size() > 2 ? operands[2] : Number{};
  if (node.op == Op::astype) return a;
  if (node.op == Op::where) return a.integer != 0 ? b : c;
  if (node.op == Op::make_complex) return {a.real, 0, b.real};
  if (is_complex(node.operand_dtype)) return apply_complex(node, a, b);
  const bool real = is_float(node.operand_dtype);
  if (const auto truth =
          real ? compare(node.op, a.real, b.real) : compare(node.op, a.integer, b.integer)) {
    return {.integer = *truth ? 1 : 0};
  }
  if (!real) {
    const Integer result = apply_integer(node.op, node.dtype, a.integer, b.integer, c.integer);
    return {.integer = wrapped(node.dtype, result)};
  }
  const DType compute = compute_type(node.dtype);
  const double result = round_to(compute, apply_real(node.op, compute, a.real, b.real, c.real));
  return {.real = round_to(node.dtype, result)};
}

}  // namespace kfuse::ir
