#pragma once

// A quantised factor has a short group of its depth for each scale, and perhaps several numbers in
// each element of memory. Loops over such short dimensions would be mostly overhead, so the code
// for one group is written out, with the masks and the shifts as constants:
//
//   w[n, g, h, j] = (q[n, g, j] >> 4 * h & 15) * scale[n, g]     g: groups;  h: a fold;  j: the run
//
// With few lanes the values go from registers into dot products, and otherwise into a buffer.
//
// If both sides are signed bytes (steps) times scales, the steps stay as they are, for the dot
// instructions. A buffer then has these words for each block of the depth that shares its scales:
//
//   the steps, in words | the scale | what the block's sum starts from

#include "jit/cpu/product/words.hpp"
#include "jit/cpu/schedule.hpp"

#include <optional>

namespace kfuse::jit::cpu {

struct Groups {
  static constexpr std::int64_t most_dots = 4;  ///< Lanes that take the values from registers.
  static constexpr std::int64_t most_unpacked_dots = 2 * most_dots;

  /// What a factor's code takes to be constant, besides the extents.
  struct Constants {
    std::vector<std::optional<std::int64_t>> params;
    std::vector<std::optional<std::int64_t>> bases;  ///< By access: of an index, in every group.
    std::vector<std::vector<std::int64_t>> offsets;  ///< By access and fold.
    std::vector<std::int64_t> strides;               ///< By access, along the run.
    ir::ValueId step = ir::no_value;
    ir::ValueId scale = ir::no_value;
  };

  std::size_t run = no_dimension;    ///< Along which vectors go.
  std::size_t outer = no_dimension;  ///< That counts the groups. If none does, the run is cut up.
  std::vector<std::size_t> folds;
  std::int64_t run_length = 0;  ///< In one group.
  std::int64_t fold_count = 1;
  std::int64_t count = 0;
  unsigned width = 0;              ///< Of a vector.
  std::vector<Constants> factors;  ///< Empty for those of the lanes, unless there are blocks.
  Dot dot = Dot::none;             ///< If there are blocks.
  std::int64_t block = 0;

  [[nodiscard]] std::int64_t size() const { return run_length * fold_count; }
  /// From one group to the next.
  [[nodiscard]] std::int64_t stride(const ir::IndexMap& map) const {
    return outer != no_dimension ? map.strides[outer] : run_length * map.strides[run];
  }
  [[nodiscard]] std::int64_t step_words() const { return block / per_word(dot); }
  /// That so much of the depth takes in a buffer.
  [[nodiscard]] std::int64_t words_for(std::int64_t depth) const {
    return dot == Dot::none ? depth : depth / block * (step_words() + 2);
  }
  /// x86's instruction takes one side as unsigned. So the rows' steps have 128 added, and each sum
  /// starts from -128 times the lane's steps.
  [[nodiscard]] bool shifts_rows(const Target& target) const {
    return dot == Dot::bytes && target.isa != Isa::neon;
  }
  void append_key(std::string& key) const;
};

/// If the product has such a factor, this puts it in the rows, and the depth in the code's order.
/// If not, the sides may have been swapped.
std::optional<Groups> find_groups(const ir::Products& products, const ir::Arguments& arguments,
                                  const Target& target, ir::ProductAxes& axes);

}  // namespace kfuse::jit::cpu
