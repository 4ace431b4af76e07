// The ops that show an element in more places than one. All but the window are made of other views
// and of the ops that become index arithmetic.

#include "runtime/ops/define.hpp"

namespace kfuse {

template <>
inline constexpr std::array<std::string_view, 5> runtime::words_for<PadMode> = {
    "constant", "edge", "reflect", "symmetric", "wrap"};

namespace {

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

Tensor record_sliding_window(Tensor x, std::int64_t size, std::int64_t axis, std::int64_t step) {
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

void window_gradient(Backward& back, const Tensor& x, std::int64_t size, std::int64_t axis,
                     std::int64_t step) {
  // Up to this size, a shifted copy for each place in the window fuses, and beats a scatter.
  constexpr std::int64_t largest_unrolled = 8;
  const std::size_t along = place_of(axis, x.ndim());
  back.give(x, [&] {
    Dims beside;  // The windows' own axis goes next to the one that they run along.
    for (std::size_t i = 0; i < x.ndim(); ++i) {
      beside.push_back(i);
      if (i == along) beside.push_back(x.ndim());
    }
    const Tensor g = permute_dims(widened(back.g), beside);
    const Tensor zeros = zeros_like(g, x.shape());
    const Size reach = extent(g, static_cast<std::int64_t>(along)) * step;
    if (step == size)
      return slice_update(zeros, slices_along(along, {0, reach}),
                          reshape(g, spliced(x.shape(), along, 1, reach)));
    if (size > largest_unrolled) {
      const Tensor places = sliding_window(x.engine().arange(extent(x, axis)), size, 0, step);
      return index_add(zeros, places, g, axis);
    }
    Tensor total;
    for (std::int64_t i = 0; i < size; ++i) {
      const Tensor part =
          slice_update(zeros, slices_along(along, {i, reach - (step - 1 - i), step}),
                       squeeze(part_along(g, along + 1, {i, i + 1}), along + 1));
      total = i == 0 ? part : total + part;
    }
    return total;
  });
}

const Definition window_op("sliding_window", record_sliding_window, window_gradient, Effect::view);

Tensor record_pad(Tensor x, const Dims& before, const Dims& after, PadMode mode, Scalar value) {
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

void pad_gradient(Backward& back, const Tensor& x, const Dims& before, const Dims& after,
                  PadMode mode, const Scalar& /*value*/) {
  back.give(x, [&] {
    Tensor g = back.g;
    for (std::size_t axis = 0; axis < x.ndim(); ++axis) {
      const Size first = before.extent(axis);
      const Size last = after.extent(axis);
      const Size length = x.shape().extent(axis);
      if (!first.is_captured() && !last.is_captured() && first.example() + last.example() == 0)
        continue;
      if (mode == PadMode::constant) {
        g = part_along(g, axis, {first, first + length});
      } else {
        g = index_add(zeros_like(g, spliced(g.shape(), axis, 1, length)),
                      pad(x.engine().arange(length), first, last, mode), g,
                      static_cast<std::int64_t>(axis));
      }
    }
    return g;
  });
}

const Definition pad_op("pad", record_pad, pad_gradient);

Tensor record_roll(Tensor x, std::int64_t shift, std::int64_t axis) {
  const std::size_t along = ir::normalize_axis("roll", axis, operation_of("roll", x).shape);
  const std::int64_t extent = std::max<std::int64_t>(x.shape()[along], 1);
  const std::int64_t cut = (extent - shift % extent) % extent;
  if (cut == 0) return runtime::record_contiguous(std::move(x));
  return concat({part_along(x, along, {cut}), part_along(x, along, {0, cut})}, axis);
}

void roll_gradient(Backward& back, const Tensor& x, std::int64_t shift, std::int64_t axis) {
  back.give(x, [&] { return flip(roll(flip(back.g, axis), shift, axis), axis); });
}

const Definition roll_op("roll", record_roll, roll_gradient);

Tensor record_repeat(Tensor x, std::int64_t count, std::int64_t axis) {
  const std::size_t along = ir::normalize_axis("repeat", axis, operation_of("repeat", x).shape);
  return runtime::record_contiguous(repeat_along("repeat", std::move(x), along, count, along + 1));
}

void repeat_gradient(Backward& back, const Tensor& x, std::int64_t count, std::int64_t axis) {
  const std::size_t along = place_of(axis, x.ndim());
  back.give(x, [&] {
    return count == 1 ? back.g
                      : sum(reshape(back.g, spliced(x.shape(), along + 1, 0, count)), along + 1);
  });
}

const Definition repeat_op("repeat", record_repeat, repeat_gradient);

Tensor record_tile(Tensor x, const Dims& counts) {
  while (operation_of("tile", x).shape.size() < counts.size()) x = expand_dims(std::move(x), 0);
  for (std::size_t axis = x.ndim() - counts.size(); const std::int64_t count : counts) {
    x = repeat_along("tile", std::move(x), axis, count, axis);
    ++axis;
  }
  return runtime::record_contiguous(std::move(x));
}

void tile_gradient(Backward& back, const Tensor& x, const Dims& counts) {
  back.give(x, [&] {
    Tensor g = back.g;
    const Shape shape = x.shape();
    for (std::size_t from_end = 1; from_end <= counts.size(); ++from_end) {
      const std::size_t axis = g.ndim() - from_end;
      const Size count = counts.extent(counts.size() - from_end);
      const Size length = from_end <= shape.size() ? shape.extent(shape.size() - from_end) : 1;
      if (count.is_captured() || count.example() != 1)
        g = sum(reshape(g, spliced(g.shape(), axis, 1, {count, length})), axis);
    }
    return reshape(g, shape);
  });
}

const Definition tile_op("tile", record_tile, tile_gradient);

}  // namespace

Tensor sliding_window(Tensor x, std::int64_t size, std::int64_t axis, std::int64_t step) {
  return window_op(std::move(x), size, axis, step);
}

Tensor pad(Tensor x, const Dims& before, const Dims& after, PadMode mode, Scalar value) {
  return pad_op(std::move(x), before, after, mode, value);
}

Tensor roll(Tensor x, std::int64_t shift, std::int64_t axis) {
  return roll_op(std::move(x), shift, axis);
}

Tensor repeat(Tensor x, std::int64_t count, std::int64_t axis) {
  return repeat_op(std::move(x), count, axis);
}

Tensor tile(Tensor x, const Dims& counts) { return tile_op(std::move(x), counts); }

}  // namespace kfuse
