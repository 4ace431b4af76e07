#include "ir/types.hpp"

#include "ir/fail.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace kfuse::ir {
namespace {

int category(DType dtype) { return is_float(dtype) ? 2 : static_cast<int>(is_integer(dtype)); }

double round_narrow(double value, int precision_bits, int min_exponent, int max_exponent) {
  if (!std::isfinite(value) || value == 0) return value;
  const int last_place = std::max(std::ilogb(value), min_exponent) - (precision_bits - 1);
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -last_place)), last_place);
  const bool overflows = std::abs(rounded) >= std::ldexp(1.0, max_exponent + 1);
  return overflows ? std::copysign(std::numeric_limits<double>::infinity(), value) : rounded;
}

template <class T>
std::int64_t saturate(double value) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return static_cast<T>(value);
}

}  // namespace

DType promote(DType a, DType b) {
  return is_half(a) && is_half(b) && a != b ? DType::float32 : std::max(a, b);
}

DType Promotion::result() const {
  std::optional<DType> result;
  for (const std::optional<DType>& tier : {ranked_, rank_zero_, scalars_}) {
    if (tier && (!result || category(*tier) > category(*result))) result = tier;
  }
  if (!result) internal_error("promotion of no operands");
  return *result;
}

double round_to(DType dtype, double value) {
  switch (dtype) {
    case DType::float16: return round_narrow(value, 11, -14, 15);
    case DType::bfloat16: return round_narrow(value, 8, -126, 127);
    case DType::float32: return static_cast<float>(value);
    default: return value;
  }
}

std::int64_t wrap_to(DType dtype, std::int64_t value) {
  switch (dtype) {
    case DType::bool_: return value != 0 ? 1 : 0;
    case DType::uint8: return static_cast<std::uint8_t>(value);
    case DType::int32: return static_cast<std::int32_t>(value);
    default: return value;
  }
}

std::int64_t saturate_to(DType dtype, double value) {
  switch (dtype) {
    case DType::bool_: return value != 0 ? 1 : 0;
    case DType::uint8: return saturate<std::uint8_t>(value);
    case DType::int32: return saturate<std::int32_t>(value);
    default: return saturate<std::int64_t>(value);
  }
}

std::int64_t float_to_bits(DType dtype, double value) {
  if (dtype == DType::float64) return std::bit_cast<std::int64_t>(value);
  return std::bit_cast<std::uint32_t>(static_cast<float>(round_to(dtype, value)));
}

double float_from_bits(DType dtype, std::int64_t bits) {
  if (dtype == DType::float64) return std::bit_cast<double>(bits);
  return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
}

}  // namespace kfuse::ir
