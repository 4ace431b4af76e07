#pragma once

// A convolution's windows, as one launch has them.

#include "ir/products.hpp"

#include <span>

namespace kfuse::ir {

/// One of Products::windows. See ir::Window. An extent of 1 has no dimension, and no stride.
struct Slide {
  std::size_t out = no_dimension;
  std::size_t tap = no_dimension;
  std::int64_t start = 0;
  std::int64_t step = 0;
  std::int64_t dilation = 0;
  std::int64_t divisor = 1;
  std::int64_t extent = 0;

  /// The dimension that stands for the image's axis.
  [[nodiscard]] std::size_t axis() const { return out != no_dimension ? out : tap; }
  /// Before it is divided.
  [[nodiscard]] std::int64_t place(const std::array<std::int64_t, max_dimensions>& point) const {
    return start + (out != no_dimension ? point[out] * step : 0) +
           (tap != no_dimension ? point[tap] * dilation : 0);
  }
};

/// False if one has neither dimension.
bool find_slides(const Products& products, const Arguments& arguments, std::vector<Slide>& slides);
/// An access of `Products::image`, with each slide's `axis()` running through the image.
IndexMap in_image(IndexMap map, std::span<const Slide> slides);

}  // namespace kfuse::ir
