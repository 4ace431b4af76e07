// Float arithmetic and conversions. What IEEE 754 defines has its exact bits. An `.approx` or
// `.full` instruction is rounded correctly instead, which is better than the hardware does.

#include "tests/stand_in/ptx/statement.hpp"

#include <cfenv>
#include <cmath>
#include <limits>

namespace kfuse::stand_in::ptx {
namespace {

using Bits = std::uint64_t;

constexpr std::array rounding_modes = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};

template <class T>
T float_in(Bits bits, bool flushes) {
  T x;
  std::memcpy(&x, &bits, sizeof x);
  return flushes && std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(T{0}, x) : x;
}

/// What becomes of a result.
struct Finish {
  template <class T>
  Bits operator()(T x) const {
    if (saturates) x = x > 0 ? std::min(x, T{1}) : T{0};
    if (flushes && std::fpclassify(x) == FP_SUBNORMAL) x = std::copysign(T{0}, x);
    if (std::isnan(x) && sizeof x == 4) return 0x7fffffff;
    Bits bits = 0;
    std::memcpy(&bits, &x, sizeof x);
    return bits;
  }

  bool flushes;
  bool saturates;
};

Action with_rounding(int choice, Action action) {
  if (choice <= 0 || !action) return action;
  return [mode = rounding_modes[static_cast<std::size_t>(choice)], action = std::move(action)](
             Warp& warp, Lanes lanes) {
    std::fesetround(mode);
    action(warp, lanes);
    std::fesetround(FE_TONEAREST);
  };
}

template <class T>
Action float_comparison(Statement& s, bool flushes) {
  // By whether the first is less, equal or greater, or they are unordered.
  static constexpr std::array<unsigned, 14> outcomes = {2,  5, 1,  3,  4,  6, 10,
                                                        13, 9, 11, 12, 14, 7, 8};
  const int test = s.take_one_of(
      {"eq", "ne", "lt", "le", "gt", "ge", "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"});
  if (test < 0) return nullptr;
  return lanewise<2>(s, [=, holds = outcomes[static_cast<std::size_t>(test)]](Bits a, Bits b) {
    const T x = float_in<T>(a, flushes);
    const T y = float_in<T>(b, flushes);
    return holds >> (x < y ? 0 : x == y ? 1 : x > y ? 2 : 3) & 1;
  });
}

template <class T>
T extreme(T a, T b, bool is_min, bool keeps_nan) {
  if (std::isnan(a) || std::isnan(b)) return keeps_nan ? a + b : std::isnan(a) ? b : a;
  return (a < b || (a == b && std::signbit(a))) == is_min ? a : b;
}

template <class T>
Action arithmetic_on(Statement& s) {
  const std::string& name = s.name;
  const Finish finish{s.take("ftz"), s.take("sat")};
  const auto of = [&]<std::size_t count>(std::integral_constant<std::size_t, count>,
                                         auto function) {
    return lanewise<count>(s, [=](auto... bits) {
      return finish(static_cast<T>(function(float_in<T>(bits, finish.flushes)...)));
    });
  };
  constexpr std::integral_constant<std::size_t, 1> one;
  constexpr std::integral_constant<std::size_t, 2> two;
  constexpr Bits sign = Bits{1} << (8 * sizeof(T) - 1);
  if (name == "setp") return float_comparison<T>(s, finish.flushes);
  if (name == "add") return of(two, std::plus<T>());
  if (name == "sub") return of(two, std::minus<T>());
  if (name == "mul") return of(two, std::multiplies<T>());
  if (name == "fma")
    return of(std::integral_constant<std::size_t, 3>(),
              [](T a, T b, T c) { return std::fma(a, b, c); });
  if (name == "neg") return of(one, std::negate<T>());
  if (name == "abs") return of(one, [](T a) { return std::abs(a); });
  if (name == "copysign")
    return lanewise<2>(s, [](Bits a, Bits b) { return (a & sign) | (b & ~sign); });
  if (name == "min" || name == "max")
    return of(two, [is_min = name == "min", keeps = s.take("NaN")](T a, T b) {
      return extreme(a, b, is_min, keeps);
    });
  const bool is_rough = s.take("approx");
  if (name == "div" && is_rough)
    return of(two, [](T a, T b) { return std::abs(b) > 0x1p126 ? a * (0 / b) : a / b; });
  if (name == "div") return s.take("full"), of(two, std::divides<T>());
  if (name == "sqrt") return of(one, [](T a) { return std::sqrt(a); });
  if (name != "rcp" && !is_rough) return nullptr;
  // The quick ones for doubles see and give only the upper word.
  if (is_rough && finish.flushes && sizeof(T) == 8 && (name == "rcp" || name == "rsqrt")) {
    return lanewise<1>(s, [finish, is_root = name == "rsqrt"](Bits bits) {
      const auto x = float_in<double>(bits >> 32 << 32, true);
      return finish(1 / (is_root ? std::sqrt(x) : x)) >> 32 << 32;
    });
  }
  if (name == "rcp") return of(one, [](T a) { return 1 / a; });
  if (name == "rsqrt") return of(one, [](long double a) { return 1 / std::sqrt(a); });
  if (name == "ex2") return of(one, [](double a) { return std::exp2(a); });
  if (name == "lg2") return of(one, [](double a) { return std::log2(a); });
  return nullptr;
}

/// Exactly.
long double value_of(Type type, Bits bits, bool flushes) {
  if (!type.is_float()) {
    const Bits whole = type.extended(bits);
    return type.is_signed() ? static_cast<long double>(static_cast<std::int64_t>(whole))
                            : static_cast<long double>(whole);
  }
  if (type.kind == Type::Kind::bfloat) return float_in<float>(bits << 16, false);
  if (type.width == 16)
    return static_cast<float>(std::bit_cast<_Float16>(static_cast<std::uint16_t>(bits)));
  return type.width == 32 ? float_in<float>(bits, flushes) : float_in<double>(bits, false);
}

Bits to_16_bits(Type type, float x) {
  if (std::isnan(x)) return 0x7fff;
  if (type.kind == Type::Kind::float_)
    return std::bit_cast<std::uint16_t>(static_cast<_Float16>(x));
  const auto bits = std::bit_cast<std::uint32_t>(x);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

Bits to_integer(Type type, long double x, bool from_double) {
  const long double top = std::ldexp(1.0L, type.width - (type.is_signed() ? 1 : 0));
  if (std::isnan(x)) return from_double || type.width == 64 ? Bits{1} << (type.width - 1) : 0;
  x = std::clamp(x, type.is_signed() ? -top : 0, top - 1);
  return x < 0 ? static_cast<Bits>(static_cast<std::int64_t>(x)) : static_cast<Bits>(x);
}

}  // namespace

Action float_action(Statement& statement) {
  if (statement.types.size() != 1 || statement.types[0].kind != Type::Kind::float_) return nullptr;
  const int rounding = statement.take_one_of({"rn", "rz", "rm", "rp"});
  const int width = statement.types[0].width;
  return with_rounding(rounding, width == 32   ? arithmetic_on<float>(statement)
                                 : width == 64 ? arithmetic_on<double>(statement)
                                               : nullptr);
}

Action conversion_action(Statement& s) {
  if (s.name != "cvt" || s.types.size() != 2) return nullptr;
  const auto [to, from] = std::pair(s.types[0], s.types[1]);
  if (!to.is_float() && !from.is_float())
    return lanewise<1>(s, [=](Bits a) { return to.extended(from.extended(a)); });
  if (to.is_float() && to.width == 16) {
    if (!s.take("rn") || !from.is_float() || from.width != 32) return nullptr;
    const auto narrow = [=](Bits a) { return to_16_bits(to, float_in<float>(a, false)); };
    if (to.parts == 1) return lanewise<1>(s, narrow);
    return lanewise<2>(s, [=](Bits high, Bits low) { return narrow(high) << 16 | narrow(low); });
  }
  const int whole_rounding = s.take_one_of({"rni", "rzi", "rmi", "rpi"});
  const Finish finish{s.take("ftz"), s.take("sat")};
  const int rounding = std::max(whole_rounding, s.take_one_of({"rn", "rz", "rm", "rp"}));
  return with_rounding(rounding, lanewise<1>(s, [=](Bits a) {
                         long double x = value_of(from, a, finish.flushes);
                         if (whole_rounding >= 0) x = std::nearbyint(x);
                         if (!to.is_float()) return to_integer(to, x, from.width == 64);
                         return to.width == 32 ? finish(static_cast<float>(x))
                                               : finish(static_cast<double>(x));
                       }));
}

}  // namespace kfuse::stand_in::ptx
