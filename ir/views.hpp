#pragma once

// Shape inference for views. All of them come down to a few forms (see AxisCodes) whose effect on
// indices does not depend on the sizes, which is what lets one plan serve every size.

#include "ir/operation.hpp"

#include <optional>
#include <span>
#include <string_view>

namespace kfuse::ir {

/// A reshape is a split and a merge, either of which may be missing.
struct Reshape {
  std::optional<Operation> first;
  Operation last;
};

Reshape infer_reshape(const Operation& x, const Shape& shape);
Operation infer_permute(const Operation& x, const Dims& axes);
Operation infer_broadcast(std::string_view op, const Operation& x, const Shape& shape);
Operation infer_expand_dims(const Operation& x, std::int64_t axis);
Operation infer_squeeze(const Operation& x, const Axes& axes);
Operation infer_flip(const Operation& x, const Axes& axes);
Operation infer_slice(std::string_view op, const Operation& x, std::span<const Slice> slices);
/// Every run of `size` elements along the axis, as a new last axis.
Operation infer_window(const Operation& x, std::size_t axis, std::int64_t size);
/// The same elements, in row-major order when stored.
Operation infer_contiguous(const Operation& x);

}  // namespace kfuse::ir
