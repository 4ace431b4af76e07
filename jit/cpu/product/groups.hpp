#pragma once

// A quantised factor has a short group of its depth for each scale, and perhaps several numbers in
// each element of memory. Loops over such short dimensions would be mostly overhead, so the code
// for one group is written out, with the masks and the shifts as constants:
//
//   w[n, g, h, j] = (q[n, g, j] >> 4 * h & 15) * scale[n, g]     g: groups;  h: a fold;  j: the run
//
// With few lanes the values go from registers into dot products, and otherwise into a buffer.

#include "ir/products.hpp"
#include "jit/cpu/schedule.hpp"

#include <optional>

namespace kfuse::jit::cpu {

class Body;

struct Groups {
  static constexpr std::int64_t most_dots = 4;  ///< Lanes that take the values from registers.

  /// What a factor's code takes to be constant, besides the extents.
  struct Constants {
    std::vector<std::optional<std::int64_t>> params;
    std::vector<std::optional<std::int64_t>> bases;  ///< By access: of an index, in every group.
    std::vector<std::vector<std::int64_t>> offsets;  ///< By access and fold.
  };

  std::size_t run = no_dimension;    ///< Along which vectors go.
  std::size_t outer = no_dimension;  ///< That counts the groups. If none does, the run is cut up.
  std::vector<std::size_t> folds;
  std::int64_t run_length = 0;  ///< In one group.
  std::int64_t fold_count = 1;
  std::int64_t count = 0;
  unsigned width = 0;              ///< Of a vector.
  std::vector<Constants> factors;  ///< Empty for those of the lanes.

  [[nodiscard]] std::int64_t size() const { return run_length * fold_count; }
  /// From one group to the next.
  [[nodiscard]] std::int64_t stride(const ir::IndexMap& map) const {
    return outer != no_dimension ? map.strides[outer] : run_length * map.strides[run];
  }
  void append_key(std::string& key) const;
};

/// If the product has such a factor, this puts it in the rows, and the depth in the code's order.
/// If not, the sides may have been swapped.
std::optional<Groups> find_groups(const ir::Products& products, const ir::Arguments& arguments,
                                  const Target& target, ir::ProductAxes& axes);

// These have a pointwise kernel's frame, in which the lanes are groups. The buffer has the depth
// in order, so its folds are `word::chunk` bytes apart.

/// Writes the rows of a factor to the buffer.
void emit_unpacking(Body& body, const Groups& groups, std::size_t factor);
/// Multiplies each by so many rows of the buffer. The sums with each of those are one after another
/// from `word::totals`, and `word::total_bytes` from those with the next.
void emit_group_dots(Body& body, const Groups& groups, std::size_t factor, std::int64_t dots);

}  // namespace kfuse::jit::cpu
