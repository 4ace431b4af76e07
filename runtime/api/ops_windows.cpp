// The ops that show an element in more places than one. All but the window are made of other views
// and of the ops that become index arithmetic.

#include "ir/infer.hpp"
#include "ir/views.hpp"
#include "runtime/lazy/record.hpp"
#include "runtime/program/capture.hpp"

namespace kfuse {
namespace {

using runtime::capture;
using runtime::capturing;
using runtime::operation_of;

Tensor part_along(Tensor x, std::size_t axis, const Slice& part) {
  std::vector<Slice> slices(axis + 1);
  slices.back() = part;
  return slice(std::move(x), slices);
}

void check_room(std::string_view op, const Shape& shape) {
  if (shape.size() < max_rank) return;
  ir::fail(ErrorCode::invalid_shape, "{}: it needs one more axis than shape {}, and {} is the most",
           op, shape, max_rank);
}

/// Repeats the whole axis if the new one goes before it, and each element if it goes after.
Tensor repeat_along(std::string_view op, Tensor x, std::size_t axis, std::int64_t count,
                    std::size_t new_axis) {
  if (count < 0) ir::fail(ErrorCode::invalid_argument, "{}: the count {} is negative", op, count);
  if (count == 1) return x;
  Shape shape = x.shape();
  check_room(op, shape);
  x = expand_dims(std::move(x), static_cast<std::int64_t>(new_axis));
  Shape spread = x.shape();
  spread[new_axis] = count;
  ir::check_shape(op, spread, x.dtype());
  shape[axis] *= count;
  return reshape(broadcast_to(std::move(x), spread), shape);
}

Tensor pad_with_number(Tensor x, const Dims& before, const Dims& after, Scalar value) {
  Shape shape = x.shape();
  std::vector<Slice> inside;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    inside.push_back({before[axis], before[axis] + shape[axis]});
    shape[axis] += before[axis] + after[axis];
  }
  Tensor frame = runtime::record_free(runtime::context_beside("pad", x), "pad",
                                      ir::infer_full("pad", shape, value, x.dtype()));
  return slice_update(std::move(frame), inside, std::move(x));
}

/// The `width` elements that go after the axis's last.
Tensor margin_after(const Tensor& x, std::size_t axis, std::int64_t width, PadMode mode) {
  if (mode == PadMode::wrap) return part_along(x, axis, {0, width});
  const Tensor backwards = flip(x, static_cast<std::int64_t>(axis));
  if (mode == PadMode::reflect) return part_along(backwards, axis, {1, width + 1});
  if (mode == PadMode::symmetric) return part_along(backwards, axis, {0, width});
  Shape shape = x.shape();
  shape[axis] = width;
  return broadcast_to(part_along(backwards, axis, {0, 1}), shape);
}

Tensor pad_from_itself(const Tensor& x, std::size_t axis, std::int64_t before, std::int64_t after,
                       PadMode mode) {
  const std::int64_t extent = x.shape()[axis];
  const std::int64_t width = std::max(before, after);
  const std::int64_t needed =
      mode == PadMode::edge ? 1 : width + (mode == PadMode::reflect ? 1 : 0);
  if (extent < needed) {
    ir::fail(ErrorCode::invalid_shape,
             "pad: a width of {} needs {} elements to copy, and axis {} of shape {} has {}", width,
             needed, axis, x.shape(), extent);
  }
  const auto along = static_cast<std::int64_t>(axis);
  return concat({flip(margin_after(flip(x, along), axis, before, mode), along), x,
                 margin_after(x, axis, after, mode)},
                along);
}

}  // namespace

Tensor sliding_window(Tensor x, std::int64_t size, std::int64_t axis, std::int64_t step) {
  if (capturing()) return capture(sliding_window, x, size, axis, step);
  constexpr std::string_view name = "sliding_window";
  const Shape shape = operation_of(name, x).shape;
  const std::size_t along = ir::normalize_axis(name, axis, shape);
  check_room(name, shape);
  if (size < 1 || size > shape[along] || step < 1) {
    ir::fail(ErrorCode::invalid_argument,
             "{}: the size is {} and the step is {}. Each must be at least 1, and the size at most "
             "{}, the extent of axis {} of shape {}.",
             name, size, step, shape[along], axis, shape);
  }
  if (step != size) {
    const ir::Operation view = ir::infer_window(operation_of(name, x), along, size);
    return part_along(runtime::record_view(name, view, std::move(x)), along, {.step = step});
  }
  // Windows that lie end to end are a reshape, through which anything fuses at no cost.
  Shape split;
  Dims order;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    order.push_back(std::ssize(split));
    split.push_back(i == along ? shape[i] / size : shape[i]);
    if (i == along) split.push_back(size);
  }
  order.push_back(static_cast<std::int64_t>(along) + 1);
  return permute_dims(reshape(part_along(std::move(x), along, {0, split[along] * size}), split),
                      order);
}

Tensor pad(Tensor x, const Dims& before, const Dims& after, PadMode mode, Scalar value) {
  if (capturing()) return capture(pad, x, before, after, mode, value);
  const ir::Operation& operand = operation_of("pad", x);
  const std::size_t rank = operand.shape.size();
  for (const Dims& widths : {before, after}) {
    if (widths.size() != rank || std::ranges::any_of(widths, [](auto n) { return n < 0; })) {
      ir::fail(ErrorCode::invalid_argument,
               "pad: the widths {} must have one of 0 or more for each axis of shape {}", widths,
               operand.shape);
    }
    for (const std::int64_t width : widths) ir::check_shape("pad", {width}, operand.dtype);
  }
  if (mode == PadMode::constant) return pad_with_number(std::move(x), before, after, value);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (before[axis] + after[axis] > 0)
      x = pad_from_itself(x, axis, before[axis], after[axis], mode);
  }
  return runtime::record_contiguous(std::move(x));
}

Tensor roll(Tensor x, std::int64_t shift, std::int64_t axis) {
  if (capturing()) return capture(roll, x, shift, axis);
  const std::size_t along = ir::normalize_axis("roll", axis, operation_of("roll", x).shape);
  const std::int64_t extent = std::max<std::int64_t>(x.shape()[along], 1);
  const std::int64_t cut = (extent - shift % extent) % extent;
  if (cut == 0) return runtime::record_contiguous(std::move(x));
  return concat({part_along(x, along, {cut}), part_along(x, along, {0, cut})}, axis);
}

Tensor repeat(Tensor x, std::int64_t count, std::int64_t axis) {
  if (capturing()) return capture(repeat, x, count, axis);
  const std::size_t along = ir::normalize_axis("repeat", axis, operation_of("repeat", x).shape);
  return runtime::record_contiguous(repeat_along("repeat", std::move(x), along, count, along + 1));
}

Tensor tile(Tensor x, const Dims& counts) {
  if (capturing()) return capture(tile, x, counts);
  while (operation_of("tile", x).shape.size() < counts.size()) x = expand_dims(std::move(x), 0);
  for (std::size_t axis = x.ndim() - counts.size(); const std::int64_t count : counts) {
    x = repeat_along("tile", std::move(x), axis, count, axis);
    ++axis;
  }
  return runtime::record_contiguous(std::move(x));
}

}  // namespace kfuse
