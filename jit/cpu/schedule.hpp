#pragma once

// Chooses the loops for one launch. The domain's dimensions get four roles:
//
//   lane    the one that vectors run along
//   row     one that the generated code loops over, around the lanes
//   fold    the reduced ones other than the lane, or a short last one, which it also goes through
//   batch   the rest, which the launcher walks
//
// The Schedule is what code generation sees. The Geometry is the sizes, which it does not.

#include "ir/kernel.hpp"
#include "jit/blocks.hpp"
#include "jit/cpu/target.hpp"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace kfuse::jit::cpu {

enum class Nest : std::uint8_t {
  pointwise,
  resident_row,  ///< The lane is reduced. A row is read once, and stays in cache between passes.
  streamed_row,  ///< The lane is reduced, at any length. Each pass starts again from the inputs.
  column,        ///< The lane is not reduced.
  unrolled,      ///< The same, for so few folds that each has code and registers of its own.
};

/// How an access moves from one lane to the next.
enum class Walk : std::uint8_t {
  uniform,
  contiguous,
  reversed,
  strided,
  transposed,   ///< Contiguous along the rows, and turned round in scratch memory.
  packed,       ///< Contiguous along the last unrolled fold, and turned round in registers.
  interleaved,  ///< The same, for up to four folds with no gap between the lanes.
};

struct Schedule {
  Nest nest = Nest::pointwise;
  std::uint8_t fold_rank = 0;
  std::uint8_t most_vectors = UINT8_MAX;  ///< In one turn of a loop, where the lanes fill no more.
  bool bypass_cache = false;              ///< Contiguous stores are non-temporal.
  bool cuts_at_edges = false;             ///< See `Body::edges`.
  std::vector<Walk> walks;                ///< One per access.
  std::vector<std::uint8_t> unrolled_folds;  ///< Their extents.

  /// Whether it is tiled: some operands are turned the right way round in scratch memory first.
  [[nodiscard]] bool transposes() const {
    return std::ranges::find(walks, Walk::transposed) != walks.end();
  }
  /// Whether each pass can run by itself, leaving its totals in memory. A split needs that.
  [[nodiscard]] bool is_phased() const {
    return nest == Nest::streamed_row || nest == Nest::column;
  }
};

struct Geometry {
  std::size_t lane = no_dimension;
  std::size_t row = no_dimension;
  std::vector<std::size_t> folds;
  std::vector<std::size_t> batch;

  Blocks lane_blocks;
  Blocks row_blocks;
  Blocks fold_blocks;  ///< Of all the fold dimensions as one.
  std::int64_t batch_count = 1;
  /// Pieces of one reduction that run as separate tasks. More than one is a split. It follows from
  /// the shape alone, so results do not depend on the thread count.
  std::int64_t chunks = 1;
  std::int64_t folds_per_flush = 1;  ///< Rows that a column sums in registers at a time.
  std::int64_t work = 0;             ///< Points times the kernel's cost.

  [[nodiscard]] std::int64_t tile_count() const {
    return batch_count * row_blocks.count * lane_blocks.count * fold_blocks.count;
  }
};

void choose_schedule(const ir::Kernel& kernel, const ir::Arguments& arguments, const Target& target,
                     Schedule& schedule, Geometry& geometry);

std::string describe(const Schedule& schedule, const Geometry& geometry);

}  // namespace kfuse::jit::cpu
