#pragma once

#include "jit/cpu/product/routines.hpp"

#include <span>

namespace kfuse::jit::cpu {

/// Some positions along an axis.
struct Range {
  const Axis& axis;
  std::int64_t first;
  std::int64_t count;

  /// At most `most` of them, from the `skipped`th on.
  [[nodiscard]] Range part(std::int64_t skipped, std::int64_t most) const {
    return {axis, first + skipped, std::min(most, count - skipped)};
  }
};

/// Rows that are each contiguous.
struct Matrix {
  std::int64_t address = 0;
  std::int64_t stride = 0;  ///< In bytes.

  [[nodiscard]] Matrix from_row(std::int64_t row) const { return {address + row * stride, stride}; }
};

/// Runs a product's pointwise pieces on blocks of it, for one thread.
class Pieces {
 public:
  Pieces(const ir::Products& products, const ir::Arguments& arguments, const Tiling& tiling,
         KernelFunction function, std::int64_t* frames, ir::IndexFault& fault);

  /// That `frames` needs.
  static std::int64_t words(const ir::Products& products, const Tiling& tiling);

  /// Writes a factor's values. `inner` is the axis that it runs along.
  void evaluate(std::size_t factor, std::int64_t batch, Range outer, Range inner, Matrix to) const;
  /// Multiplies some rows of a quantised factor by `count` rows of the lanes' factor, which have
  /// the whole depth. The sums have a row for each of those.
  void take_dots(std::size_t factor, std::int64_t batch, Range rows, Matrix lanes,
                 std::int64_t count, Matrix sums) const;
  /// Runs the epilogue. Each term's sums lie `term_bytes` after those of the one before.
  void finish(std::int64_t batch, Range outer, Range inner, Matrix sums,
              std::int64_t term_bytes) const;
  /// Where an access of the whole kernel has the block's first row, and the step to the next.
  [[nodiscard]] Matrix locate(std::size_t access, std::int64_t batch, Range outer,
                              Range inner) const;
  /// How many of the range's first positions are evenly spaced in an access of the whole kernel.
  [[nodiscard]] std::int64_t run_length(std::size_t access, Range range) const;
  [[nodiscard]] bool is_even(std::size_t access, Range range) const {
    return run_length(access, range) == range.count;
  }

 private:
  /// The buffer moves on with the rows, unless `sums` does.
  void run_groups(std::size_t factor, std::int64_t routine, std::int64_t batch, Range rows,
                  Range depth, Matrix buffer, Matrix sums) const;
  void run(const ir::Piece& piece, std::int64_t routine, std::int64_t batch, Range outer,
           Range inner, Matrix buffers, std::int64_t buffer_bytes) const;

  const ir::Products& products_;
  const ir::Arguments& arguments_;
  const Tiling& tiling_;
  KernelFunction function_;
  std::int64_t* frame_;
};

}  // namespace kfuse::jit::cpu
