#pragma once

// A strided view of a tensor that has no memory yet, written in the engine's ops. The tensor counts
// as dense and row-major.
//
//   x[1:-1, ::2].T of [6, 8]: offset 8, shape [4, 4], strides [2, 8]
//   becomes permute_dims(slice(x, [1:5, 0:8:2]), [1, 0])

#include "python/src/arrays/geometry.hpp"

namespace kfuse::python::arrays {

struct BoxKind {
  bool has_unit_steps;
  bool is_in_own_shape;
};

/// Nothing unless the view is a box in some reshaping of the base, and so no more than index
/// arithmetic. Any other takes a gather or a scatter.
std::optional<BoxKind> box_kind(const Tensor& base, const Geometry& view);

/// The view has the base's dtype, or is its real or imaginary part.
Tensor read_view(Tensor base, const Geometry& view);
/// `base` with what the view shows replaced by `value`, which has the view's shape and dtype.
Tensor update_view(Tensor base, const Geometry& view, Tensor value);

}  // namespace kfuse::python::arrays
