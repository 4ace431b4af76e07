#include "ir/types.hpp"

#include "ir/fail.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace kfuse::ir {
namespace {

Category category(DType dtype) { return traits(dtype).category; }

bool covers(DType wide, DType narrow) {
  const DTypeTraits& a = traits(wide);
  const DTypeTraits& b = traits(narrow);
  return a.category == b.category && a.digits >= b.digits && a.max_exponent >= b.max_exponent &&
         (a.is_signed || !b.is_signed);
}

/// For an operand that has a say only through its category.
DType raised(DType strong, DType weak) {
  return is_float(strong) && is_complex(weak) ? complex_type(strong) : weak;
}

}  // namespace

DType promote(DType a, DType b) {
  if (category(a) > category(b)) std::swap(a, b);
  a = category(a) < category(b) ? raised(a, b) : a;
  if (covers(a, b) || covers(b, a)) return covers(a, b) ? a : b;
  DType smallest = category(a) == Category::floating ? DType::float64 : DType::int64;
  for (int value = 0; is_dtype(value); ++value) {
    const auto each = static_cast<DType>(value);
    if (covers(each, a) && covers(each, b) && covers(smallest, each)) smallest = each;
  }
  if (!covers(smallest, a) || !covers(smallest, b)) {
    fail(ErrorCode::invalid_dtype,
         "no integer dtype holds both {} and {}. Convert one with astype.", name_of(a), name_of(b));
  }
  return smallest;
}

DType Promotion::result() const {
  std::optional<DType> result;
  for (const std::optional<DType>& tier : {ranked_, rank_zero_, scalars_}) {
    if (!result) result = tier;
    if (tier && category(*tier) > category(*result)) result = raised(*result, *tier);
  }
  if (!result) internal_error("promotion of no operands");
  return *result;
}

double round_to(DType dtype, double value) {
  if (dtype == DType::float32) return static_cast<float>(value);
  if (!is_half(dtype) || !std::isfinite(value) || value == 0) return value;
  const DTypeTraits& type = traits(dtype);
  const int last_place = std::max(std::ilogb(value), 1 - type.max_exponent) - (type.digits - 1);
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -last_place)), last_place);
  const bool overflows = std::abs(rounded) >= std::ldexp(1.0, type.max_exponent + 1);
  return overflows ? std::copysign(std::numeric_limits<double>::infinity(), value) : rounded;
}

std::int64_t wrap_to(DType dtype, std::int64_t value) {
  if (dtype == DType::bool_) return value != 0 ? 1 : 0;
  if (!is_integer(dtype)) return value;
  const std::size_t spare_bits = 64 - 8 * size_of(dtype);
  const std::uint64_t high = static_cast<std::uint64_t>(value) << spare_bits;
  return traits(dtype).is_signed ? static_cast<std::int64_t>(high) >> spare_bits
                                 : static_cast<std::int64_t>(high >> spare_bits);
}

std::int64_t saturate_to(DType dtype, double value) {
  if (dtype == DType::bool_) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return 0;
  const std::uint64_t most = UINT64_MAX >> (64 - traits(dtype).digits);
  const std::int64_t least = traits(dtype).is_signed ? static_cast<std::int64_t>(~most) : 0;
  if (value < 0)
    return value <= static_cast<double>(least) ? least : static_cast<std::int64_t>(value);
  return static_cast<std::int64_t>(
      value >= static_cast<double>(most) ? most : static_cast<std::uint64_t>(value));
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
