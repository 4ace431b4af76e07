#pragma once

// A tensor's indices as affine functions of a kernel's dimensions, and how views change them.

#include "fusion/lower/sizes.hpp"
#include "ir/kernel.hpp"

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace kfuse::fusion {

/// `scale` times a dimension's counter, or times a value that the kernel computes.
struct Term {
  std::int32_t source;
  SizeId scale;
  bool computed = false;

  auto operator<=>(const Term&) const = default;
};

/// The index on one axis. The default is that of an axis of extent 1.
struct Index {
  SizeId offset = Sizes::zero;
  std::vector<Term> terms;
  bool whole = true;      ///< Its dimensions, in order, count through the axis exactly once.
  bool guarded = false;   ///< It is in range only where the current guard holds.
  bool windowed = false;  ///< Several points may have it, as windows overlap.

  auto operator<=>(const Index&) const = default;
};

using Indices = std::vector<Index>;

/// A set of dimensions, one bit each.
using DimensionSet = std::uint32_t;

DimensionSet dimensions_of(const Indices& indices);
/// Whether the indices visit each element of their tensor exactly once.
bool is_bijective(const Indices& indices);
/// `sum += scale * index`.
void accumulate(Sizes& sizes, Index& sum, const Index& index, SizeId scale);
/// The indices of an operand that is broadcast against a result at `indices`.
Indices broadcast_indices(const ir::Node& operand, const Indices& indices);
/// The operand's indices for any view but a merge, which needs the Domain.
Indices view_indices(Sizes& sizes, const ir::Node& view, const ir::Node& operand,
                     const Indices& indices);

}  // namespace kfuse::fusion
