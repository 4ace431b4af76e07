#include "runtime/ops/define.hpp"

#include <kfuse/detail/op_lists.hpp>

#include <array>
#include <limits>

namespace kfuse {

template <>
inline constexpr std::array<std::string_view, 2> runtime::words_for<ScanDirection> = {"forward",
                                                                                      "backward"};

namespace {

Tensor constant(std::string_view op, const Tensor& beside, const Shape& shape, Scalar value,
                DType dtype) {
  runtime::ContextState& context = runtime::context_beside(op, beside);
  return runtime::record_free(context, op, ir::infer_full(op, shape, value, dtype));
}

Scalar result_for_no_elements(Op op) {
  if (op == Op::mean || op == Op::var) return std::numeric_limits<double>::quiet_NaN();
  return op == Op::prod || op == Op::all ? 1 : 0;
}

/// The first operand is the one that is reduced.
Tensor reduce(Op op, std::span<Tensor> operands, const Axes& axes, KeepDims keep) {
  const std::string_view name = ir::info(op).name;
  const ir::Operation& x = runtime::operation_of(name, operands[0]);
  const ir::Operation operation = ir::infer_reduction(op, x, axes, keep);
  if (ir::element_count(x.shape) > 0) return runtime::record_op(name, operation, operands);
  runtime::count_trivial_op(runtime::context_beside(name, operands[0]));
  return constant(name, operands[0], operation.shape, result_for_no_elements(op), operation.dtype);
}

// ---- Reductions ----

template <Op op>
Tensor record_reduction(Tensor x, const Axes& axes, KeepDims keep) {
  return reduce(op, {&x, 1}, axes, keep);
}

Tensor record_var(Tensor x, const Axes& axes, KeepDims keep, double correction) {
  Tensor subtracted = constant("var", x, {}, correction, DType::float64);
  std::array operands = {std::move(x), std::move(subtracted)};
  return reduce(Op::var, operands, axes, keep);
}

template <Op op>
Tensor position_of(Tensor x, std::optional<std::int64_t> axis, KeepDims keep) {
  if (axis) return reduce(op, {&x, 1}, *axis, keep);
  const ir::Operation& operand = operation_of(ir::info(op).name, x);
  const Shape shape = ir::infer_reduction(op, operand, Axes::all(), keep).shape;
  Tensor flat = reshape(std::move(x), {-1});
  Tensor position = reduce(op, {&flat, 1}, 0, KeepDims::no);
  return shape.empty() ? position : reshape(std::move(position), shape);
}

/// A reduction's result and its gradient, with axes that line up with the operand's.
struct Reduced {
  Reduced(const Backward& back, const Tensor& x, const Axes& given, KeepDims keep)
      : y(back.y), g(back.g) {
    const Shape shape = x.shape();
    const ir::AxisCodes named = ir::normalize_axes("grad", given, shape);
    for (std::int64_t axis = 0; std::cmp_less(axis, shape.size()); ++axis) {
      if (named[static_cast<std::size_t>(axis)] == 0) continue;
      count = axes.empty() ? shape.extent(axis) : count * shape.extent(axis);
      axes.push_back(axis);
      if (keep == KeepDims::yes) continue;
      y = expand_dims(std::move(y), axis);
      g = expand_dims(std::move(g), axis);
    }
  }

  Tensor y;
  Tensor g;
  Dims axes;
  Size count = 1;
};

void sum_gradient(Backward& back, const Tensor& x, const Axes& axes, KeepDims keep) {
  back.give(x, [&] { return broadcast_to(Reduced(back, x, axes, keep).g, x.shape()); });
}

void mean_gradient(Backward& back, const Tensor& x, const Axes& axes, KeepDims keep) {
  const Reduced reduced(back, x, axes, keep);
  back.give(x, [&] { return broadcast_to(reduced.g / reduced.count, x.shape()); });
}

void var_gradient(Backward& back, const Tensor& x, const Axes& axes, KeepDims keep,
                  double correction) {
  const Reduced reduced(back, x, axes, keep);
  const Tensor wide = widened(x);
  const Tensor divisor = relu(x.engine().full({}, reduced.count, wide.dtype()) - correction);
  back.give(x,
            [&] { return widened(reduced.g) * 2 / divisor * (wide - mean(wide, axes, keepdims)); });
}

/// Ties share it.
void extreme_gradient(Backward& back, const Tensor& x, const Axes& axes, KeepDims keep) {
  const Reduced reduced(back, x, axes, keep);
  const Tensor g = widened(reduced.g);
  const Tensor is_it = astype(x == reduced.y, g.dtype());
  back.give(x, [&] { return g / sum(is_it, axes, keepdims) * is_it; });
}

/// Of the elements before each, or after it.
Tensor exclusive_prod(const Tensor& x, std::int64_t axis, ScanDirection direction) {
  const auto along = static_cast<std::size_t>(axis);
  const Tensor ones = x.engine().full(spliced(x.shape(), along, 1, 1), 1, x.dtype());
  const Tensor shifted = direction == ScanDirection::forward
                             ? part_along(concat({ones, x}, axis), along, {.stop = -1})
                             : part_along(concat({x, ones}, axis), along, {1});
  return cumulative_prod(shifted, axis, direction);
}

/// With no division, so that zeros are no special case.
void prod_gradient(Backward& back, const Tensor& x, const Axes& axes, KeepDims keep) {
  const Reduced reduced(back, x, axes, keep);
  back.give(x, [&] {
    Tensor total = widened(reduced.g);
    for (Tensor rest = widened(x); const std::int64_t axis : reduced.axes) {
      total *= exclusive_prod(rest, axis, ScanDirection::forward) *
               exclusive_prod(rest, axis, ScanDirection::backward);
      rest = prod(rest, axis, keepdims);
    }
    return total;
  });
}

const Definition sum_op("sum", record_reduction<Op::sum>, sum_gradient);
const Definition mean_op("mean", record_reduction<Op::mean>, mean_gradient);
const Definition prod_op("prod", record_reduction<Op::prod>, prod_gradient);
const Definition max_op("max", record_reduction<Op::max>, extreme_gradient);
const Definition min_op("min", record_reduction<Op::min>, extreme_gradient);
const Definition any_op("any", record_reduction<Op::any>, nullptr);
const Definition all_op("all", record_reduction<Op::all>, nullptr);
const Definition var_op("var", record_var, var_gradient);
const Definition argmax_op("argmax", position_of<Op::argmax>, nullptr);
const Definition argmin_op("argmin", position_of<Op::argmin>, nullptr);

// ---- Softmaxes and norms ----

template <Op op>
Tensor record_softmax(Tensor x, std::int64_t axis) {
  return reduce(op, {&x, 1}, axis, keepdims);
}

void softmax_gradient(Backward& back, const Tensor& x, std::int64_t axis) {
  const Tensor g = widened(back.g);
  const Tensor y = widened(back.y);
  back.give(x, [&] { return y * (g - sum(g * y, axis, keepdims)); });
}

void log_softmax_gradient(Backward& back, const Tensor& x, std::int64_t axis) {
  const Tensor g = widened(back.g);
  back.give(x, [&] { return g - exp(widened(back.y)) * sum(g, axis, keepdims); });
}

const Definition softmax_op("softmax", record_softmax<Op::softmax>, softmax_gradient);
const Definition log_softmax_op("log_softmax", record_softmax<Op::log_softmax>,
                                log_softmax_gradient);

template <Op op>
Tensor normalize(Tensor x, std::optional<Tensor> weight, std::optional<Tensor> bias, double eps) {
  const std::string_view name = ir::info(op).name;
  const ir::Operation& operand = operation_of(name, x);
  const DType compute = ir::compute_type(ir::infer_reduction(op, operand, -1, keepdims).dtype);
  if (!(eps >= 0))
    ir::fail(ErrorCode::invalid_argument, "{}: eps is {}, and must be 0 or more", name, eps);
  if (weight) ir::check_norm_parameter(op, "weight", operand, operation_of(name, *weight));
  if (bias) ir::check_norm_parameter(op, "bias", operand, operation_of(name, *bias));
  if (bias && !weight) weight = constant(name, x, {}, 1, compute);
  std::array<Tensor, 4> operands;
  operands[1] = constant(name, x, {}, eps, compute);
  operands[0] = std::move(x);
  if (weight) operands[2] = std::move(*weight);
  if (bias) operands[3] = std::move(*bias);
  return reduce(op, std::span(operands).first(bias ? 4 : weight ? 3 : 2), -1, keepdims);
}

template <Op op>
void norm_gradient(Backward& back, const Tensor& x, const std::optional<Tensor>& weight,
                   const std::optional<Tensor>& bias, double eps) {
  const auto centred = [](const Tensor& rows) {
    return op == Op::layer_norm ? rows - mean(rows, -1, keepdims) : rows;
  };
  const Tensor g = widened(back.g);
  const Tensor offsets = centred(widened(x));
  const Tensor scale = rsqrt(mean(offsets * offsets, -1, keepdims) + eps);
  const Tensor plain = offsets * scale;
  back.give(x, [&] {
    const Tensor weighted = weight ? g * *weight : g;
    return scale * (centred(weighted) - plain * mean(weighted * plain, -1, keepdims));
  });
  back.give_summed(weight, [&] { return g * plain; });
  back.give_summed(bias, [&] { return Tensor(g); });
}

const Definition layer_norm_op("layer_norm", normalize<Op::layer_norm>,
                               norm_gradient<Op::layer_norm>);
const Definition rms_norm_op(
    "rms_norm",
    +[](Tensor x, std::optional<Tensor> weight, double eps) {
      return normalize<Op::rms_norm>(std::move(x), std::move(weight), std::nullopt, eps);
    },
    [](Backward& back, const Tensor& x, const std::optional<Tensor>& weight, double eps) {
      norm_gradient<Op::rms_norm>(back, x, weight, std::nullopt, eps);
    });

// ---- Scans ----

template <Op op>
Tensor scan(Tensor x, std::int64_t axis, ScanDirection direction) {
  if (direction == ScanDirection::forward) return reduce(op, {&x, 1}, axis, keepdims);
  const std::string_view name = ir::info(op).name;
  ir::normalize_axis(name, axis, operation_of(name, x).shape);
  x = flip(std::move(x), axis);
  return runtime::record_contiguous(flip(reduce(op, {&x, 1}, axis, keepdims), axis));
}

ScanDirection opposite(ScanDirection direction) {
  return direction == ScanDirection::forward ? ScanDirection::backward : ScanDirection::forward;
}

void running_sum_gradient(Backward& back, const Tensor& x, std::int64_t axis,
                          ScanDirection direction) {
  back.give(x, [&] { return cumulative_sum(back.g, axis, opposite(direction)); });
}

/// An element's factor is divided out again, or for a zero left out. Only a row's first zero has a
/// gradient, but the second is needed for second derivatives.
void running_prod_gradient(Backward& back, const Tensor& given, std::int64_t axis,
                           ScanDirection direction) {
  const auto from_here_on = [&](const Tensor& products) {
    return cumulative_sum(widened(back.g) * products, axis, opposite(direction));
  };
  back.give(given, [&] {
    const Tensor x = widened(given);
    const Tensor zeros = where(x == 0, cumulative_sum(x == 0, axis, direction), 0);
    Tensor total = from_here_on(widened(back.y)) / where(x == 0, 1, x);
    for (const int nth : {1, 2}) {
      total =
          where(zeros == nth,
                from_here_on(cumulative_prod(where(zeros == nth, 1, x), axis, direction)), total);
    }
    return total;
  });
}

const Definition cumulative_sum_op("cumulative_sum", scan<Op::cumulative_sum>,
                                   running_sum_gradient);
const Definition cumulative_prod_op("cumulative_prod", scan<Op::cumulative_prod>,
                                    running_prod_gradient);

}  // namespace

#define KFUSE_REDUCTION(name, ...)                         \
  Tensor name(Tensor x, const Axes& axes, KeepDims keep) { \
    return name##_op(std::move(x), axes, keep);            \
  }
KFUSE_REDUCTION_OPS(KFUSE_REDUCTION)

Tensor var(Tensor x, const Axes& axes, KeepDims keep, double correction) {
  return var_op(std::move(x), axes, keep, correction);
}

Tensor argmax(Tensor x, std::optional<std::int64_t> axis, KeepDims keep) {
  return argmax_op(std::move(x), axis, keep);
}

Tensor argmin(Tensor x, std::optional<std::int64_t> axis, KeepDims keep) {
  return argmin_op(std::move(x), axis, keep);
}

Tensor cumulative_sum(Tensor x, std::int64_t axis, ScanDirection direction) {
  return cumulative_sum_op(std::move(x), axis, direction);
}

Tensor cumulative_prod(Tensor x, std::int64_t axis, ScanDirection direction) {
  return cumulative_prod_op(std::move(x), axis, direction);
}

Tensor softmax(Tensor x, std::int64_t axis) { return softmax_op(std::move(x), axis); }
Tensor log_softmax(Tensor x, std::int64_t axis) { return log_softmax_op(std::move(x), axis); }

Tensor layer_norm(Tensor x, std::optional<Tensor> weight, std::optional<Tensor> bias, double eps) {
  return layer_norm_op(std::move(x), std::move(weight), std::move(bias), eps);
}

Tensor rms_norm(Tensor x, std::optional<Tensor> weight, double eps) {
  return rms_norm_op(std::move(x), std::move(weight), eps);
}

}  // namespace kfuse
