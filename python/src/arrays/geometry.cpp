#include "python/src/arrays/geometry.hpp"

#include <algorithm>

namespace kfuse::python::arrays {
namespace {

/// Whether `axis` runs faster than `other`. That takes every operand that runs along both to agree,
/// and is open if none does.
std::optional<bool> runs_faster(std::span<const Geometry> operands, std::int64_t axis,
                                std::int64_t other) {
  std::optional<bool> answer;
  for (const Geometry& x : operands) {
    const auto step = [&](std::int64_t along) {
      return x.shape[along] == 1 ? 0 : std::abs(x.strides[along]);
    };
    if (step(axis) != 0 && step(other) != 0)
      answer = answer.value_or(true) && step(axis) < step(other);
  }
  return answer;
}

}  // namespace

MemoryView Geometry::in_elements(char* origin) const {
  MemoryView memory{origin + offset, dtype(), shape, strides};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) memory.strides[axis] /= itemsize();
  return memory;
}

Geometry Geometry::dense(const Shape& shape, Type type) {
  Geometry made{type, 0, shape, shape};
  std::int64_t stride = made.itemsize();
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis])
    made.strides[axis] = stride;
  return made;
}

Geometry Geometry::of(const MemoryView& memory) {
  Geometry view{type_of(memory.dtype), 0, memory.shape, memory.strides};
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis)
    view.strides[axis] *= view.itemsize();
  return view;
}

bool Geometry::is_dense() const {
  std::int64_t stride = itemsize();
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != stride) return false;
  }
  return true;
}

bool Geometry::is_row_major() const {
  std::int64_t last = INT64_MAX;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t step = shape[axis] == 1 ? 0 : std::abs(strides[axis]);
    if (step != 0 && std::exchange(last, step) < step) return false;
  }
  return true;
}

std::pair<std::int64_t, std::int64_t> Geometry::bounds() const {
  std::pair ends(offset, offset + itemsize());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return {offset, offset};
    (strides[axis] < 0 ? ends.first : ends.second) += (shape[axis] - 1) * strides[axis];
  }
  return ends;
}

bool Geometry::may_repeat() const {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::int64_t inside = itemsize();
    for (std::size_t other = 0; other < shape.size(); ++other) {
      if (other != axis && std::abs(strides[other]) <= std::abs(strides[axis]))
        inside += (shape[other] - 1) * std::abs(strides[other]);
    }
    if (shape[axis] > 1 && std::abs(strides[axis]) < inside) return true;
  }
  return false;
}

Geometry Geometry::permuted(const Dims& order) const {
  Geometry made{type, offset};
  for (const std::int64_t axis : order) {
    made.shape.push_back(shape[axis]);
    made.strides.push_back(strides[axis]);
  }
  return made;
}

Geometry Geometry::transposed() const {
  Geometry made = *this;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    made.shape[axis] = shape[-1 - axis];
    made.strides[axis] = strides[-1 - axis];
  }
  return made;
}

Geometry Geometry::widened(std::size_t rank) const {
  if (rank == shape.size()) return *this;
  Geometry made{type, offset};
  for (auto axis = -static_cast<std::int64_t>(rank); axis < 0; ++axis) {
    const bool is_new = axis < -std::ssize(shape);
    made.shape.push_back(is_new ? 1 : shape[axis]);
    made.strides.push_back(is_new ? 0 : strides[axis]);
  }
  return made;
}

Geometry Geometry::without_repeats() const {
  Geometry made = *this;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] == 0 && shape[axis] > 1) made.shape[axis] = 1;
  }
  return made;
}

Dims in_order(std::size_t rank) {
  Dims order;
  for (std::size_t axis = 0; axis < rank; ++axis) order.push_back(static_cast<std::int64_t>(axis));
  return order;
}

Dims inverse_of(const Dims& order) {
  Dims inverse = order;
  for (std::int64_t place = 0; place < std::ssize(order); ++place) inverse[order[place]] = place;
  return inverse;
}

bool broadcast_into(Shape& shape, const Shape& other) {
  if (other.size() > shape.size()) return broadcast_into(shape, std::exchange(shape, other));
  for (std::int64_t axis = -std::ssize(other); axis < 0; ++axis) {
    if (shape[axis] == 1) shape[axis] = other[axis];
    if (other[axis] != 1 && other[axis] != shape[axis]) return false;
  }
  return true;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  Shape both = to;
  return broadcast_into(both, from) && both == to;
}

Dims memory_order(std::span<const Geometry> operands) {
  Dims order = in_order(operands[0].shape.size());
  // Each axis, from the last, moves back past those that it is surely faster than.
  for (std::size_t from = order.size(); from-- > 0;) {
    std::size_t to = from;
    for (std::size_t next = from + 1; next < order.size(); ++next) {
      const std::optional<bool> is_faster = runs_faster(operands, order[from], order[next]);
      if (is_faster == false) break;
      if (is_faster) to = next;
    }
    std::rotate(&order[from], &order[from] + 1, &order[to] + 1);
  }
  return order;
}

}  // namespace kfuse::python::arrays
