#include "python/src/arrays/view.hpp"

#include <algorithm>
#include <numeric>

namespace kfuse::python::arrays {
namespace {

Dims long_axes_of(const Shape& shape) {
  Dims axes;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

Dims picked(const Dims& values, const Dims& places) {
  Dims result;
  for (const std::int64_t place : places) result.push_back(values[place]);
  return result;
}

Tensor in_shape(Tensor x, const Shape& shape) {
  return x.shape() == shape ? x : reshape(std::move(x), shape);
}

/// Each new axis takes its extent out of a run of old ones that lie end to end.
std::optional<Strides> strides_after_reshape(const Shape& from, const Strides& strides,
                                             const Shape& to) {
  Strides result = to;
  const Dims old = long_axes_of(from);
  std::size_t next = old.size();
  std::int64_t left = 1;
  std::int64_t stride = 1;
  for (std::size_t axis = to.size(); axis-- > 0;) {
    while (left % to[axis] != 0) {
      const std::int64_t joined = old[--next];
      if (left == 1) stride = strides[joined];
      if (strides[joined] != stride * left) return std::nullopt;
      left *= from[joined];
    }
    result[axis] = stride;
    stride *= to[axis];
    left /= to[axis];
  }
  return result;
}

}  // namespace

std::int64_t size_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
}

Strides row_major_strides(const Shape& shape) {
  Strides strides = shape;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) strides[axis] = stride;
  return strides;
}

View::View(const Shape& base)
    : grid(base), grid_strides(row_major_strides(base)), counts(base), shape(base) {
  for (std::int64_t axis = 0; axis < std::ssize(base); ++axis) {
    starts.push_back(0);
    steps.push_back(1);
    axes.push_back(axis);
  }
}

std::int64_t View::size() const { return size_of(shape); }
bool View::is_sliced() const { return counts != grid || !has_unit_steps(); }

bool View::has_unit_steps() const { return std::ranges::count(steps, 1) == std::ssize(steps); }

std::int64_t View::first() const {
  return std::inner_product(starts.begin(), starts.end(), grid_strides.begin(), grid_origin);
}

Strides View::strides() const {
  Strides result;
  for (const std::int64_t axis : axes)
    result.push_back(axis == no_axis ? 0 : grid_strides[axis] * steps[axis]);
  return result;
}

bool View::may_overlap(const View& other) const {
  if (under != other.under || grid != other.grid) return true;
  for (std::size_t axis = 0; axis < grid.size(); ++axis) {
    const auto ends = [axis](const View& view) {
      const std::int64_t last = view.starts[axis] + (view.counts[axis] - 1) * view.steps[axis];
      return std::pair(std::min(view.starts[axis], last), std::max(view.starts[axis], last));
    };
    if (ends(*this).second < ends(other).first || ends(other).second < ends(*this).first)
      return false;
  }
  return true;
}

void View::cut(std::size_t axis, std::int64_t start, std::int64_t step, std::int64_t count) {
  shape[axis] = count;
  const std::int64_t along = axes[axis];
  if (along == no_axis) return;
  starts[along] = count > 0 ? starts[along] + start * steps[along] : 0;
  steps[along] = count > 1 ? step * steps[along] : 1;
  counts[along] = count;
}

void View::arrange(const Dims& order) {
  const Dims old_axes = std::exchange(axes, {});
  const Shape old_shape = std::exchange(shape, {});
  for (const std::int64_t axis : order) {
    axes.push_back(axis == no_axis ? no_axis : old_axes[axis]);
    shape.push_back(axis == no_axis ? 1 : old_shape[axis]);
  }
}

void View::broadcast(const Shape& to) {
  Dims order;
  for (std::int64_t axis = 0; axis < std::ssize(to); ++axis) {
    const std::int64_t own = axis + std::ssize(shape) - std::ssize(to);
    order.push_back(own >= 0 && shape[own] == to[axis] ? own : no_axis);
  }
  arrange(order);
  shape = to;
  is_read_only = true;
}

std::optional<View> View::reshaped(const Shape& to) const {
  const Dims old = long_axes_of(shape);
  if (picked(shape, old) == picked(to, long_axes_of(to))) {
    Dims order;
    for (const auto* next = old.begin(); const std::int64_t extent : to)
      order.push_back(extent == 1 ? no_axis : *next++);
    View result = *this;
    result.arrange(order);
    return result;
  }
  const std::optional<Strides> moved =
      size() == 0 ? to : strides_after_reshape(shape, strides(), to);
  if (!moved) return std::nullopt;
  View result(to);
  const bool is_all_in_order = !is_sliced() && picked(axes, old) == long_axes_of(grid);
  result.under = is_all_in_order ? under : std::make_shared<View>(*this);
  result.grid_origin = first();
  result.grid_strides = *moved;
  result.part = part;
  result.is_read_only = is_read_only;
  return result;
}

std::vector<Slice> View::slices() const {
  std::vector<Slice> result(grid.size());
  for (std::size_t axis = 0; axis < grid.size(); ++axis) {
    const std::int64_t stop = starts[axis] + counts[axis] * steps[axis];
    result[axis] = {starts[axis], stop < 0 ? std::nullopt : std::optional(stop), steps[axis]};
  }
  return result;
}

Dims View::grid_order() const {
  Dims order;
  for (const std::int64_t axis : axes) {
    if (axis != no_axis) order.push_back(axis);
  }
  for (std::int64_t axis = 0; axis < std::ssize(grid); ++axis) {
    if (std::ranges::count(axes, axis) == 0) order.push_back(axis);
  }
  return order;
}

Tensor View::read(Tensor base) const {
  Tensor x = in_shape(under ? under->read(std::move(base)) : std::move(base), grid);
  if (is_sliced()) x = slice(std::move(x), slices());
  Shape compact = shape;
  std::int64_t previous = no_axis;
  bool is_in_order = true;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axes[axis] == no_axis) compact[axis] = 1;
    if (compact[axis] != 1) is_in_order &= std::exchange(previous, axes[axis]) < axes[axis];
  }
  if (!is_in_order) x = permute_dims(std::move(x), grid_order());
  x = in_shape(std::move(x), compact);
  return compact == shape ? x : broadcast_to(std::move(x), shape);
}

Tensor View::update(Tensor base, Tensor value) const {
  const Dims order = grid_order();
  if (!std::ranges::is_sorted(picked(axes, long_axes_of(shape)))) {
    Dims inverse = order;
    for (std::int64_t axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
    value = permute_dims(in_shape(std::move(value), picked(counts, order)), inverse);
  }
  value = in_shape(std::move(value), counts);
  if (is_sliced()) {
    value =
        slice_update(in_shape(under ? under->read(base) : base, grid), slices(), std::move(value));
  }
  value = in_shape(std::move(value), under ? under->shape : base.shape());
  return under ? under->update(std::move(base), std::move(value)) : value;
}

}  // namespace kfuse::python::arrays
