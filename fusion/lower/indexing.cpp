#include "fusion/lower/indexing.hpp"

#include <algorithm>
#include <utility>

namespace kfuse::fusion {

DimensionSet dimensions_of(const Indices& indices) {
  DimensionSet set = 0;
  for (const Index& index : indices) {
    for (const Term& term : index.terms) {
      if (!term.computed) set |= DimensionSet{1} << term.source;
    }
  }
  return set;
}

bool is_bijective(const Indices& indices) { return std::ranges::all_of(indices, &Index::whole); }

void accumulate(Sizes& sizes, Index& sum, const Index& index, SizeId scale) {
  sum.offset = sizes.add(sum.offset, sizes.multiply(index.offset, scale));
  for (const Term& term : index.terms) {
    sum.terms.push_back({term.source, sizes.multiply(term.scale, scale), term.computed});
  }
  sum.whole = sum.whole && index.whole;
  sum.guarded = sum.guarded || index.guarded;
  sum.windowed = sum.windowed || index.windowed;
}

Indices broadcast_indices(const ir::Node& operand, const Indices& indices) {
  Indices result(operand.rank);
  for (std::size_t axis = 0; axis < operand.rank; ++axis) {
    if (operand.extents[axis] == ir::extent_one) continue;
    result[axis] = indices[indices.size() - operand.rank + axis];
  }
  return result;
}

Indices view_indices(Sizes& sizes, const ir::Node& view, const ir::Node& operand,
                     const Indices& indices) {
  if (view.op == ir::Op::contiguous) return indices;
  Indices result(operand.rank);
  if (view.op == ir::Op::window) {
    std::copy_n(indices.begin(), operand.rank, result.begin());
    Index& along = result[view.axes[0]];
    accumulate(sizes, along, indices.back(), Sizes::one);
    along.whole = false;
    along.windowed = true;
    return result;
  }
  for (std::size_t axis = 0; axis < view.rank; ++axis) {
    const std::uint8_t code = view.axes[axis];
    if (view.op != ir::Op::slice) {
      if (code == ir::no_axis) continue;
      // Horner's rule: a split gives one operand axis several result axes, outermost first.
      const Index outer = std::exchange(result[code], {});
      accumulate(sizes, result[code], outer, sizes.extent(view.extents[axis]));
      accumulate(sizes, result[code], indices[axis], Sizes::one);
    } else if (code == ir::whole_axis) {
      result[axis] = indices[axis];
    } else {
      result[axis].offset = sizes.number(view, 2 * axis);
      result[axis].whole = false;
      accumulate(sizes, result[axis], indices[axis],
                 code == ir::unit_step ? Sizes::one : sizes.number(view, 2 * axis + 1));
    }
  }
  return result;
}

}  // namespace kfuse::fusion
