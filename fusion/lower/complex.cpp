// The inverse functions follow Kahan's "Branch cuts for complex elementary functions" (1987). The
// choices between cases give infinities, NaNs and zeros the results that C's Annex G asks for.

#include "fusion/lower/complex.hpp"

#include "ir/fail.hpp"

#include <numbers>

namespace kfuse::fusion {
namespace {
namespace formula {

using ir::Op;
using ir::ValueId;

constexpr double half_pi = std::numbers::pi / 2;
constexpr double huge = 0x1p30;  // From here 1 is nothing beside a square.

/// A float or a bool of the kernel.
struct Real {
  KernelBuilder* builder;
  ValueId id;

  [[nodiscard]] DType dtype() const { return builder->dtype(id); }
  [[nodiscard]] Real like(Real other) const { return other; }
  [[nodiscard]] Real like(double number) const {
    return {builder, builder->number(number, dtype())};
  }
  /// The op of this value, and of any other.
  [[nodiscard]] Real to(Op op, ValueId other = ir::no_value) const {
    const bool tests = ir::info(op).rule == ir::TypeRule::compare;
    return {builder, builder->op(op, tests ? DType::bool_ : dtype(), id, other)};
  }
  [[nodiscard]] Real with(Op op, auto other) const { return to(op, like(other).id); }

  Real operator+(auto b) const { return with(Op::add, b); }
  Real operator-(auto b) const { return with(Op::subtract, b); }
  Real operator*(auto b) const { return with(Op::multiply, b); }
  Real operator/(auto b) const { return with(Op::divide, b); }
  Real operator<(auto b) const { return with(Op::less, b); }
  Real operator>(auto b) const { return with(Op::greater, b); }
  Real operator&(Real b) const { return with(Op::logical_and, b); }
  Real operator|(Real b) const { return with(Op::logical_or, b); }
  Real operator-() const { return to(Op::negative); }
  Real operator!() const { return to(Op::logical_not); }
  [[nodiscard]] Real is(auto b) const { return with(Op::equal, b); }
  [[nodiscard]] Real abs() const { return to(Op::abs); }
  [[nodiscard]] Real signed_as(Real b) const { return with(Op::copysign, b); }
};

struct Complex {
  Real x;
  Real y;

  [[nodiscard]] Real abs() const { return x.with(Op::hypot, y); }
  [[nodiscard]] Real is_zero() const { return x.is(0) & y.is(0); }
  [[nodiscard]] Complex swapped() const { return {y, x}; }
  [[nodiscard]] Complex each(Op op) const { return {x.to(op), y.to(op)}; }
};

Real where(Real test, Real a, auto b) {
  return {a.builder, a.builder->op(Op::where, a.dtype(), test.id, a.id, a.like(b).id)};
}

Complex where(Real test, Complex a, Complex b) {
  return {where(test, a.x, b.x), where(test, a.y, b.y)};
}

Real atan2(Real y, Real x) { return y.with(Op::atan2, x); }

/// a * b, where a zero outweighs an infinity or a NaN.
Real times(Real a, Real b) {
  const Real product = a * b;
  return where(product.to(Op::isnan), where(a.is(0), a, where(b.is(0), b, product)), product);
}

Complex multiply(Complex z, Complex w) { return {z.x * w.x - z.y * w.y, z.x * w.y + z.y * w.x}; }

/// Smith's way, which squares nothing.
Complex divide(Complex z, Complex w) {
  const Real is_steep = w.x.abs() < w.y.abs();
  const auto [a, b] = where(is_steep, Complex{z.y, -z.x}, z);
  const auto [c, d] = where(is_steep, Complex{w.y, -w.x}, w);
  const Real ratio = where(d.is(0), d, d / c);
  const Real scale = where(c.is(0), c.abs(), c + d * ratio);
  return {(a + b * ratio) / scale, (b - a * ratio) / scale};
}

/// Beside an infinite real part, the cosine of no angle counts as 1.
Real cosine(Complex z) {
  return where(z.x.to(Op::isinf) & !z.y.to(Op::isfinite), z.x.like(1), z.y.to(Op::cos));
}

Complex exp(Complex z) {
  const Real e = z.x.to(Op::exp);
  const Real sine = z.y.to(Op::sin);
  const Real is_lost = z.x.to(Op::isfinite) & !z.y.to(Op::isfinite);
  return {e * cosine(z), where(is_lost, sine, where(z.y.is(0), z.y, times(e, sine)))};
}

Complex expm1(Complex z) {
  const Complex e = exp(z);
  const Real half = (z.y * 0.5).to(Op::sin);
  const Real near = z.x.to(Op::expm1) * cosine(z) - half * half * 2;
  return {where(z.x.abs() < 1, near + 0, e.x - 1), e.y};  // Adding 0 loses the sign of a zero.
}

Real log_abs(Complex z) {
  const Real a = z.x.abs().with(Op::maximum, z.y.abs());
  const Real b = z.x.abs().with(Op::minimum, z.y.abs());
  const Real scale = where(a > huge, a.like(0.5), 1);
  const Real length = Complex{z.x * scale, z.y * scale}.abs();
  const Real far = length.to(Op::log) + where(a > huge, a.like(std::numbers::ln2), 0);
  return where((length - 1).abs() < 0.25, ((a - 1) * (a + 1) + b * b).to(Op::log1p) * 0.5, far);
}

Complex log(Complex z, double scale = 1) { return {log_abs(z) * scale, atan2(z.y, z.x) * scale}; }

Complex log1p(Complex z) {
  const Complex far = log({z.x + 1, z.y});
  return {where(z.abs() < 0.5, (z.x * (z.x + 2) + z.y * z.y).to(Op::log1p) * 0.5, far.x), far.y};
}

Complex sqrt(Complex z) {
  const Real scale = where(z.abs() > 1, z.x.like(0.25), 0x1p32);
  const Complex scaled{z.x * scale * scale, z.y * scale * scale};
  const Real larger = ((scaled.x.abs() + scaled.abs()) * 0.5).to(Op::sqrt) / scale;
  const Real is_edge = z.is_zero() | z.y.to(Op::isinf);
  const Complex roots = where(is_edge, {z.y.abs(), z.y.abs()}, {larger, z.y.abs() / (larger * 2)});
  const Complex root = where(z.x < 0, roots.swapped(), roots);
  return {root.x, root.y.signed_as(z.y)};
}

Complex pow(Complex z, Complex w) {
  const Real zero = z.x.like(0);
  const Complex power = where(z.is_zero() & (w.x > 0), {zero, zero}, exp(multiply(w, log(z))));
  return where(w.is_zero(), {zero.like(1), zero}, power);
}

Complex sinh(Complex z) {
  return {times(z.x.to(Op::sinh), cosine(z)), times(z.x.to(Op::cosh), z.y.to(Op::sin))};
}

Complex cosh(Complex z) {
  return {z.x.to(Op::cosh) * cosine(z), times(z.x.to(Op::sinh), z.y.to(Op::sin))};
}

Complex tanh(Complex z) {
  const Real t = z.y.to(Op::tan);
  const Real s = z.x.to(Op::sinh);
  const Real secant_squared = t * t + 1;
  const Real divisor = secant_squared * s * s + 1;
  const Complex near{secant_squared * (s * s + 1).to(Op::sqrt) * s / divisor, t / divisor};
  const Real tail = where(z.x.to(Op::isinf), t.like(0).signed_as(z.y),
                          t * 4 / secant_squared * (z.x.abs() * -2).to(Op::exp));
  const Real is_flat = (z.x.abs() > 19) & (z.x.to(Op::isinf) | z.y.to(Op::isfinite));
  const Complex result = where(is_flat, {t.like(1).signed_as(z.x), tail}, near);
  return {where(z.x.is(0), z.x, result.x), where(z.y.is(0), z.y, result.y)};
}

/// Their imaginary parts differ only in sign.
Complex asin_or_acos(Complex z, bool is_cosine) {
  const Complex less = sqrt({-z.x + 1, -z.y});
  const Complex more = sqrt({z.x + 1, z.y});
  const Real is_huge = z.abs() > huge;
  const Real height = where(is_huge, (log_abs(z) + std::numbers::ln2).signed_as(z.y),
                            (less.x * more.y - less.y * more.x).to(Op::asinh));
  if (!is_cosine) {
    const Real angle = atan2(z.x, where(is_huge, z.y.abs(), less.x * more.x - less.y * more.y));
    return {where(z.x.is(0), z.x, angle), height};
  }
  const Complex point = where(is_huge, {z.x, z.y.abs()}, {more.x, less.x});
  const Real angle = atan2(point.y, point.x) * where(is_huge, z.x.like(1), 2);
  return {where(z.x.is(0), z.x.like(half_pi), angle), -height};
}

Complex acosh(Complex z) {
  const Complex angle = asin_or_acos(z, true);
  return {angle.y.abs(), angle.x.signed_as(z.y)};
}

Complex atanh(Complex z) {
  const Real a = z.x.abs();
  const Real gap = -a + 1;
  const Real at_pole = (z.y.abs().to(Op::log) - std::numbers::ln2) * -0.5;
  const Real across = where(gap.is(0) & (z.y.abs() < 1 / huge), at_pole,
                            (a * 4 / (gap * gap + z.y * z.y)).to(Op::log1p) * 0.25);
  const Complex near{across, atan2(z.y * 2, gap * (a + 1) - z.y * z.y) * 0.5};
  const Real length = z.abs();
  const auto inverted = [&](Real part) {
    return where(length.to(Op::isinf), a.like(0), part / length / length);
  };
  const Complex far{inverted(a),
                    where(z.y.to(Op::isnan), z.y, (-inverted(z.y.abs()) + half_pi).signed_as(z.y))};
  const Complex result = where(length > huge, far, near);
  return {where(a.is(0), a, result.x).signed_as(z.x), result.y};
}

Complex sign(Complex z) {
  const Real zero = z.x.like(0);
  return where(z.is_zero(), {zero, zero}, {z.x / z.abs(), z.y / z.abs()});
}

Complex complex_result(Op op, Complex z, Complex w) {
  switch (op) {
    case Op::add:
    case Op::subtract: return {z.x.with(op, w.x), z.y.with(op, w.y)};
    case Op::negative:
    case Op::round:
    case Op::sum:
    case Op::running_sum: return z.each(op);
    case Op::make_complex: return {z.x, w.x};
    case Op::conj: return {z.x, -z.y};
    case Op::sign: return sign(z);
    case Op::multiply: return multiply(z, w);
    case Op::square: return multiply(z, z);
    case Op::cube: return multiply(multiply(z, z), z);
    case Op::divide: return divide(z, w);
    case Op::reciprocal: return divide({z.x.like(1), z.x.like(0)}, z);
    case Op::pow: return pow(z, w);
    case Op::sqrt: return sqrt(z);
    case Op::exp: return exp(z);
    case Op::expm1: return expm1(z);
    case Op::log: return log(z);
    case Op::log2: return log(z, std::numbers::log2e);
    case Op::log10: return log(z, std::numbers::log10e);
    case Op::log1p: return log1p(z);
    case Op::sinh: return sinh(z);
    case Op::cosh: return cosh(z);
    case Op::tanh: return tanh(z);
    case Op::sin: return sinh(z.swapped()).swapped();
    case Op::cos: return cosh({-z.y, z.x});
    case Op::tan: return tanh(z.swapped()).swapped();
    case Op::asin:
    case Op::acos: return asin_or_acos(z, op == Op::acos);
    case Op::atan: return atanh(z.swapped()).swapped();
    case Op::asinh: return asin_or_acos(z.swapped(), false).swapped();
    case Op::acosh: return acosh(z);
    case Op::atanh: return atanh(z);
    default: ir::internal_error(fmt::format("{} has no complex formula", ir::info(op).name));
  }
}

Real real_result(Op op, Complex z, Complex w) {
  switch (op) {
    case Op::imag: return z.y;
    case Op::abs: return z.abs();
    case Op::equal: return z.x.is(w.x) & z.y.is(w.y);
    case Op::not_equal: return !(z.x.is(w.x) & z.y.is(w.y));
    case Op::isnan:
    case Op::isinf: return z.x.to(op) | z.y.to(op);
    case Op::isfinite: return z.x.to(op) & z.y.to(op);
    default: return z.x;  // `real`, or `conj` of a real number.
  }
}

}  // namespace formula
}  // namespace

ir::ValueId emit_complex(KernelBuilder& builder, ir::Op op, DType dtype,
                         std::array<ir::ValueId, 3> args) {
  using formula::Complex;
  const auto operand = [&](std::size_t i) {
    const auto [x, y] = builder.parts(args[args[i] == ir::no_value ? 0 : i]);
    return Complex{{&builder, x}, {&builder, y}};
  };
  const auto joined = [&](Complex z) { return builder.pair(z.x.id, z.y.id); };
  const Complex z = operand(0);
  const Complex w = operand(1);
  if (op == ir::Op::where) return joined(where(z.x, w, operand(2)));
  if (op != ir::Op::astype)
    return ir::is_complex(dtype) ? joined(complex_result(op, z, w)) : real_result(op, z, w).id;
  if (dtype == DType::bool_) return (!z.is_zero()).id;
  const DType part = ir::part_type(dtype);
  const ir::ValueId real = builder.cast(z.x.id, part);
  return part == dtype ? real : builder.pair(real, builder.cast(z.y.id, part));
}

}  // namespace kfuse::fusion
