#include "jit/cpu/codegen/dtypes.hpp"

#include "ir/types.hpp"
#include "jit/cpu/codegen/math.hpp"

#include <array>
#include <cmath>

namespace kfuse::jit::cpu {
namespace {

/// Adds what makes a later shift right by `places` round to the nearest, ties to even.
Val add_rounding(Val bits, int places) {
  return bits + ((1 << (places - 1)) - 1) + (shift_unsigned(bits, places) & 1);
}

Val decode_float16(Val stored) {
  if (stored.builder->target.converts_float16())
    return convert(from_bits(stored, Kind::f16), Kind::f32);
  const Val bits = convert(stored, Kind::i32);
  const Val magnitude = (bits & 0x7fff) << 13;
  // Multiplying moves the exponent to its new bias, and normalises subnormals on the way.
  const Val finite = to_bits(from_bits(magnitude, Kind::f32) * 0x1p112);
  const Val result = select(magnitude >= (0x7c00 << 13), magnitude | 0x7f800000, finite);
  return from_bits(result | ((bits & 0x8000) << 16), Kind::f32);
}

Val encode_float16(Val value) {
  if (value.builder->target.converts_float16()) return to_bits(convert(value, Kind::f16));
  const Val magnitude = at_most(math::abs(value), 65536);
  const Val normal = shift_unsigned(add_rounding(to_bits(magnitude) - (112 << 23), 13), 13);
  // The last place of 0.5 is that of a subnormal float16, so the addition does the rounding.
  const Val subnormal = to_bits(magnitude + 0.5) - to_bits(magnitude.like(0.5));
  const Val bits =
      select(is_nan(value), normal.like(0x7e00), select(magnitude < 0x1p-14, subnormal, normal));
  return convert(bits | (shift_unsigned(to_bits(value), 16) & 0x8000), Kind::u16);
}

/// A double as a float32 whose last bit is set if anything was lost. Rounding that again, to fewer
/// bits, gives what rounding once would have.
Val round_to_odd(Val wide) {
  const Val nearest = convert(wide, Kind::f32);
  const Val back = math::abs(convert(nearest, Kind::f64));
  const Val above = back > math::abs(wide);
  const Val inexact = above | (back < math::abs(wide));
  return from_bits((to_bits(nearest) - convert(above, Kind::i32)) | convert(inexact, Kind::i32),
                   Kind::f32);
}

Val saturate(Val value, DType to) {
  const Val number = select(is_nan(value), value.like(0), value);
  const double end = std::ldexp(1.0, ir::traits(to).digits);
  const Val bounded = at_least(number, ir::traits(to).is_signed ? -end : 0);
  if (size_of(to) < 4)
    return convert(convert(at_most(bounded, end - 1), Kind::i32), register_kind(to));
  const Val too_large = number >= end;
  const Val result = convert(select(too_large, number.like(0), bounded), register_kind(to));
  return select(too_large, result.like(ir::saturate_to(to, end)), result);
}

}  // namespace

Kind memory_kind(DType dtype) {
  constexpr std::array kinds = {Kind::u8,  Kind::u8,  Kind::i32, Kind::i64, Kind::u16,
                                Kind::u16, Kind::f32, Kind::f64, Kind::i8,  Kind::i16,
                                Kind::u16, Kind::u32, Kind::u64};
  return kinds.at(static_cast<std::size_t>(dtype));
}

Kind register_kind(DType dtype) {
  return dtype == DType::bool_ ? Kind::bit : memory_kind(ir::compute_type(dtype));
}

Val from_memory(Val stored, DType dtype) {
  switch (dtype) {
    case DType::bool_: return not_equal(stored, 0);
    case DType::float16: return decode_float16(stored);
    case DType::bfloat16: return from_bits(convert(stored, Kind::i32) << 16, Kind::f32);
    default: return stored;
  }
}

Val to_memory(Val value, DType dtype) {
  switch (dtype) {
    case DType::bool_: return convert(value, Kind::u8);
    case DType::float16: return encode_float16(value);
    case DType::bfloat16: return convert(shift_unsigned(to_bits(value), 16), Kind::u16);
    default: return value;
  }
}

Val round_to(Val value, DType dtype) {
  if (dtype == DType::float16) return decode_float16(encode_float16(value));
  if (dtype != DType::bfloat16) return value;
  // Rounding a NaN's bits could carry it into an infinity or a zero, so each becomes all ones.
  const Val bits = add_rounding(to_bits(value), 16) | -convert(is_nan(value), Kind::i32);
  return from_bits(bits & ~0xffff, Kind::f32);
}

Val cast(Val value, DType from, DType to) {
  if (to == DType::bool_) return not_equal(value, 0);
  if (!ir::is_float(to))
    return ir::is_float(from) ? saturate(value, to) : convert(value, register_kind(to));
  if (ir::is_half(to) && ir::exceeds_float32(from)) {
    return round_to(round_to_odd(convert(value, Kind::f64)), to);
  }
  return round_to(convert(value, register_kind(to)), to);
}

}  // namespace kfuse::jit::cpu
