#include "jit/cpu/codegen/math.hpp"

#include "jit/cpu/compile/library.hpp"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <ranges>

namespace kfuse::jit::cpu::math {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

// Minimax fits, lowest power first, from tools/fit_polynomials.py. tools/ulp_sweep measures the
// functions that are built on them.
// (exp(r) - 1 - r) / r^2, for |r| <= ln(2) / 2.
constexpr std::array expm1_fit = {0.49999997, 0.16666546, 0.041667435, 0.008366273, 0.0013870709};
// (exp(r) - 1) / r on the same range: one term fewer, for about one more ULP.
constexpr std::array quick_exp_fit = {0.9999997, 0.49999148, 0.16667648, 0.041898247, 0.00828982};
// (log(1 + r) - r) / r^2, for 1 + r between sqrt(1/2) and sqrt(2).
constexpr std::array log_fit = {-0.4999999,  0.33333945, -0.25001773, 0.19962235,
                                -0.16570395, 0.149165,   -0.14307174, 0.08737681};
// (sin(r) / r - 1) / r^2 and (cos(r) - 1) / r^2 in r^2, for |r| up to a little over pi / 4.
constexpr std::array sine_fit = {-0.1666665, 0.008331838, -0.00019473334};
constexpr std::array cosine_fit = {-0.5, 0.041666638, -0.0013886946, 2.4391418e-05};
// erf(x) / x - 1 in x^2, for |x| <= 1.
constexpr std::array erf_fit = {0.12837917,  -0.37612626,   0.11283579,  -0.026853347,
                                0.005187162, -0.0007997853, 7.806903e-05};
// log(erfc(1 + t)), for t from 0 to 3.
constexpr std::array log_erfc_fit = {-1.8496056, -2.6389627,    -0.8431724, -0.041262165,
                                     0.00945244, -0.0014806791, 8.99248e-05};
// The logarithm of the normal distribution's tail beyond t, for t from 0 to 6.5.
constexpr std::array log_tail_fit = {-0.6931472,     -0.79788524,   -0.31830177,   -0.03636792,
                                     0.004842845,    -2.315959e-05, -0.0001821269, 4.9317652e-05,
                                     -6.9039634e-06, 5.224876e-07,  -1.6805364e-08};

// ln(2) in two parts. The first has so few bits that its product with an exponent is exact.
constexpr double ln2_high = 0.693359375;
constexpr double ln2_low = std::numbers::ln2 - ln2_high;

bool is_double(Val x) { return x.type.kind == Kind::f64; }

Val fma(Val a, auto b, auto c) {
  if (!a.builder->target.has_fma()) return a * b + c;
  return a.builder->intrinsic(Intrinsic::fma, {a, a.like(b), a.like(c)});
}

Val polynomial(Val x, std::span<const double> coefficients) {
  Val sum = x.like(coefficients.back());
  for (const double c : coefficients | std::views::reverse | std::views::drop(1))
    sum = fma(sum, x, c);
  return sum;
}

/// x as n * ln(2) + r.
struct Reduced {
  Val r;
  Val biased;  ///< Its low bits are n + bias.
};

Reduced reduce(Val x, int bias) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits.
  const double shifter = 0x1.8p23 + bias;
  const Val shifted = fma(x, std::numbers::log2e, shifter);
  const Val n = shifted - shifter;
  return {fma(n, -ln2_low, fma(n, -ln2_high, x)), to_bits(shifted)};
}

Val power_of_two(Val biased_exponent) { return from_bits(biased_exponent << 23, Kind::f32); }
Val exp_near_zero(Val r) { return fma(fma(polynomial(r, expm1_fit), r, 1), r, 1); }

enum class Accuracy : std::uint8_t { full, quick };

/// For x from -88 to 89. It overflows a little early, from 88.4.
Val exp_in_range(Val x, Accuracy accuracy) {
  const auto [r, biased] = reduce(x, 127);
  return (accuracy == Accuracy::full ? exp_near_zero(r) : fma(polynomial(r, quick_exp_fit), r, 1)) *
         power_of_two(biased);
}

/// As `exp` for float32, with a Taylor series. Inline, several vectors are in flight at once, which
/// a call of SLEEF's does not allow.
Val exp_of_double(Val x) {
  constexpr double high = 0x1.62e42feep-1;
  constexpr double low = 1.9082149292705877e-10;  // ln(2) less `high`.
  constexpr double shifter = 0x1.8p52 + 2 * 1023;
  constexpr auto series = [] {
    std::array<double, 14> terms{1};
    for (std::size_t i = 1; i < terms.size(); ++i) terms[i] = terms[i - 1] / static_cast<double>(i);
    return terms;
  }();
  const Val bounded = at_most(at_least(x, -746), 710);
  const Val shifted = fma(bounded, std::numbers::log2e, shifter);
  const Val n = shifted - shifter;
  const Val half = shift_unsigned(to_bits(shifted), 1);
  const Val second = from_bits((to_bits(shifted) - half) << 52, Kind::f64);
  return polynomial(fma(n, -low, fma(n, -high, bounded)), series) *
         from_bits(half << 52, Kind::f64) * select(x < -746, x.like(0), second);
}

Val one_plus_exp(Val x, Accuracy accuracy) {
  return (is_double(x) ? exp(x) : exp_in_range(at_most(at_least(x, -80), 89), accuracy)) + 1;
}

/// Three FMAs remove the multiple of pi / 2 from any likely float32. So the time does not jump with
/// its size, as SLEEF's does from 125.
Val sine_or_cosine(Val x, bool is_cosine) {
  const auto from_library = [&] { return library(is_cosine ? "cos" : "sin", {x}); };
  if (is_double(x) || !x.builder->target.has_fma()) return from_library();
  constexpr std::array half_pi_parts = {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50};
  constexpr double shifter = 0x1.8p23;
  const Val shifted = fma(x, 2 * std::numbers::inv_pi, shifter);
  const Val n = shifted - shifter;
  Val r = x;
  for (const double part : half_pi_parts) r = fma(n, -part, r);
  const Val square = r * r;
  const Val quadrant = to_bits(shifted) + (is_cosine ? 1 : 0);
  const Val unsigned_result =
      select(equal(quadrant & 1, 0), fma(r * square, polynomial(square, sine_fit), r),
             fma(square, polynomial(square, cosine_fit), 1));
  Val result = from_bits(to_bits(unsigned_result) ^ ((quadrant & 2) << 30), Kind::f32);
  if (!is_cosine) result = select(equal(x, 0), x, result);  // The FMAs lose a zero's sign.
  const Val is_huge = abs(x) > 0x1p20;
  return x.builder->branch(
      any_lane(is_huge), [&] { return Vals{select(is_huge, from_library(), result)}; },
      [&] { return Vals{result}; })[0];
}

}  // namespace

Val library(std::string_view name, const Vals& args) {
  Builder& builder = *args[0].builder;
  const Type type = args[0].type;
  const std::string_view symbol = vector_function(name, is_double(args[0]), builder.target.isa);
  const auto per_call =
      register_bytes(builder.target.isa) / static_cast<unsigned>(type.element_bytes());
  Vals results;
  for (unsigned first = 0; first < type.lanes; first += per_call) {
    Vals parts;
    for (const Val& arg : args) {
      parts.push_back(builder.shuffle(arg, arg, per_call,
                                      [&](unsigned i) { return (first + i) % type.lanes; }));
    }
    results.push_back(builder.call(symbol, parts));
  }
  for (std::size_t i = 0; i + 1 < results.size(); i += 2)
    results.push_back(joined(results[i], results[i + 1]));
  return part_of(results.back(), 0, type.lanes);
}

Val multiply_add(Val a, Val b, Val c) { return fma(a, b, c); }

Val abs(Val x) { return x.builder->intrinsic(Intrinsic::abs, {x}); }

Val copysign(Val magnitude, Val sign) {
  return sign.builder->intrinsic(Intrinsic::copysign, {magnitude, sign});
}

Val fmod(Val a, Val b) {
  // SLEEF's is exact while the quotient is below 1e300, as it always is for two floats.
  if (!is_double(a))
    return convert(library("fmod", {convert(a, Kind::f64), convert(b, Kind::f64)}), Kind::f32);
  return a.builder->branch(
      any_lane(abs(a / b) > 1e290), [&] { return Vals{a % b}; },
      [&] { return Vals{library("fmod", {a, b})}; })[0];
}

Val exp(Val x) {
  if (is_double(x)) return exp_of_double(x);
  // 2^n as two factors, so that neither overflows or is subnormal. A multiplication that underflows
  // is slow on some processors, so below the subnormals one factor is made zero instead.
  const auto [r, biased] = reduce(at_most(at_least(x, -104), 89), 2 * 127);
  const Val half = shift_unsigned(biased, 1);
  return exp_near_zero(r) * power_of_two(half) *
         select(x < -104, x.like(0), power_of_two(biased - half));
}

Val exp_nonpositive(Val x) {
  if (is_double(x)) return exp(x);
  // At -88 the power of two has an exponent field of 0, and so is zero.
  return exp_in_range(at_least(x, -88), Accuracy::quick);
}

Val expm1(Val x) {
  if (is_double(x)) return library("expm1", {x});
  // In halves, so that the power of two does not overflow before the result does.
  const auto [r, biased] = reduce(at_most(at_least(x, -20), 89), 126);
  const Val scale = power_of_two(biased);
  const Val half = fma(fma(r * r, polynomial(r, expm1_fit), r), scale, scale - 0.5);
  return select(abs(x) < 0x1p-25, x, half + half);
}

Val log(Val x) {
  if (is_double(x)) return library("log", {x});
  constexpr std::int32_t root_half_bits = 0x3f3504f3;
  const Val subnormal = x < 0x1p-126;
  const Val offset = to_bits(x * select(subnormal, x.like(0x1p23), 1)) - root_half_bits;
  const Val n = convert(offset >> 23, Kind::f32) - select(subnormal, x.like(23), 0);
  const Val r = from_bits((offset & 0x7fffff) + root_half_bits, Kind::f32) - 1;
  const Val y = fma(n, ln2_high, fma(r * r, polynomial(r, log_fit), n * ln2_low) + r);
  const Val not_positive = select(equal(x, 0), x.like(-infinity), std::nan(""));
  return select(x > 0, select(x < infinity, y, x), not_positive);
}

Val log1p(Val x) {
  // The second term makes up for what rounding 1 + x lost.
  const Val u = x + 1;
  const Val lost = (x - (u - 1)) / u;
  return select(equal(u, 1), x, log(u) + select(is_nan(lost), x.like(0), lost));
}

Val sin(Val x) { return sine_or_cosine(x, false); }
Val cos(Val x) { return sine_or_cosine(x, true); }

Val tanh(Val x) {
  if (is_double(x)) return library("tanh", {x});
  const Val a = at_most(abs(x), 10);
  const auto [r, biased] = reduce(a + a, 127);
  const Val scale = power_of_two(biased);
  const Val expm1 = fma(fma(r * r, polynomial(r, expm1_fit), r), scale, scale - 1);
  return copysign(expm1 / (expm1 + 2), x);
}

Val erf(Val x) {
  if (is_double(x)) return library("erf", {x});
  const Val a = at_most(abs(x), 4);
  const Val near = fma(polynomial(a * a, erf_fit), a, a);
  const Val far = x.like(1) - exp_in_range(polynomial(a - 1, log_erfc_fit), Accuracy::quick);
  return copysign(select(a < 1, near, far), x);
}

Val sigmoid(Val x) { return x.like(1) / one_plus_exp(-x, Accuracy::full); }
Val silu(Val x) { return x / one_plus_exp(-x, Accuracy::full); }

Val gelu(Val x) {
  if (is_double(x)) return x * 0.5 * library("erfc", {x * (-1 / std::numbers::sqrt2)});
  const Val t = at_most(abs(x), 6.5);
  const Val tail = select(t < 6.5, exp_in_range(polynomial(t, log_tail_fit), Accuracy::quick), 0);
  return x * select(x < 0, tail, x.like(1) - tail);
}

Val gelu_tanh(Val x) {
  // (1 + tanh(u)) / 2 is sigmoid(2u), which takes one exp and one division.
  const double scale = -2 * std::sqrt(2 / std::numbers::pi);
  return x / one_plus_exp(x * fma(x * x, scale * 0.044715, scale), Accuracy::quick);
}

Val softplus(Val x) { return at_least(x, 0) + log1p(exp(-abs(x))); }

}  // namespace kfuse::jit::cpu::math
