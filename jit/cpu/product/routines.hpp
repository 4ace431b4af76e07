#pragma once

// A product's generated function holds several routines, and a word of the frame picks one.

#include "jit/cpu/frame.hpp"
#include "jit/cpu/product/tiling.hpp"

#include <array>

namespace kfuse::jit::cpu {

class Builder;

inline constexpr std::size_t routine_word = word::phase_begin;

namespace routine {
enum : std::uint8_t {
  multiply,  ///< With one vector of lanes. Those with more follow.
  transpose = 4,
  pack,
  epilogue,  ///< It and the factors, which follow, have the frames of pointwise kernels.
  first_factor,
};
/// Of a factor that is unpacked into so many dot products.
constexpr std::int64_t dots_of(std::size_t factor, std::int64_t dots) {
  return -static_cast<std::int64_t>(factor) * Groups::most_dots - dots;
}
}  // namespace routine

/// One bit for each number of dot products that a call may make.
inline unsigned dot_counts(const Tiling& tiling) {
  if (!tiling.unpacks_into_dots) return 0;
  const std::int64_t lanes = tiling.lanes.extent;
  return (1U << std::min(lanes, Groups::most_dots) | 1U << lanes % Groups::most_dots) & ~1U;
}

/// Sets a micro-tile of sums for each panel, or adds to it. Strides are in bytes.
/// Dot products have one panel, whose lanes are `panel_step` apart and run along the depth.
struct MultiplyFrame {
  std::array<std::int64_t, routine_word> unused;
  std::int64_t routine;
  std::int64_t depth;
  std::int64_t rows;  ///< Each is contiguous along the depth.
  std::int64_t row_stride;
  std::int64_t panel;
  std::int64_t panel_step;  ///< Along the depth.
  std::int64_t panel_stride;
  std::int64_t panel_count;
  std::int64_t lanes;  ///< Only for dot products.
  std::int64_t sums;
  std::int64_t sum_stride;
  std::int64_t adds;
  /// After each `fetch_depth` steps it prefetches from as many rows as a tile has, and moves on.
  std::int64_t ahead;  ///< 0 for nothing.
  std::int64_t ahead_stride;
  std::int64_t ahead_step;

  static constexpr std::int64_t fetch_depth = 4;
};

/// To transpose is `to[column][row] = from[row][column]`, in whole vectors, for which the rows of
/// `to` need room. To pack is to copy into panels, which are `to_stride` apart.
struct MoveFrame {
  std::array<std::int64_t, routine_word> unused;
  std::int64_t routine;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t from;
  std::int64_t from_stride;
  std::int64_t to;
  std::int64_t to_stride;
};

void emit_routines(Builder& builder, const ir::Products& products, const Tiling& tiling);

}  // namespace kfuse::jit::cpu
