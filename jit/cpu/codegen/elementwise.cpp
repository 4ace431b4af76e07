#include "jit/cpu/codegen/elementwise.hpp"

#include "ir/fail.hpp"
#include "jit/cpu/codegen/dtypes.hpp"
#include "jit/cpu/codegen/math.hpp"

#include <array>
#include <limits>

namespace kfuse::jit::cpu {
namespace {

using ir::Op;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// `a` where `better` holds, else `b`; NaN if either is. The select alone passes on only `b`'s NaN,
/// and a word of all ones is one too.
Val choose(Val better, Val a, Val b) {
  const Val chosen = select(better, a, b);
  if (!a.type.is_float()) return chosen;
  // With masks it is one more instruction. Elsewhere a blend is slower than setting every bit.
  if (a.builder->target.isa == Isa::avx512) return select(is_nan(a), a, chosen);
  return from_bits(to_bits(chosen) | -convert(is_nan(a), a.type.bits().kind), a.type.kind);
}

Val maximum(Val a, Val b) { return choose(a > b, a, b); }
Val minimum(Val a, Val b) { return choose(a < b, a, b); }

Val rounded(Intrinsic how, Val x) { return x.type.is_float() ? x.builder->intrinsic(how, {x}) : x; }

/// Whether a remainder that took the dividend's sign has to move over to the divisor's.
Val wrong_side(Val left, Val b) { return not_equal(left, 0) & ((left < 0) ^ (b < 0)); }

Val integer_floor_divide(Val a, Val b) {
  if (a.type.element_bytes() < 8) {
    // There is no vector division of integers, but for these a double's is exact enough.
    const Val divisor = convert(select(equal(b, 0), b.like(1), b), Kind::f64);
    const Val quotient = rounded(Intrinsic::floor, convert(a, Kind::f64) / divisor);
    // A uint32 may be out of range, and so is the lowest int32 over -1. Both wrap.
    const Val wrapped = convert(select(quotient < 0x1p31, quotient, quotient - 0x1p32), Kind::i32);
    return select(equal(b, 0), b, convert(wrapped, a.type.kind));
  }
  if (!a.type.is_signed()) return select(equal(b, 0), b, a / at_least(b, 1));
  // Dividing by 0, or the lowest integer by -1, would trap. For both, a * b is the answer.
  const Val special = equal(b, 0) | equal(b, -1);
  const Val divisor = select(special, b.like(1), b);
  const Val quotient = a / divisor;
  return select(special, a * b,
                quotient - convert(wrong_side(a - quotient * divisor, b), Kind::i64));
}

Val floor_divide(Val a, Val b) {
  if (!a.type.is_float()) return integer_floor_divide(a, b);
  // Python's steps: floor(a / b) is one too high when the quotient rounds up to an integer.
  const Val left = math::fmod(a, b);
  const Val quotient = (a - left) / b - convert(wrong_side(left, b), a.type.kind);
  const Val below = rounded(Intrinsic::floor, quotient);
  const Val nearest = select(quotient - below > 0.5, below + 1, below);
  return select(equal(b, 0), a / b,
                select(equal(quotient, 0), math::copysign(a.like(0), a / b), nearest));
}

Val remainder(Val a, Val b) {
  if (!a.type.is_float()) return select(equal(b, 0), b, a - integer_floor_divide(a, b) * b);
  const Val left = math::fmod(a, b);
  return select(equal(left, 0), math::copysign(a.like(0), b),
                select(wrong_side(left, b), left + b, left));
}

Val integer_power(Val base, Val exponent) {
  // A negative power is 0, except of 1 and -1, where only its parity matters.
  const Val negative = exponent < 0;
  const Val start = select(negative & not_equal(base, 1) & not_equal(base, -1), base.like(0), 1);
  return base.builder->loop(
      {start, base, select(negative, exponent & 1, exponent)},
      [](const Vals& v) { return any_lane(not_equal(v[2], 0)); },
      [](const Vals& v) {
        return Vals{select(equal(v[2] & 1, 0), v[0], v[0] * v[1]), v[1] * v[1], v[2] >> 1};
      })[0];
}

Val shift(Val a, Val count, bool left) {
  const std::int64_t bits = 8 * a.type.element_bytes();
  const Val in_range = equal(count & ~(bits - 1), 0);
  const Val places = select(in_range, count, bits - 1);
  if (!left && a.type.is_signed()) return a >> places;
  return select(in_range, left ? a << places : a >> places, 0);
}

/// The first two words of Philox4x32-10. Each word is the low half of a lane, whatever lies above.
Val philox(Val seed, Val counter, Val position) {
  constexpr std::int64_t word = 0xffffffff;
  const auto high = [](Val x) { return shift_unsigned(x, 32); };
  std::array key = {seed, high(seed)};
  std::array state = {position, high(position), counter, high(counter)};
  for (int round = 0; round < 10; ++round) {
    const Val a = (state[0] & word) * std::int64_t{0xd2511f53};
    const Val b = (state[2] & word) * std::int64_t{0xcd9e8d57};
    state = {high(b) ^ state[1] ^ key[0], b, high(a) ^ state[3] ^ key[1], a};
    key = {key[0] + std::int64_t{0x9e3779b9}, key[1] + std::int64_t{0xbb67ae85}};
  }
  return (state[0] & word) | (state[1] << 32);
}

Val next_after(Val a, Val b) {
  const Val bits = to_bits(a);
  const Val further = select(equal(a < b, a > 0), bits + 1, bits - 1);
  const Val least = math::copysign(from_bits(bits.like(1), a.type.kind), b);
  const Val next = select(equal(a, 0), least, from_bits(further, a.type.kind));
  return select(is_nan(a) | is_nan(b), a + b, select(equal(a, b), b, next));
}

/// The ops whose result is one of their operands, or otherwise needs no rounding. Null for the
/// rest.
Val exact_op(Op op, Val a, Val b, Val c) {
  const bool real = a.type.is_float();
  switch (op) {
    case Op::minimum: return minimum(a, b);
    case Op::maximum: return maximum(a, b);
    case Op::clip: return minimum(maximum(a, b), c);
    case Op::negative: return -a;
    case Op::abs: return real ? math::abs(a) : select(a < 0, -a, a);
    case Op::sign: return select(a > 0, a.like(1), select(a < 0, a.like(-1), real ? a + 0 : a));
    case Op::relu: return at_least(a, 0);
    case Op::floor: return rounded(Intrinsic::floor, a);
    case Op::ceil: return rounded(Intrinsic::ceil, a);
    case Op::trunc: return rounded(Intrinsic::trunc, a);
    case Op::round: return rounded(Intrinsic::round_even, a);
    case Op::equal: return equal(a, b);
    case Op::not_equal: return not_equal(a, b);
    case Op::less: return a < b;
    case Op::less_equal: return a <= b;
    case Op::greater: return a > b;
    case Op::greater_equal: return a >= b;
    case Op::logical_and:
    case Op::bitwise_and: return a & b;
    case Op::logical_or:
    case Op::bitwise_or: return a | b;
    case Op::logical_xor:
    case Op::bitwise_xor: return a ^ b;
    case Op::logical_not:
    case Op::bitwise_invert: return ~a;
    case Op::bitwise_left_shift: return shift(a, b, true);
    case Op::bitwise_right_shift: return shift(a, b, false);
    case Op::isnan: return is_nan(a);
    case Op::isinf: return real ? equal(math::abs(a), infinity) : not_equal(a, a);
    case Op::isfinite: return real ? math::abs(a) < infinity : equal(a, a);
    case Op::signbit: return to_bits(a) < 0;
    case Op::copysign: return math::copysign(a, b);
    case Op::nextafter: return next_after(a, b);
    case Op::where: return select(a, b, c);
    case Op::philox: return philox(a, b, c);
    case Op::in_image: return (a >= 0) & (a < b) & c;
    case Op::window_shift: return integer_floor_divide(a, b) - a;
    default: return {};
  }
}

Val inexact_op(Op op, Val a, Val b, Val c) {
  switch (op) {
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply:
    case Op::product_term: return a * b;
    case Op::multiply_add: return math::multiply_add(a, b, c);
    case Op::multiply_subtract: return math::multiply_add(a, b, -c);
    case Op::subtract_product: return math::multiply_add(-a, b, c);
    case Op::divide: return a / b;
    case Op::floor_divide: return floor_divide(a, b);
    case Op::remainder: return remainder(a, b);
    case Op::pow: return a.type.is_float() ? math::library("pow", {a, b}) : integer_power(a, b);
    case Op::square: return a * a;
    case Op::cube: return a * a * a;
    case Op::reciprocal: return a.like(1) / a;
    case Op::sqrt: return a.builder->intrinsic(Intrinsic::sqrt, {a});
    case Op::rsqrt: return a.like(1) / a.builder->intrinsic(Intrinsic::sqrt, {a});
    case Op::exp: return math::exp(a);
    case Op::exp_nonpositive: return math::exp_nonpositive(a);
    case Op::expm1: return math::expm1(a);
    case Op::log: return math::log(a);
    case Op::log1p: return math::log1p(a);
    case Op::sin: return math::sin(a);
    case Op::cos: return math::cos(a);
    case Op::tanh: return math::tanh(a);
    case Op::erf: return math::erf(a);
    case Op::sigmoid: return math::sigmoid(a);
    case Op::silu: return math::silu(a);
    case Op::gelu: return math::gelu(a);
    case Op::gelu_tanh: return math::gelu_tanh(a);
    case Op::softplus: return math::softplus(a);
    case Op::tan:
    case Op::asin:
    case Op::acos:
    case Op::atan:
    case Op::log2:
    case Op::log10: return math::library(ir::info(op).name, {a});
    case Op::atan2: return math::library("atan2", {a, b});
    case Op::sinh: return math::sinh(a);
    case Op::cosh: return math::cosh(a);
    case Op::asinh: return math::asinh(a);
    case Op::acosh: return math::acosh(a);
    case Op::atanh: return math::atanh(a);
    case Op::logaddexp: return math::logaddexp(a, b);
    case Op::hypot: return math::hypot(a, b);
    default: ir::internal_error(fmt::format("the CPU has no code for {}", ir::info(op).name));
  }
}

}  // namespace

Val emit_elementwise(Op op, DType dtype, Val a, Val b, Val c) {
  const Val exact = exact_op(op, a, b, c);
  return exact ? exact : round_to(inexact_op(op, a, b, c), dtype);
}

}  // namespace kfuse::jit::cpu
