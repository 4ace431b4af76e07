#pragma once

// What the files that define ops have in common. See runtime/capture/definition.hpp.

#include "ir/infer.hpp"
#include "ir/types.hpp"
#include "ir/views.hpp"
#include "runtime/capture/backward.hpp"
#include "runtime/lazy/record.hpp"

namespace kfuse {

using ir::Effect;
using ir::Op;
using runtime::Backward;
using runtime::converted;
using runtime::Definition;
using runtime::Handles;
using runtime::operation_of;
using runtime::zeros_like;

/// A matmul or a conv. With no terms it is zeros.
Tensor record_product(std::string_view name, const ir::Operation& operation,
                      std::span<Tensor> operands, bool has_terms);

// For gradient rules. None of these reads an extent as a plain number.

/// An axis that the op has checked, counted from the start.
inline std::size_t place_of(std::int64_t axis, std::size_t rank) {
  return static_cast<std::size_t>(axis < 0 ? axis + static_cast<std::int64_t>(rank) : axis);
}

/// A shape with `count` of its extents, from `axis` on, replaced by others.
inline Shape spliced(const Shape& shape, std::size_t axis, std::size_t count, const Shape& others) {
  Shape result;
  for (std::size_t i = 0; i < axis; ++i) result.push_back(shape.extent(i));
  for (std::size_t i = 0; i < others.size(); ++i) result.push_back(others.extent(i));
  for (std::size_t i = axis + count; i < shape.size(); ++i) result.push_back(shape.extent(i));
  return result;
}

inline std::vector<Slice> slices_along(std::size_t axis, const Slice& part) {
  std::vector<Slice> slices(axis + 1);
  slices.back() = part;
  return slices;
}

inline Tensor part_along(Tensor x, std::size_t axis, const Slice& part) {
  return slice(std::move(x), slices_along(axis, part));
}

/// A rule works on 16-bit floats in float32, so that its result is rounded once.
inline Tensor widened(Tensor x) {
  const DType dtype = ir::compute_type(x.dtype());
  return converted(std::move(x), dtype);
}

}  // namespace kfuse
