#pragma once

// Chooses how a sum of products is cut up. Its dimensions are sorted into four axes:
//
//   depth   the reduced ones
//   lanes   those of the one side, whose factors are packed into panels of a few vectors' width
//   rows    those of the other, whose factors are read an element at a time and broadcast
//   batch   those that both sides have
//
// Either side can be the lanes. Rows that are contiguous along the depth are read where they lie,
// so for `x @ w.T` it is x that is packed, and the weights pass through once and are never copied.

#include "ir/products.hpp"
#include "jit/cpu/product/groups.hpp"
#include "jit/cpu/product/words.hpp"

namespace kfuse::jit::cpu {

/// The sums that stay in registers.
struct MicroTile {
  static constexpr std::int64_t rows = 6;

  MicroTile() = default;
  MicroTile(const Target& target, DType dtype)
      : element_bytes(static_cast<std::int64_t>(size_of(dtype))),
        width(std::int64_t{target.lanes} * 4 / element_bytes),
        vectors(target.isa == Isa::avx512 || target.isa == Isa::neon ? 4 : 2) {}

  [[nodiscard]] std::int64_t lanes() const { return width * vectors; }

  std::int64_t element_bytes = 4;
  std::int64_t width = 1;  ///< Of a vector.
  std::int64_t vectors = 1;
};

using ir::Axis;

struct Tiling : ir::ProductAxes {
  struct Factor {
    bool runs_along_depth = false;  ///< As its memory does. Otherwise along its side.
    bool is_memory = false;         ///< It can be read as it is, where its rows are evenly spaced.
    std::size_t streamed = SIZE_MAX;  ///< The access that is worth fetching ahead, if any.
    Schedule schedule;
  };

  MicroTile tile;
  std::vector<Factor> factors;
  Schedule epilogue;
  Dot dot = Dot::none;  ///< If the elements are words. See words.hpp.
  bool rows_are_unsigned = false;
  bool lanes_are_unsigned = false;
  std::optional<Groups> groups;  ///< Of the rows' factors, if they are quantised.
  bool unpacks_into_dots = false;
  /// The lanes would leave a vector half empty, so vectors run along the depth instead.
  bool takes_dots = false;
  bool turns_sums = false;      ///< The epilogue runs along the rows.
  bool is_plain_store = false;  ///< It only copies each row of sums, so they could be made there.
  bool is_in_parts = false;     ///< These are only some of the rows, and one thread takes them.

  /// These alone set the order of summation, so they follow the shapes and strides.
  Blocks depth_blocks;
  // Set by `cut_for`. A task is one block of each, in one matrix of the batch.
  Blocks row_blocks;
  Blocks lane_blocks;
  bool is_one_strip = false;  ///< Of rows, in this part and in any other.
  /// Of so many columns the panels of the whole depth stay packed, for later tasks.
  std::int64_t kept_columns = 0;

  /// Whether the rows' factors have code for a group. A long run does as well without, in a buffer.
  [[nodiscard]] bool unpacks_groups() const {
    return groups && (unpacks_into_dots || groups->outer != no_dimension);
  }
  /// Whether both sides are blocks of steps. See groups.hpp.
  [[nodiscard]] bool has_steps() const { return groups && groups->dot != Dot::none; }
  [[nodiscard]] bool goes_by_groups(std::size_t factor) const {
    return has_steps() || (!is_in_lanes[factor] && unpacks_groups());
  }
  /// How many elements of a buffer so much of the depth takes.
  [[nodiscard]] std::int64_t buffered(std::int64_t count) const {
    return groups ? groups->words_for(count) : count;
  }
  /// A column is one block of lanes in one matrix of the batch.
  [[nodiscard]] std::int64_t column_count() const { return batch.extent * lane_blocks.count; }
  [[nodiscard]] std::int64_t task_count() const { return column_count() * row_blocks.count; }
  /// Whether the larger side, which is taken to come from memory, is the lanes.
  [[nodiscard]] bool streams_lanes() const { return lanes.extent > rows.extent; }
  void cut_for(int workers, const Target& target, const ir::Tuning& tuning);
};

/// False if the ordinary loops suit it better, as they do a matrix and a vector.
bool choose_tiling(const ir::Products& products, const ir::Arguments& arguments,
                   const Target& target, Tiling& tiling);
/// The same for the words, if the factors can be taken so.
bool choose_tiling(const ir::Kernel& kernel, const ir::Arguments& arguments, const Target& target,
                   Words& words, Tiling& tiling);

std::string describe(const Tiling& tiling);

}  // namespace kfuse::jit::cpu
