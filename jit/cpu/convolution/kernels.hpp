#pragma once

// A convolution's generated function. As a product's does, it holds several routines.

#include "jit/cpu/convolution/form.hpp"
#include "jit/cpu/product/routines.hpp"

namespace kfuse::jit::cpu {

namespace routine {
enum : std::uint8_t {
  image = first_factor,
  weights,
  transform_image,
  transform_weights,
  transform_sums,
};
}  // namespace routine

/// For each row, and each of some vectors of lanes:
///   sums[row.b] (+)= sum over the depth of rows[row.a + depth.a] * panel[depth.b]
struct TabledFrame {
  struct Run {
    std::int64_t address;
    std::int64_t bytes;
  };

  std::array<std::int64_t, routine_word> unused;
  std::int64_t routine;
  const Offsets* row_table;  ///< Its last entry is repeated, to fill a micro-tile.
  std::int64_t row_count;
  const Offsets* depth_table;
  std::int64_t depth_count;
  std::int64_t rows;
  std::int64_t panel;
  std::int64_t sums;
  std::int64_t adds;
  /// After each `fetch_depth` terms it prefetches a share of these runs' lines, and moves on.
  const Run* ahead;
  std::int64_t ahead_done;  ///< In bytes, of that run.
  std::int64_t ahead_lines;
  std::int64_t ahead_share;

  static constexpr std::int64_t fetch_depth = 16;
};

/// Multiplies a square of vectors by one of Winograd's matrices from both sides, at each entry of
/// the table and each vector of the lanes.
struct TransformFrame {
  struct Square {
    std::int64_t address;
    std::array<std::int64_t, 2> strides;
  };

  std::array<std::int64_t, routine_word> unused;
  std::int64_t routine;
  const Offsets* table;
  std::int64_t count;
  std::int64_t lanes;
  Square from;
  Square to;
  std::int64_t* is_not_finite;  ///< Set by `transform_sums`, if a result is not.
};

void emit_convolution(Builder& builder, const ir::Products& products, const Form& form);

}  // namespace kfuse::jit::cpu
