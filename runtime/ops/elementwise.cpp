#include "runtime/ops/define.hpp"

#include <kfuse/detail/op_lists.hpp>
#include <kfuse/detail/python.hpp>

#include <array>
#include <numbers>

namespace kfuse {
namespace {

template <std::size_t count>
ir::Operation infer(std::string_view name, Op op, std::array<Operand, count>& operands) {
  std::array<ir::TypedOperand, count> arguments;
  for (std::size_t i = 0; i < count; ++i) {
    const std::optional<Scalar>& scalar = Handles::scalar(operands[i]);
    arguments[i] =
        scalar ? ir::TypedOperand{nullptr, *scalar}
               : ir::TypedOperand{&runtime::operation_of(name, Handles::tensor(operands[i]))};
  }
  if (std::ranges::none_of(arguments, &ir::TypedOperand::tensor)) {
    ir::fail(ErrorCode::invalid_argument,
             "{}: all operands are plain numbers, and one must be a tensor", name);
  }
  return ir::infer_elementwise(name, op, arguments);
}

ir::Power power_of(double exponent) {
  if (exponent == 0.5) return ir::half_power;
  if (exponent == -0.5) return ir::minus_half_power;
  return exponent == -1 ? ir::minus_one_power : ir::any_power;
}

template <std::size_t count>
Tensor elementwise(std::string_view name, Op op, std::array<Operand, count> operands) {
  ir::Operation operation = infer(name, op, operands);
  if (op == Op::pow && ir::is_float(operation.dtype))
    operation.axes[2] = power_of(Handles::scalar(operands.back()).value_or(0).real());
  std::array<Tensor, count> tensors;
  for (std::size_t i = 0; i < count; ++i) tensors[i] = std::move(Handles::tensor(operands[i]));
  const Tensor& beside = *std::ranges::find_if(tensors, &Tensor::defined);
  for (std::size_t i = 0; i < count; ++i) {
    if (const std::optional<Scalar>& scalar = Handles::scalar(operands[i])) {
      tensors[i] = runtime::record_free(runtime::context_beside(name, beside), name,
                                        ir::scalar_operand(name, operation, *scalar));
    }
  }
  return runtime::record_op(name, operation, tensors);
}

/// A power of the number 2 or 3, which is recorded as one multiplying op.
Tensor small_power(std::array<Operand, 2> operands, Op op) {
  ir::Operation operation = infer("pow", Op::pow, operands);
  operation.op = op;
  operation.axes = {};
  return runtime::record_op("pow", operation, {&Handles::tensor(operands[0]), 1});
}

template <Op op>
Tensor unary(Tensor x) {
  return elementwise<1>(ir::info(op).name, op, {std::move(x)});
}

Tensor binary(Op op, Operand a, Operand b) {
  const Scalar number = op == Op::pow ? Handles::scalar(b).value_or(0) : 0;
  if (const double exponent = number.imag() == 0 ? number.real() : 0;
      exponent == 2 || exponent == 3)
    return small_power({std::move(a), std::move(b)}, exponent == 2 ? Op::square : Op::cube);
  return elementwise<2>(ir::info(op).name, op, {std::move(a), std::move(b)});
}

// ---- What the gradients in op_lists.hpp are written in. Ties and kinks are as in PyTorch. ----

using std::numbers::inv_sqrtpi;
using std::numbers::ln10;
using std::numbers::ln2;

const Tensor none;

Tensor conjugate(Tensor x) { return ir::is_complex(x.dtype()) ? conj(std::move(x)) : x; }

/// With zero for a divisor of zero.
Tensor over(const Tensor& a, const Tensor& b) { return where(b == 0, 0, a / where(b == 0, 1, b)); }

/// What a minimum or a maximum passes to an operand.
Tensor share(const Tensor& g, Tensor loses, Tensor ties) {
  return where(std::move(loses), 0, where(std::move(ties), g / 2, g));
}

/// Of `y = sign(x)`, which only turns.
Tensor by_direction(const Tensor& g, const Tensor& x, const Tensor& y) {
  return ir::is_complex(x.dtype()) ? over(g - real(g * y) * conj(y), abs(x)) : none;
}

/// A plain exponent stays one, so that small powers stay products.
Tensor by_base(const Tensor& g, const Tensor& base, const Tensor& exponent, const Operand& given) {
  const std::optional<Scalar>& number = Handles::scalar(given);
  if (!number || ir::is_complex(number->dtype()) ||
      runtime::SizeHandles::size(*number).is_captured())
    return where(exponent == 0, 0, g * exponent * pow(base, exponent - 1));
  const double power = number->real();
  if (power == 0 || power == 1) return power == 0 ? none : g;
  return g * power * (power == 2 ? base : pow(base, power - 1));
}

Tensor by_exponent(const Tensor& g, const Tensor& base, const Tensor& exponent, const Tensor& y) {
  const bool is_complex = ir::is_complex(y.dtype());
  const Tensor is_flat = (base == 0) & ((is_complex ? real(exponent) : exponent) >= 0);
  return where(is_flat, 0, g * y * log(where(is_flat, 1, base)));
}

/// An operand in the dtype that the op computed in.
Tensor as_computed(const Operand& operand, const Tensor& y) {
  const DType dtype = ir::compute_type(y.dtype());
  if (const auto& number = Handles::scalar(operand)) return y.engine().full({}, *number, dtype);
  const Tensor& x = Handles::tensor(operand);
  return ir::is_complex(x.dtype()) && !ir::is_complex(dtype) ? x : converted(x, dtype);
}

using UnaryRule = Tensor (*)(const Tensor& g, const Tensor& y, const Tensor& x);
using BinaryRule = Tensor (*)(const Tensor& g, const Tensor& y, const Tensor& x1, const Tensor& x2,
                              const Operand& given2);

void apply_rule(Backward& back, const Tensor& x, UnaryRule rule) {
  back.give(x, [&] { return rule(widened(back.g), widened(back.y), as_computed(x, back.y)); });
}

void apply_rules(Backward& back, const Operand& a, const Operand& b, BinaryRule for_a,
                 BinaryRule for_b) {
  const auto apply = [&, g = widened(back.g), y = widened(back.y), x1 = as_computed(a, back.y),
                      x2 = as_computed(b, back.y)](BinaryRule rule) {
    return rule(g, y, x1, x2, b);
  };
  back.give_summed(a, [&] { return apply(for_a); });
  back.give_summed(b, [&] { return apply(for_b); });
}

// NOLINTBEGIN(bugprone-macro-parentheses, performance-no-automatic-move)
#define KFUSE_GIVEN [[maybe_unused]] const Tensor&
#define KFUSE_BINARY_RULE(rule)                                    \
  [](KFUSE_GIVEN g, KFUSE_GIVEN y, KFUSE_GIVEN x1, KFUSE_GIVEN x2, \
     [[maybe_unused]] const Operand& given2) { return rule; }
#define KFUSE_DEFINE_UNARY(name, type_rule, cost, description, rule)                           \
  const Definition name##_op(#name, unary<Op::name>, [](Backward& back, const Tensor& given) { \
    apply_rule(back, given, [](KFUSE_GIVEN g, KFUSE_GIVEN y, KFUSE_GIVEN x) { return rule; }); \
  });
#define KFUSE_DEFINE_BINARY(name, type_rule, cost, description, rule1, rule2)                    \
  const Definition name##_op(                                                                    \
      #name, +[](Operand a, Operand b) { return binary(Op::name, std::move(a), std::move(b)); }, \
      [](Backward& back, const Operand& a, const Operand& b) {                                   \
        apply_rules(back, a, b, KFUSE_BINARY_RULE(rule1), KFUSE_BINARY_RULE(rule2));             \
      });
KFUSE_UNARY_OPS(KFUSE_DEFINE_UNARY)
KFUSE_BINARY_OPS(KFUSE_DEFINE_BINARY)
// NOLINTEND(bugprone-macro-parentheses, performance-no-automatic-move)

// ---- The ops with signatures of their own ----

constexpr double root_of_half = std::numbers::sqrt2 / 2;
constexpr double bell_height = inv_sqrtpi * root_of_half;

void gelu_gradient(Backward& back, const Tensor& given) {
  const Tensor x = as_computed(given, back.y);
  back.give(given, [&] {
    return widened(back.g) *
           ((erf(x * root_of_half) + 1) * 0.5 + x * bell_height * exp(x * x * -0.5));
  });
}

void gelu_tanh_gradient(Backward& back, const Tensor& given) {
  constexpr double cubic = 0.044715;
  const Tensor x = as_computed(given, back.y);
  const Tensor gate = sigmoid((x * x * cubic + 1) * x * (4 * bell_height));
  back.give(given, [&] {
    const Tensor slope = (x * x * (3 * cubic) + 1) * (4 * bell_height);
    return widened(back.g) * gate * (x * (1 - gate) * slope + 1);
  });
}

const Definition gelu_op("gelu", unary<Op::gelu>, gelu_gradient);
const Definition gelu_tanh_op("gelu_tanh", unary<Op::gelu_tanh>, gelu_tanh_gradient);

Tensor record_clip(Tensor x, std::optional<Operand> min, std::optional<Operand> max) {
  if (min && max)
    return elementwise<3>("clip", Op::clip, {std::move(x), std::move(*min), std::move(*max)});
  if (min) return elementwise<2>("clip", Op::maximum, {std::move(x), std::move(*min)});
  if (max) return elementwise<2>("clip", Op::minimum, {std::move(x), std::move(*max)});
  Handles::node("clip", x);
  return runtime::record_contiguous(std::move(x));
}

/// On a bound that is a number there is none, and one that is a tensor takes half.
void clip_gradient(Backward& back, const Tensor& x, const std::optional<Operand>& min,
                   const std::optional<Operand>& max) {
  const auto is_tensor = [](const auto& bound) { return bound && !Handles::scalar(*bound); };
  if (!is_tensor(min) && !is_tensor(max)) {
    const Tensor g = min ? where(x > *min, back.g, 0) : back.g;
    return back.give(x, [&] { return max ? where(x < *max, g, 0) : g; });
  }
  const Tensor low = as_computed(min.value_or(-HUGE_VAL), back.y);
  const Tensor high = as_computed(max.value_or(HUGE_VAL), back.y);
  const Tensor touches = (x == low) ^ (x == high);
  const Tensor crossed = low > high;
  back.give_summed(x, [&] { return share(back.g, (x < low) | (x > high) | crossed, touches); });
  back.give_summed(min, [&] {
    return share(back.g, logical_not((x < low) | ((x == low) & touches)) | crossed, x == low);
  });
  back.give_summed(max, [&] {
    return share(back.g, logical_not((x > high) | ((x == high) & touches) | crossed),
                 (x == high) & (low <= high));
  });
}

const Definition clip_op("clip", record_clip, clip_gradient);

Tensor record_where(Tensor condition, Operand a, Operand b) {
  return elementwise<3>("where", Op::where, {std::move(condition), std::move(a), std::move(b)});
}

void where_gradient(Backward& back, const Tensor& condition, const Operand& a, const Operand& b) {
  back.give_summed(a, [&] { return where(condition, back.g, 0); });
  back.give_summed(b, [&] { return where(condition, 0, back.g); });
}

const Definition where_op("where", record_where, where_gradient);

Tensor record_astype(Tensor x, DType dtype) {
  const ir::Operation& operand = operation_of("astype", x);
  if (operand.dtype == dtype) return runtime::record_contiguous(std::move(x));
  return runtime::record_op("astype", ir::infer_astype(operand, dtype), {&x, 1});
}

Tensor record_lazy_copy(Tensor x) {
  const ir::Operation& operand = operation_of("copy", x);
  return runtime::record_op("copy", ir::infer_astype(operand, operand.dtype), {&x, 1});
}

template <class... Parameters>
void pass_gradient(Backward& back, const Tensor& x, Parameters... /*others*/) {
  back.give(x, [&] { return back.g; });
}

const Definition astype_op("astype", record_astype, pass_gradient<DType>);
const Definition copy_op("copy", record_lazy_copy, pass_gradient<>);
const Definition stop_gradient_op("stop_gradient", runtime::record_contiguous, nullptr);

}  // namespace

#define KFUSE_UNARY(name, ...) \
  Tensor name(Tensor x) { return name##_op(std::move(x)); }
#define KFUSE_BINARY(name, ...) \
  Tensor name(Operand x1, Operand x2) { return name##_op(std::move(x1), std::move(x2)); }

KFUSE_UNARY_OPS(KFUSE_UNARY)
KFUSE_BINARY_OPS(KFUSE_BINARY)

Tensor gelu(Tensor x, Approximate approximate) {
  return (approximate == Approximate::tanh ? gelu_tanh_op : gelu_op)(std::move(x));
}

Tensor clip(Tensor x, std::optional<Operand> min, std::optional<Operand> max) {
  return clip_op(std::move(x), std::move(min), std::move(max));
}

Tensor where(Tensor condition, Operand a, Operand b) {
  return where_op(std::move(condition), std::move(a), std::move(b));
}

Tensor astype(Tensor x, DType dtype) { return astype_op(std::move(x), dtype); }
Tensor stop_gradient(Tensor x) { return stop_gradient_op(std::move(x)); }
Tensor detail::record_copy(Tensor x) { return copy_op(std::move(x)); }

}  // namespace kfuse
