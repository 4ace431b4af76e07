#include "python/src/arrays/strided.hpp"

#include <algorithm>
#include <numeric>

namespace kfuse::python::arrays {
namespace {

/// The base is reshaped to `grid`, sliced, and permuted by `order`.
struct Box {
  Shape grid;
  std::vector<Slice> slices;
  Shape counts;
  Dims order;

  [[nodiscard]] bool has_unit_steps() const {
    return std::ranges::count(slices, 1, [](const Slice& each) { return each.step.example(); }) ==
           std::ssize(slices);
  }
  [[nodiscard]] bool is_sliced() const { return counts != grid || !has_unit_steps(); }
  [[nodiscard]] bool is_permuted() const {
    std::int64_t last = -1;
    return std::ranges::any_of(order, [&](std::int64_t axis) {
      return counts[axis] != 1 && std::exchange(last, axis) > axis;
    });
  }
};

Tensor in_shape(Tensor x, const Shape& shape) {
  return x.shape() == shape ? x : reshape(std::move(x), shape);
}

/// The same elements of the base's own type. Nothing unless the view shows those, or a part of
/// each.
std::optional<Geometry> whole_elements(const Tensor& base, Geometry view) {
  const std::int64_t part = view.itemsize();
  const Type type = type_of(base.dtype());
  const bool is_part =
      PyTypeNum_ISCOMPLEX(type) && is_real_float(view.type) && 2 * part == facts_of(type).bytes;
  if ((view.dtype() != base.dtype() && !is_part) || view.offset % part != 0) return std::nullopt;
  view.type = type;
  view.offset -= view.offset % view.itemsize();
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] % view.itemsize() != 0) return std::nullopt;
  }
  return view;
}

Geometry whole_elements_or_fail(const Tensor& base, const Geometry& view) {
  if (const std::optional<Geometry> whole = whole_elements(base, view)) return *whole;
  throw Error(ErrorCode::invalid_dtype, "compile: it cannot view the bytes of " +
                                            std::string(name_of(base.dtype())) + " as " +
                                            std::string(name_of(view.dtype())));
}

std::optional<Box> box_in(const Shape& grid, const Geometry& view) {
  const Strides units = Geometry::dense(grid, view.type).strides;
  Box box{grid, std::vector<Slice>(grid.size()), grid};
  Dims starts = grid;
  for (std::size_t axis = 0; axis < grid.size(); ++axis) {
    starts[axis] = view.offset / units[axis] % grid[axis];
    box.slices[axis] = {starts[axis], starts[axis] + 1};
    box.counts[axis] = 1;
  }
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    const std::int64_t stride = view.strides[axis];
    if (view.shape[axis] == 1) continue;
    std::int64_t along = 0;
    while (along < std::ssize(grid) && (grid[along] == 1 || units[along] > std::abs(stride)))
      ++along;
    if (along == std::ssize(grid) || box.counts[along] != 1 || stride % units[along] != 0)
      return std::nullopt;
    const std::int64_t step = stride / units[along];
    const std::int64_t last = starts[along] + (view.shape[axis] - 1) * step;
    if (last < 0 || last >= grid[along]) return std::nullopt;
    const std::int64_t stop = last + (step > 0 ? 1 : -1);
    box.slices[static_cast<std::size_t>(along)] = {
        starts[along], stop < 0 ? std::nullopt : std::optional(stop), step};
    box.counts[along] = view.shape[axis];
    box.order.push_back(along);
  }
  for (std::int64_t axis = 0; axis < std::ssize(grid); ++axis) {
    if (box.counts[axis] == 1) box.order.push_back(axis);
  }
  return box;
}

/// The view has whole elements, and no repeats. If the base's own shape will not do, each of the
/// view's strides gets the coarsest axis that it can run along.
std::optional<Box> box_of(const Tensor& base, const Geometry& view) {
  if (std::optional<Box> box = box_in(base.shape(), view)) return box;
  std::vector<std::int64_t> steps = {1};
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] > 1) steps.push_back(std::abs(view.strides[axis]) / view.itemsize());
  }
  std::ranges::sort(steps, std::greater{});
  Shape grid;
  for (std::int64_t left = base.size(); const std::int64_t step : steps) {
    const std::int64_t unit = std::gcd(left, step);
    if (unit == left) continue;
    if (grid.size() == max_rank) return std::nullopt;
    grid.push_back(std::exchange(left, unit) / unit);
  }
  return box_in(grid, view);
}

/// Of the view's elements, among the base's.
Tensor positions_of(const Tensor& base, const Geometry& view) {
  const Context::Scope scope(engine().context(base.device()));
  Tensor positions = engine().full(view.shape, view.offset / view.itemsize());
  Shape along = view.shape;
  for (std::size_t axis = 0; axis < along.size(); ++axis) {
    for (std::size_t other = 0; other < along.size(); ++other)
      along[other] = other == axis ? view.shape[axis] : 1;
    positions = positions + reshape(engine().arange(view.shape[axis]), along) *
                                (view.strides[axis] / view.itemsize());
  }
  return positions;
}

}  // namespace

std::optional<BoxKind> box_kind(const Tensor& base, const Geometry& view) {
  const std::optional<Geometry> whole = whole_elements(base, view.without_repeats());
  const std::optional<Box> box = whole && view.size() > 0 ? box_of(base, *whole) : std::nullopt;
  if (!box) return std::nullopt;
  return BoxKind{box->has_unit_steps(), box->grid == base.shape()};
}

Tensor read_view(Tensor base, const Geometry& view) {
  if (view.size() == 0) {
    const Context::Scope scope(engine().context(base.device()));
    return engine().full(view.shape, false, view.dtype());
  }
  if (view.dtype() == base.dtype() && view.size() == base.size() && view.is_dense())
    return in_shape(std::move(base), view.shape);
  const Geometry whole = whole_elements_or_fail(base, view.without_repeats());
  Tensor x;
  if (const std::optional<Box> box = box_of(base, whole)) {
    x = in_shape(std::move(base), box->grid);
    if (box->is_sliced()) x = slice(std::move(x), box->slices);
    if (box->is_permuted()) x = permute_dims(std::move(x), box->order);
    x = in_shape(std::move(x), whole.shape);
  } else {
    x = take(reshape(base, {-1}), positions_of(base, whole));
  }
  if (whole.dtype() != view.dtype()) x = (whole.offset == view.offset ? real : imag)(std::move(x));
  return whole.shape == view.shape ? x : broadcast_to(std::move(x), view.shape);
}

Tensor update_view(Tensor base, const Geometry& view, Tensor value) {
  const Geometry whole = whole_elements_or_fail(base, view);
  if (whole.dtype() != view.dtype()) {
    const Tensor old = read_view(base, whole);
    value = whole.offset == view.offset ? make_complex(value, imag(old))
                                        : make_complex(real(old), value);
  }
  const Shape shape = base.shape();
  const std::optional<Box> box = box_of(base, whole);
  if (!box)
    return in_shape(index_put(reshape(base, {-1}), positions_of(base, whole), value), shape);
  if (box->is_permuted()) {
    const Shape arranged = Geometry::dense(box->counts, view.type).permuted(box->order).shape;
    value = permute_dims(in_shape(std::move(value), arranged), inverse_of(box->order));
  }
  value = in_shape(std::move(value), box->counts);
  if (!box->is_sliced()) return value;
  return slice_update(in_shape(std::move(base), box->grid), box->slices, std::move(value));
}

}  // namespace kfuse::python::arrays
