#include "ir/infer.hpp"

#include "ir/fail.hpp"
#include "ir/types.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace kfuse::ir {
namespace {

// Leaves room to scale any element offset to bytes, and to add two of them, without overflow.
constexpr std::int64_t max_elements = std::int64_t{1} << 58;

/// The dtype in which `op` computes when its operands promote to `common`.
DType operand_dtype(std::string_view name, Op op, DType common) {
  const auto refuse = [&](std::string_view wanted) {
    fail(ErrorCode::invalid_dtype, "{}: takes {}, not {}. Convert it with astype.", name, wanted,
         name_of(common));
  };
  if (is_complex(common) && !takes_complex(op)) refuse("real numbers");
  if (op == Op::nextafter && is_half(common)) refuse("float32 or float64");
  if (op == Op::make_complex && is_half(common)) return DType::float32;
  switch (info(op).rule) {
    case TypeRule::numeric:
      if (common == DType::bool_) refuse("integers or floats");
      return common;
    case TypeRule::bits:
      if (is_inexact(common)) refuse("bools or integers");
      return common;
    case TypeRule::integer:
      if (!is_integer(common)) refuse("integers");
      return common;
    case TypeRule::float_only:
      if (!is_inexact(common)) refuse("floats");
      return common;
    case TypeRule::to_float: return is_inexact(common) ? common : DType::float32;
    case TypeRule::widen:
      return is_inexact(common) || common == DType::uint64 ? common : DType::int64;
    case TypeRule::logical: return DType::bool_;
    default: return common;
  }
}

Operation typed(std::string_view name, Op op, DType common) {
  Operation result;
  result.op = op;
  result.operand_dtype = operand_dtype(name, op, common);
  result.dtype = result.operand_dtype;
  if (info(op).rule == TypeRule::compare) result.dtype = DType::bool_;
  if (info(op).rule == TypeRule::position) result.dtype = DType::int64;
  if (op == Op::abs || op == Op::real || op == Op::imag) result.dtype = part_type(result.dtype);
  if (op == Op::make_complex) result.dtype = complex_type(result.dtype);
  return result;
}

bool fits(DType dtype, Scalar value) {
  if (is_complex(value.dtype())) return is_complex(dtype);
  if (!is_integer(dtype)) return true;
  if (value.dtype() == DType::uint64) return dtype == DType::uint64;
  const double end = std::ldexp(1.0, traits(dtype).digits);
  const double whole = std::trunc(value.real());
  if (whole < (traits(dtype).is_signed ? -end : 0)) return false;
  // The largest int64 is 2^63 as a double.
  if (is_float(value.dtype())) return whole < end || (whole == end && dtype == DType::int64);
  return wrap_to(dtype, value.integer()) == value.integer();
}

std::string text_of(Scalar value) {
  if (is_complex(value.dtype())) return fmt::format("({}{:+}i)", value.real(), value.imag());
  if (value.dtype() == DType::uint64)
    return fmt::format("{}", static_cast<std::uint64_t>(value.integer()));
  return is_float(value.dtype()) ? fmt::format("{}", value.real())
                                 : fmt::format("{}", value.integer());
}

void check_indices(std::string_view op, const Operation& indices) {
  if (!is_integer(indices.dtype)) {
    fail(ErrorCode::invalid_dtype, "{}: indices must be integers, not {}", op,
         name_of(indices.dtype));
  }
}

void check_indexable(std::string_view op, const Operation& x, const Shape& picked,
                     std::size_t axis) {
  if (x.shape[axis] == 0 && element_count(picked) != 0) {
    fail(ErrorCode::invalid_shape, "{}: axis {} of shape {} is empty, so no index is valid", op,
         axis, x.shape);
  }
}

Operation taken(Op op, const Operation& x, const Shape& shape, std::size_t axis) {
  Operation result = leaf(info(op).name, op, shape, x.dtype);
  check_indexable(info(op).name, x, shape, axis);
  result.axes[0] = static_cast<std::uint8_t>(axis);
  return result;
}

}  // namespace

void check_shape(std::string_view op, const Shape& shape, DType dtype) {
  if (size_of(dtype) == 0) {
    fail(ErrorCode::invalid_dtype, "{}: {} is not a DType", op, static_cast<int>(dtype));
  }
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail(ErrorCode::invalid_shape, "{}: shape {} has a negative extent", op, shape);
    if (__builtin_mul_overflow(count, std::max<std::int64_t>(extent, 1), &count) ||
        count > max_elements) {
      fail(ErrorCode::invalid_shape, "{}: shape {} overflows the limit of 2^58 elements", op,
           shape);
    }
  }
}

std::size_t normalize_axis(std::string_view op, std::int64_t axis, const Shape& shape) {
  const auto rank = static_cast<std::int64_t>(shape.size());
  if (axis < -rank || axis >= rank) {
    fail(ErrorCode::invalid_axis, "{}: axis {} is out of range for shape {}, which has {} axes", op,
         axis, shape, rank);
  }
  return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

AxisCodes normalize_axes(std::string_view op, const Axes& axes, const Shape& shape) {
  AxisCodes named{};
  if (axes.is_all()) std::fill_n(named.begin(), shape.size(), 1);
  for (const std::int64_t axis : axes.list()) {
    if (std::exchange(named[normalize_axis(op, axis, shape)], 1) != 0) {
      fail(ErrorCode::invalid_axis, "{}: axes {} name axis {} of shape {} twice", op, axes.list(),
           axis, shape);
    }
  }
  return named;
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  const Shape& longer = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  Shape result = longer;
  for (std::size_t back = 1; back <= shorter.size(); ++back) {
    std::int64_t& extent = result[result.size() - back];
    const std::int64_t other = shorter[shorter.size() - back];
    if (extent == 1) extent = other;
    if (other == 1 || other == extent) continue;
    const bool one_per_row = shorter.size() == 1 && longer.size() == 2 && longer[0] == other;
    fail(ErrorCode::invalid_shape,
         "{}: shapes {} and {} do not broadcast (axis -{}: {} against {}).{}", op, a, b, back,
         a[a.size() - back], b[b.size() - back],
         one_per_row ? fmt::format(" To use one value per row, reshape to [{}, 1].", other) : "");
  }
  return result;
}

Operation leaf(std::string_view name, Op op, const Shape& shape, DType dtype) {
  check_shape(name, shape, dtype);
  Operation result;
  result.op = op;
  result.dtype = dtype;
  result.operand_dtype = dtype;
  result.shape = shape;
  return result;
}

Operation infer_full(std::string_view op, const Shape& shape, Scalar value, DType dtype) {
  Operation result = leaf(op, Op::full, shape, dtype);
  if (!fits(dtype, value)) {
    fail(ErrorCode::invalid_argument, "{}: the scalar {} does not fit {}", op, text_of(value),
         name_of(dtype));
  }
  if (is_inexact(dtype)) {
    result.bits = float_to_bits(part_type(dtype), value.real());
    result.imaginary_bits = float_to_bits(part_type(dtype), value.imag());
  } else if (is_float(value.dtype())) {
    result.bits = saturate_to(dtype, value.real());
  } else {
    result.bits = wrap_to(dtype, value.integer());
  }
  return result;
}

Operation infer_arange(Scalar start, Scalar stop, Scalar step, std::optional<DType> dtype) {
  for (const Scalar given : {start, stop, step})
    if (!is_float(given.dtype())) infer_full("arange", {}, given, DType::int64);
  const bool real = is_float(start.dtype()) || is_float(stop.dtype()) || is_float(step.dtype());
  const double estimate = std::ceil((stop.real() - start.real()) / step.real());
  if (step.real() == 0 || !std::isfinite(step.real()) || !std::isfinite(estimate) ||
      estimate > static_cast<double>(max_elements)) {
    fail(ErrorCode::invalid_argument,
         "arange: from {} to {} in steps of {} does not end within 2^58 elements", text_of(start),
         text_of(stop), text_of(step));
  }
  auto count = static_cast<std::int64_t>(std::max(estimate, 0.0));
  if (!real) {
    // Doubles are not exact here, and the distance may not fit a signed integer.
    const bool up = step.integer() > 0;
    const std::int64_t low = up ? start.integer() : stop.integer();
    const std::int64_t high = up ? stop.integer() : start.integer();
    const auto distance = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
    const auto stride = static_cast<std::uint64_t>(step.integer());
    count =
        low < high ? static_cast<std::int64_t>((distance - 1) / (up ? stride : -stride) + 1) : 0;
  }
  const DType chosen = dtype.value_or(real ? DType::float32 : DType::int64);
  Operation result =
      leaf("arange", Op::arange, {count}, operand_dtype("arange", Op::arange, chosen));
  result.operand_dtype = real ? DType::float64 : DType::int64;
  if (!real && count > 0) {
    const auto steps =
        static_cast<std::uint64_t>(count - 1) * static_cast<std::uint64_t>(step.integer());
    const auto last =
        static_cast<std::int64_t>(static_cast<std::uint64_t>(start.integer()) + steps);
    for (const std::int64_t end : {start.integer(), last}) infer_full("arange", {}, end, chosen);
  }
  return result;
}

Operation infer_elementwise(std::string_view name, Op op, std::span<const TypedOperand> arguments) {
  Promotion promotion;
  Shape shape;
  for (const TypedOperand& argument : arguments) {
    if (argument.tensor == nullptr || argument.tensor->shape == shape) continue;
    const Shape& other = argument.tensor->shape;
    shape = shape.empty() ? other : broadcast_shapes(name, shape, other);
  }
  if (op == Op::where) {
    if (arguments[0].tensor->dtype != DType::bool_) {
      fail(ErrorCode::invalid_dtype, "where: the condition is {}, not bool. Compare it with 0.",
           name_of(arguments[0].tensor->dtype));
    }
  }
  AxisCodes roles{};
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    // A scalar is made in the dtype that it needs.
    if (arguments[i].tensor == nullptr || (op == Op::where && i == 0)) roles[i] = unconverted;
  }
  if (op == Op::where) arguments = arguments.subspan(1);
  for (const TypedOperand& argument : arguments) {
    if (argument.tensor != nullptr) {
      promotion.add_tensor(argument.tensor->dtype, argument.tensor->shape.size());
    } else {
      promotion.add_scalar(argument.scalar.dtype());
    }
  }
  DType common = promotion.result();
  // A comparison has a right answer even when the other side does not fit the tensor's dtype.
  if (info(op).rule == TypeRule::compare && is_integer(common)) {
    for (const TypedOperand& argument : arguments) {
      if (argument.tensor != nullptr) {
        common = promote(common, argument.tensor->dtype);
      } else if (!fits(common, argument.scalar)) {
        common = common == DType::uint64 ? DType::float64 : DType::int64;
      }
    }
  }
  if (common == DType::bool_ && op == Op::add) op = Op::logical_or;
  Operation result = typed(name, op, common);
  check_shape(name, shape, result.dtype);
  result.shape = shape;
  result.axes = roles;
  return result;
}

Operation scalar_operand(std::string_view name, const Operation& user, Scalar value) {
  const Op op = user.op;
  DType dtype = user.operand_dtype;
  const bool ring = op == Op::add || op == Op::subtract || op == Op::multiply;
  // As in PyTorch, arithmetic keeps a scalar in float32: half(x) * 1e5 need not overflow.
  if (ring || op == Op::divide || op == Op::pow) dtype = compute_type(dtype);
  if (is_integer(dtype) && (ring || info(op).rule == TypeRule::bits) &&
      value.dtype() != DType::uint64) {
    const std::int64_t bits = wrap_to(dtype, value.integer());
    value = traits(dtype).is_signed ? Scalar(bits) : Scalar(static_cast<std::uint64_t>(bits));
  }
  return infer_full(name, {}, value, dtype);
}

Operation infer_astype(const Operation& x, DType dtype) {
  return leaf("astype", Op::astype, x.shape, dtype);
}

Operation infer_reduction(Op op, const Operation& x, const Axes& axes, KeepDims keep) {
  const std::string_view name = info(op).name;
  Operation result = typed(name, op, x.dtype);
  result.axes = normalize_axes(name, axes, x.shape);
  const bool needs_an_element =
      op == Op::max || op == Op::min || info(op).rule == TypeRule::position;
  for (std::size_t axis = 0; axis < x.shape.size(); ++axis) {
    if (result.axes[axis] == 0 || kind_of(op) == OpKind::normalizer) {
      result.shape.push_back(x.shape[axis]);
      continue;
    }
    if (x.shape[axis] == 0 && needs_an_element) {
      fail(ErrorCode::invalid_shape, "{}: axis {} of shape {} is empty, so it has no such value",
           name, axis, x.shape);
    }
    if (keep == KeepDims::yes) result.shape.push_back(1);
  }
  return result;
}

void check_norm_parameter(Op op, std::string_view name, const Operation& x,
                          const Operation& given) {
  if (given.shape != Shape{x.shape.back()}) {
    fail(ErrorCode::invalid_shape, "{}: the {} has shape {}, but x of shape {} needs [{}]",
         info(op).name, name, given.shape, x.shape, x.shape.back());
  }
  if (!is_float(given.dtype)) {
    fail(ErrorCode::invalid_dtype, "{}: the {} is {}, not a float. Convert it with astype.",
         info(op).name, name, name_of(given.dtype));
  }
}

Operation infer_product(std::string_view name, Op op, const Operation& a, const Operation& b) {
  return typed(name, op, promote(a.dtype, b.dtype));
}

Operation infer_matmul(const Operation& a, const Operation& b) {
  const auto batch_of = [](const Shape& shape) {
    return Shape(std::span(shape.begin(), shape.size() - 2));
  };
  Operation result = infer_product("matmul", Op::matmul, a, b);
  result.shape = broadcast_shapes("matmul's batches", batch_of(a.shape), batch_of(b.shape));
  result.shape.push_back(a.shape[a.shape.size() - 2]);
  result.shape.push_back(b.shape.back());
  check_shape("matmul", result.shape, result.dtype);
  if (a.shape.back() > 0 &&
      element_count(result.shape) > (std::int64_t{1} << 58) / a.shape.back()) {
    fail(ErrorCode::invalid_shape, "matmul: shapes {} and {} need more than 2^58 products", a.shape,
         b.shape);
  }
  result.axes[a.shape.size() - 1] = 1;
  return result;
}

Operation infer_concat(std::span<const Operation* const> parts, std::int64_t axis) {
  if (parts.empty()) fail(ErrorCode::invalid_argument, "concat: the list of tensors is empty");
  const Shape& first = parts.front()->shape;
  const std::size_t along = normalize_axis("concat", axis, first);
  Shape shape = first;
  shape[along] = 0;
  DType dtype = parts.front()->dtype;
  for (const Operation* part : parts) {
    Shape expected = first;
    expected[along] = part->shape[along];
    if (part->shape != expected) {
      fail(ErrorCode::invalid_shape, "concat: shapes {} and {} differ on an axis other than {}",
           first, part->shape, axis);
    }
    shape[along] += part->shape[along];
    dtype = promote(dtype, part->dtype);
    check_shape("concat", shape, dtype);
  }
  Operation result = leaf("concat", Op::concat, shape, dtype);
  result.axes[0] = static_cast<std::uint8_t>(along);
  return result;
}

Operation infer_take(const Operation& x, const Operation& indices, std::int64_t axis) {
  check_indices("take", indices);
  const std::size_t along = normalize_axis("take", axis, x.shape);
  if (x.shape.size() - 1 + indices.shape.size() > max_rank) {
    fail(ErrorCode::invalid_shape, "take: indices of shape {} into shape {} give more than {} axes",
         indices.shape, x.shape, max_rank);
  }
  Shape shape(std::span(x.shape.begin(), along));
  for (const std::int64_t extent : indices.shape) shape.push_back(extent);
  for (std::size_t i = along + 1; i < x.shape.size(); ++i) shape.push_back(x.shape[i]);
  return taken(Op::take, x, shape, along);
}

Operation infer_take_along_axis(const Operation& x, const Operation& indices, std::int64_t axis) {
  constexpr std::string_view name = "take_along_axis";
  check_indices(name, indices);
  const std::size_t along = normalize_axis(name, axis, x.shape);
  if (indices.shape.size() != x.shape.size()) {
    fail(ErrorCode::invalid_shape, "{}: indices of shape {} need as many axes as x of shape {}",
         name, indices.shape, x.shape);
  }
  Shape shape = indices.shape;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (i == along || x.shape[i] == 1 || x.shape[i] == shape[i]) continue;
    if (shape[i] != 1) {
      fail(ErrorCode::invalid_shape,
           "{}: shapes {} and {} do not broadcast (axis {}: {} against {})", name, x.shape,
           indices.shape, i, x.shape[i], shape[i]);
    }
    shape[i] = x.shape[i];
  }
  return taken(Op::take_along_axis, x, shape, along);
}

Operation infer_scatter(std::string_view name, Op op, const Operation& x, const Operation& indices,
                        const Shape& changed, std::size_t axis) {
  check_indices(name, indices);
  check_indexable(name, x, changed, axis);
  Operation result = typed(name, op, x.dtype);
  result.shape = x.shape;
  result.axes[0] = static_cast<std::uint8_t>(axis);
  return result;
}

Operation infer_argsort(std::string_view name, const Operation& x, std::int64_t axis,
                        bool descending, std::optional<std::int64_t> count) {
  const std::size_t along = normalize_axis(name, axis, x.shape);
  const std::int64_t length = x.shape[along];
  if (length > longest_sorted_row) {
    fail(ErrorCode::invalid_shape, "{}: axis {} of shape {} is longer than the limit of {}", name,
         axis, x.shape, longest_sorted_row);
  }
  if (count && (*count < 0 || *count > length)) {
    fail(ErrorCode::invalid_argument,
         "{}: k is {}, and must be from 0 to {} for axis {} of shape {}", name, *count, length,
         axis, x.shape);
  }
  Operation result = typed(name, Op::argsort, x.dtype);
  result.shape = x.shape;
  result.shape[along] = count.value_or(length);
  check_shape(name, result.shape, result.dtype);
  result.axes[0] = static_cast<std::uint8_t>(along);
  result.axes[1] = descending ? 1 : 0;
  return result;
}

}  // namespace kfuse::ir
