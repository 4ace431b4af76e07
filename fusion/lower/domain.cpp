#include "fusion/lower/domain.hpp"

#include <algorithm>
#include <bit>

namespace kfuse::fusion {

using ir::Symbol;

namespace {

void add(Factorings& factorings, Symbol product, std::span<const Symbol> factors) {
  const auto [first, last] = factorings.equal_range(product);
  const auto is_same = [&](const auto& entry) { return std::ranges::equal(entry.second, factors); };
  if (factors.size() > 1 && std::none_of(first, last, is_same))
    factorings.emplace(product, std::vector(factors.begin(), factors.end()));
}

/// If an extent is both [a, b] and [a, c, d], then b is [c, d].
void add_implied(Factorings& factorings) {
  const Factorings shown = factorings;
  for (const auto& [product, coarse] : shown) {
    for (auto [entry, last] = shown.equal_range(product); entry != last; ++entry) {
      const std::vector<Symbol>& fine = entry->second;
      const auto [one, rest] = std::ranges::mismatch(coarse, fine);
      if (coarse.end() - one == 1) add(factorings, *one, {rest, fine.end()});
    }
  }
}

}  // namespace

Factorings find_factorings(const ir::Structure& graph) {
  Factorings factorings;
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& view = graph[id];
    if (view.op != ir::Op::split && view.op != ir::Op::merge) continue;
    const ir::Node& operand = graph[graph.operands(id)[0]];
    const ir::Node& fine = view.op == ir::Op::split ? view : operand;
    const ir::Node& coarse = view.op == ir::Op::split ? operand : view;
    for (std::size_t axis = 0; axis < coarse.rank; ++axis) {
      std::vector<Symbol> factors;
      for (std::size_t part = 0; part < fine.rank; ++part) {
        if (view.axes[part] == axis) factors.push_back(fine.extents[part]);
      }
      add(factorings, coarse.extents[axis], factors);
    }
  }
  add_implied(factorings);
  return factorings;
}

void Domain::restart() {
  axes_added_ = 0;
  dimensions_.clear();
  reduced = 0;
  was_split_ = false;
}

std::vector<int> Domain::list(DimensionSet set) {
  std::vector<int> dimensions;
  for (; set != 0; set &= set - 1) dimensions.push_back(std::countr_zero(set));
  return dimensions;
}

Index Domain::count_through(Sizes& sizes, std::span<const int> dimensions) const {
  Index index;
  for (const int dimension : dimensions) {
    const SizeId inner = sizes.extent(extent(static_cast<std::size_t>(dimension)));
    for (Term& term : index.terms) term.scale = sizes.multiply(term.scale, inner);
    index.terms.push_back({dimension, Sizes::one});
  }
  return index;
}

std::optional<Indices> Domain::add_axes(Sizes& sizes, std::span<const Symbol> shape) {
  Indices indices;
  for (const Symbol extent : shape) {
    std::vector<int> added;
    if (extent != ir::extent_one) {
      const std::size_t axis = axes_added_++;
      if (axis == factors_.size()) factors_.push_back({extent});
      for (std::size_t factor = 0; factor < factors_[axis].size(); ++factor) {
        added.push_back(static_cast<int>(rank()));
        dimensions_.push_back({factors_[axis][factor], axis, factor});
      }
    }
    indices.push_back(count_through(sizes, added));
  }
  if (rank() > ir::max_dimensions) return std::nullopt;
  return indices;
}

/// How many of the leading `dimensions` multiply to `extent`, or 0 if no factoring shows it. The
/// recursion is shallow: each factor is at most half of its product.
std::size_t Domain::covered(Symbol extent, std::span<const int> dimensions) const {
  if (dimensions.empty()) return 0;
  if (this->extent(static_cast<std::size_t>(dimensions[0])) == extent) return 1;
  for (auto [entry, last] = factorings_.equal_range(extent); entry != last; ++entry) {
    std::size_t used = 0;
    const bool all_found = entry->second.size() <= dimensions.size() &&
                           std::ranges::all_of(entry->second, [&](Symbol factor) {
                             const std::size_t count = covered(factor, dimensions.subspan(used));
                             used += count;
                             return count > 0;
                           });
    if (all_found) return used;
  }
  return 0;
}

/// Splits `dimension` if it is known to be the product of the leading extents of `shape`.
void Domain::try_split(int dimension, std::span<const Symbol> shape) {
  std::vector<Symbol> wanted(shape.begin(), shape.end());
  std::erase(wanted, ir::extent_one);
  const Dimension& old = dimensions_[static_cast<std::size_t>(dimension)];
  for (auto [entry, last] = factorings_.equal_range(old.extent); entry != last; ++entry) {
    const std::vector<Symbol>& parts = entry->second;
    if (std::ranges::mismatch(parts, wanted).in1 != parts.end()) continue;
    std::vector<Symbol>& factors = factors_[old.axis];
    const auto position = factors.erase(factors.begin() + static_cast<std::ptrdiff_t>(old.factor));
    factors.insert(position, parts.begin(), parts.end());
    was_split_ = true;
    return;
  }
}

std::optional<Indices> Domain::lay_out(Sizes& sizes, std::span<const int> dimensions,
                                       std::span<const Symbol> shape) {
  if (was_split_) return std::nullopt;
  Indices indices(shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == ir::extent_one) continue;
    const std::size_t count = covered(shape[axis], dimensions);
    if (count == 0) {
      if (!dimensions.empty()) try_split(dimensions[0], shape.subspan(axis));
      return std::nullopt;
    }
    indices[axis] = count_through(sizes, dimensions.first(count));
    dimensions = dimensions.subspan(count);
  }
  if (!dimensions.empty()) return std::nullopt;
  return indices;
}

}  // namespace kfuse::fusion
