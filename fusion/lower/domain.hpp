#pragma once

// A kernel's iteration domain while it is being worked out. It starts as the axes of one output,
// and a dimension is split when a reshape shows it to be several: that keeps every index affine,
// with no division in the kernel.

#include "fusion/lower/indexing.hpp"

#include <map>
#include <optional>
#include <span>
#include <vector>

namespace kfuse::fusion {

/// What the graph's reshapes show about its extents: each is the product of each of its lists.
using Factorings = std::multimap<ir::Symbol, std::vector<ir::Symbol>>;

Factorings find_factorings(const ir::Structure& graph);

class Domain {
 public:
  explicit Domain(const Factorings& factorings) : factorings_(factorings) {}

  /// Whether a dimension has been split, which makes all indices so far stale.
  [[nodiscard]] bool was_split() const { return was_split_; }
  /// Forgets the dimensions but not their splits, for the same axes to be added again.
  void restart();

  /// Adds dimensions for a shape. Null if there would be too many.
  std::optional<Indices> add_axes(Sizes& sizes, std::span<const ir::Symbol> shape);
  /// The indices with which `dimensions`, in order, count through a shape. Null if they cannot be
  /// shown to, or if one had to be split first.
  std::optional<Indices> lay_out(Sizes& sizes, std::span<const int> dimensions,
                                 std::span<const ir::Symbol> shape);

  [[nodiscard]] std::size_t rank() const { return dimensions_.size(); }
  [[nodiscard]] ir::Symbol extent(std::size_t dimension) const {
    return dimensions_[dimension].extent;
  }
  [[nodiscard]] DimensionSet all() const { return (DimensionSet{1} << rank()) - 1; }
  [[nodiscard]] DimensionSet parallel() const { return all() & ~reduced; }
  static std::vector<int> list(DimensionSet set);

  DimensionSet reduced = 0;

 private:
  struct Dimension {
    ir::Symbol extent;
    std::size_t axis;
    std::size_t factor;
  };

  [[nodiscard]] std::size_t covered(ir::Symbol extent, std::span<const int> dimensions) const;
  void try_split(int dimension, std::span<const ir::Symbol> shape);
  Index count_through(Sizes& sizes, std::span<const int> dimensions) const;

  const Factorings& factorings_;
  std::vector<std::vector<ir::Symbol>> factors_;  // For each axis added, how it has been split.
  std::size_t axes_added_ = 0;
  std::vector<Dimension> dimensions_;
  bool was_split_ = false;
};

}  // namespace kfuse::fusion
