// The functions of math.hpp that are formulas in exp, log and sqrt.

#include "jit/cpu/codegen/math.hpp"

#include <cmath>
#include <limits>
#include <numbers>

namespace kfuse::jit::cpu::math {
namespace {

// From `huge_argument` on, sinh and cosh are exp(x - shift) times a constant, so that they do not
// overflow when exp does.
constexpr double huge_argument = 80;
constexpr double exponent_shift = 64;
// From here x + sqrt(x * x + 1) is 2x.
constexpr double huge_value = 0x1p28;

Val shifted(Val a) { return select(a > huge_argument, a - exponent_shift, a); }
Val unshifted(Val e) { return e * (std::exp(exponent_shift) / 2); }
Val root(Val x) { return x.builder->intrinsic(Intrinsic::sqrt, {x}); }

/// log(1 + `near`), or for a huge `a` log(2a).
Val inverse(Val a, Val near) {
  const Val is_huge = a > huge_value;
  return log1p(select(is_huge, a - 1, near)) + select(is_huge, a.like(std::numbers::ln2), 0);
}

}  // namespace

Val sinh(Val x) {
  const Val a = abs(x);
  const Val e = expm1(shifted(a));
  return copysign(select(a > huge_argument, unshifted(e + 1), (e + e / (e + 1)) * 0.5), x);
}

Val cosh(Val x) {
  const Val a = abs(x);
  const Val e = exp(shifted(a));
  return select(a > huge_argument, unshifted(e), multiply_add(e, e.like(0.5), e.like(0.5) / e));
}

Val asinh(Val x) {
  const Val a = abs(x);
  return copysign(inverse(a, a + a * a / (root(multiply_add(a, a, a.like(1))) + 1)), x);
}

Val acosh(Val x) {
  const Val t = x - 1;
  return select(x < 1, x.like(std::nan("")), inverse(x, t + root(multiply_add(t, t, t + t))));
}

Val atanh(Val x) {
  const Val a = abs(x);
  return copysign(log1p((a + a) / (a.like(1) - a)) * 0.5, x);
}

Val logaddexp(Val a, Val b) {
  const Val distance = select(equal(a, b), a.like(0), abs(a - b));  // Infinities too.
  return select(a > b, a, b) + log1p(exp(-distance));
}

Val hypot(Val a, Val b) {
  constexpr double endless = std::numeric_limits<double>::infinity();
  const Val x = convert(abs(a), Kind::f64);
  const Val y = convert(abs(b), Kind::f64);
  const auto length = [](Val p, Val q) { return root(multiply_add(p, p, q * q)); };
  const auto scaled = [&] {
    const Val larger = select(x > y, x, y);
    const auto by_size = [&](double large, double small) {
      return select(larger > 0x1p400, x.like(large), select(larger < 0x1p-400, x.like(small), 1));
    };
    const Val scale = by_size(0x1p-600, 0x1p600);
    return length(x * scale, y * scale) * by_size(0x1p600, 0x1p-600);
  };
  const Val result = a.type.kind == Kind::f64 ? scaled() : length(x, y);
  return convert(select(equal(x, endless) | equal(y, endless), x.like(endless), result),
                 a.type.kind);
}

}  // namespace kfuse::jit::cpu::math
