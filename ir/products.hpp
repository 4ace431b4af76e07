#pragma once

// A kernel whose reductions are all sums of products, taken apart for a back end that has a better
// way to multiply matrices than a loop over the points.
//
//   before:  out[m, n] = gelu(sum over k of (x[m, k] * float(w[n, k])) + bias[n])
//   after:   factors   a = x[m, k];  b = float(w[n, k])
//            terms     t = a . b
//            epilogue  out[m, n] = gelu(t + bias[n])

#include "ir/kernel.hpp"

#include <optional>

namespace kfuse::ir {

/// A pointwise kernel, with the whole kernel's params.
struct Piece {
  Kernel kernel;
  /// For its first accesses, those of the whole kernel. The rest are the back end's buffers.
  std::vector<std::size_t> sources;

  /// Whether it stores just what it loads, so that memory can stand for its buffer.
  [[nodiscard]] bool is_copy() const {
    return kernel.size() == 2 && kernel[0].op == Op::load && kernel[0].dtype == kernel[1].dtype;
  }
};

struct Products {
  struct Term {
    std::size_t left;
    std::size_t right;
  };

  /// One axis of a convolution's image. The access is an `index`, and the others are params.
  struct Window {
    std::size_t place;
    std::size_t extent;
    std::optional<std::size_t> divisor;
  };

  DType dtype = DType::float32;
  bool may_contract = true;    ///< Whether a product need not be rounded.
  std::vector<Piece> factors;  ///< Each stores its value in one buffer.
  std::vector<Term> terms;
  Piece epilogue;  ///< It loads each term's sum from a buffer.

  /// A convolution has one term, whose first factor is read through these.
  std::vector<Window> windows;
  /// Its factors with no mask and no divisor, which are right for the places inside the image.
  /// They are set for any product of one term.
  Piece image;
  Piece weights;
  bool has_terms_outside = true;  ///< Of zero times a weight. If not, the weights are masked too.
};

/// Some dimensions, counted through as one.
struct Axis {
  std::vector<std::size_t> dimensions;
  std::int64_t extent = 1;

  [[nodiscard]] std::int64_t stride(const IndexMap& map) const {
    return dimensions.empty() ? 0 : map.strides[dimensions.back()];
  }
};

/// The dimensions of a sum of products, by their part in a batch of matrix products. If it is no
/// such thing, then every axis is empty.
struct ProductAxes {
  Axis batch;
  Axis rows;
  Axis lanes;                     ///< The result's other axis.
  Axis depth;                     ///< The reduced dimensions.
  std::vector<bool> is_in_lanes;  ///< For each factor. If not, it is in the rows.

  void sort(const Products& products, const Arguments& arguments);
  void swap_sides() {
    std::swap(rows, lanes);
    is_in_lanes.flip();
  }
};

bool is_sum_of_products(const Kernel& kernel);
/// The kernel must be one.
Products split_products(const Kernel& kernel);

}  // namespace kfuse::ir
