#include "ir/views.hpp"

#include "ir/fail.hpp"
#include "ir/infer.hpp"

#include <algorithm>

namespace kfuse::ir {
namespace {

Operation view_of(Op op, const Operation& x, const Shape& shape) {
  Operation view;
  view.op = op;
  view.dtype = x.dtype;
  view.operand_dtype = x.dtype;
  view.shape = shape;
  return view;
}

/// For each axis of `fine`, the axis of `coarse` that it is a factor of. Null if `coarse` cannot be
/// had by multiplying neighbours in `fine`.
std::optional<AxisCodes> factor_map(const Shape& fine, const Shape& coarse) {
  AxisCodes owner{};
  std::size_t next = 0;
  std::int64_t left = 1;
  for (std::size_t axis = 0; axis < fine.size(); ++axis) {
    owner[axis] = no_axis;
    if (fine[axis] == 1) continue;
    while (left == 1) left = coarse[next++];
    if (left % fine[axis] != 0) return std::nullopt;
    left /= fine[axis];
    owner[axis] = static_cast<std::uint8_t>(next - 1);
  }
  return owner;
}

/// A split or a merge from `x` to `shape`, if one is enough.
std::optional<Operation> regroup(const Operation& x, const Shape& shape) {
  Operation view = view_of(Op::split, x, shape);
  std::optional<AxisCodes> codes = factor_map(shape, x.shape);
  if (!codes) {
    view.op = Op::merge;
    codes = factor_map(x.shape, shape);
  }
  if (!codes) return std::nullopt;
  view.axes = *codes;
  return view;
}

/// A shape that both `a` and `b` are one split or merge away from. It is their common refinement if
/// there is one, since kernels can index through that; else it has the boundaries they share.
Shape meeting_shape(const Shape& a, const Shape& b) {
  std::array<std::int64_t, 2 * max_rank> boundaries{};
  std::size_t count = 0;
  for (const Shape* shape : {&a, &b}) {
    std::int64_t product = 1;
    for (const std::int64_t extent : *shape) {
      if (extent != 1) boundaries[count++] = product *= extent;
    }
  }
  std::fill(boundaries.begin() + static_cast<std::ptrdiff_t>(count), boundaries.end(), INT64_MAX);
  std::ranges::sort(boundaries);
  Shape refined;
  Shape shared;
  bool refines = true;
  std::int64_t previous = 1;
  for (std::size_t i = 0; i < count; previous = boundaries[i++]) {
    if (boundaries[i] == previous) {
      shared.push_back(previous / element_count(shared));
    } else if (boundaries[i] % previous == 0 && refined.size() < max_rank) {
      refined.push_back(boundaries[i] / previous);
    } else {
      refines = false;
    }
  }
  return refines ? refined : shared;
}

Shape resolve_wildcard(const Operation& x, const Shape& asked) {
  Shape shape = asked;
  const auto* wildcard = std::ranges::find(asked, -1);
  const auto axis = static_cast<std::size_t>(wildcard - asked.begin());
  if (wildcard != asked.end()) shape[axis] = 1;
  if (std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 0; })) {
    fail(ErrorCode::invalid_shape,
         "reshape: in shape {}, one extent may be -1 and no other negative", asked);
  }
  check_shape("reshape", shape, x.dtype);
  const std::int64_t count = element_count(x.shape);
  const std::int64_t known = element_count(shape);
  if (wildcard != asked.end() && known != 0) shape[axis] = count / known;
  if (element_count(shape) != count || (wildcard != asked.end() && known == 0)) {
    fail(ErrorCode::invalid_shape, "reshape: the {} elements of shape {} do not make shape {}",
         count, x.shape, asked);
  }
  return shape;
}

}  // namespace

Reshape infer_reshape(const Operation& x, const Shape& shape) {
  const Shape target = resolve_wildcard(x, shape);
  if (element_count(target) == 0) return {std::nullopt, view_of(Op::split, x, target)};
  if (const std::optional<Operation> direct = regroup(x, target)) return {std::nullopt, *direct};
  const std::optional<Operation> first = regroup(x, meeting_shape(x.shape, target));
  const std::optional<Operation> last = first ? regroup(*first, target) : std::nullopt;
  if (!last) internal_error("a reshape has no meeting shape");
  return {first, *last};
}

Operation infer_permute(const Operation& x, const Dims& axes) {
  if (axes.size() != x.shape.size()) {
    fail(ErrorCode::invalid_axis, "permute_dims: axes {} must name each of the {} axes of shape {}",
         axes, x.shape.size(), x.shape);
  }
  normalize_axes("permute_dims", axes, x.shape);
  Operation view = view_of(Op::permute, x, x.shape);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::size_t from = normalize_axis("permute_dims", axes[i], x.shape);
    view.shape[i] = x.shape[from];
    view.axes[i] = x.shape[from] == 1 ? no_axis : static_cast<std::uint8_t>(from);
  }
  return view;
}

Operation infer_broadcast(std::string_view op, const Operation& x, const Shape& shape) {
  check_shape(op, shape, x.dtype);
  Operation view = view_of(Op::broadcast, x, shape);
  std::fill_n(view.axes.begin(), shape.size(), no_axis);
  for (std::size_t back = 1; back <= x.shape.size(); ++back) {
    const std::size_t from = x.shape.size() - back;
    if (back > shape.size() ||
        (x.shape[from] != 1 && x.shape[from] != shape[shape.size() - back])) {
      fail(ErrorCode::invalid_shape, "{}: shape {} does not broadcast to {} (axis -{})", op,
           x.shape, shape, back);
    }
    if (x.shape[from] != 1) view.axes[shape.size() - back] = static_cast<std::uint8_t>(from);
  }
  return view;
}

Operation infer_expand_dims(const Operation& x, std::int64_t axis) {
  const auto rank = static_cast<std::int64_t>(x.shape.size());
  if (x.shape.size() == max_rank) {
    fail(ErrorCode::invalid_shape, "expand_dims: shape {} already has the most axes allowed",
         x.shape);
  }
  if (axis < -rank - 1 || axis > rank) {
    fail(ErrorCode::invalid_axis, "expand_dims: axis {} is outside [{}, {}] for shape {}", axis,
         -rank - 1, rank, x.shape);
  }
  const std::int64_t at = axis < 0 ? axis + rank + 1 : axis;
  Shape shape;
  for (std::int64_t i = 0; i <= rank; ++i) {
    shape.push_back(i == at ? 1 : x.shape[static_cast<std::size_t>(i < at ? i : i - 1)]);
  }
  return infer_reshape(x, shape).last;
}

Operation infer_squeeze(const Operation& x, const Axes& axes) {
  const AxisCodes named = normalize_axes("squeeze", axes, x.shape);
  Shape shape;
  for (std::size_t axis = 0; axis < x.shape.size(); ++axis) {
    if (named[axis] != 0 && x.shape[axis] == 1) continue;
    if (named[axis] != 0 && !axes.is_all()) {
      fail(ErrorCode::invalid_shape, "squeeze: axis {} of shape {} has extent {}, not 1", axis,
           x.shape, x.shape[axis]);
    }
    shape.push_back(x.shape[axis]);
  }
  return infer_reshape(x, shape).last;
}

Operation infer_flip(const Operation& x, const Axes& axes) {
  const AxisCodes named = normalize_axes("flip", axes, x.shape);
  std::array<Slice, max_rank> slices{};
  for (std::size_t axis = 0; axis < max_rank; ++axis) slices[axis].step = named[axis] != 0 ? -1 : 1;
  return infer_slice("flip", x, std::span(slices).first(x.shape.size()));
}

Operation infer_slice(std::string_view op, const Operation& x, std::span<const Slice> slices) {
  if (slices.size() > x.shape.size()) {
    fail(ErrorCode::invalid_axis, "{}: {} slices were given for shape {}", op, slices.size(),
         x.shape);
  }
  Operation view = view_of(Op::slice, x, x.shape);
  for (std::size_t axis = 0; axis < x.shape.size(); ++axis) {
    const Slice slice = axis < slices.size() ? slices[axis] : Slice{};
    if (slice.step.example() == 0) {
      fail(ErrorCode::invalid_argument, "{}: the step on axis {} of shape {} is 0", op, axis,
           x.shape);
    }
    const std::int64_t extent = x.shape[axis];
    const std::int64_t step = std::clamp(slice.step.example(), -extent - 1, extent + 1);
    const std::int64_t low = step > 0 ? 0 : -1;
    const auto place = [&](std::optional<Size> bound, bool at_low) {
      if (!bound) return at_low ? low : low + extent;
      const std::int64_t index = bound->example();
      return std::clamp(index < 0 ? index + extent : index, low, low + extent);
    };
    const std::int64_t start = place(slice.start, step > 0);
    const std::int64_t distance = (place(slice.stop, step < 0) - start) * (step > 0 ? 1 : -1);
    const std::int64_t count = distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0;
    view.shape[axis] = count;
    view.starts.push_back(count > 0 ? start : 0);
    view.steps.push_back(count > 1 ? step : 1);
    if (view.steps[axis] != 1) {
      view.axes[axis] = any_step;
    } else if (count != extent) {
      view.axes[axis] = unit_step;
    }
  }
  return view;
}

Operation infer_window(const Operation& x, std::size_t axis, std::int64_t size) {
  Operation view = view_of(Op::window, x, x.shape);
  view.shape[axis] -= size - 1;
  view.shape.push_back(size);
  view.axes[0] = static_cast<std::uint8_t>(axis);
  check_shape(info(Op::window).name, view.shape, x.dtype);
  return view;
}

Operation infer_contiguous(const Operation& x) { return view_of(Op::contiguous, x, x.shape); }

}  // namespace kfuse::ir
