#pragma once

// Strided memory: what views do to it, and whether two pieces of it meet.

#include "ir/operation.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace kfuse::ir {

/// The place of a tensor's elements, given its shape and dtype.
struct Placement {
  std::byte* data = nullptr;  ///< Element 0.
  Strides strides;
};

Strides contiguous_strides(const Shape& shape);
/// The axes from the outermost in memory to the innermost, if those in the set go last.
Dims order_with_last(std::size_t rank, AxisSet inner);
/// Of memory that has no gaps, in that order.
Strides dense_strides(const Shape& shape, AxisSet inner);
bool is_contiguous(const Shape& shape, const Strides& strides);
/// Refuses strides of the wrong rank, or that reach further than an offset can say.
void check_strides(std::string_view op, const Shape& shape, const Strides& strides);

/// Where the window of a slice or a slice_update lies.
Placement place_slice(const Operation& slice, Placement base);
/// Where `view` lies if its operand lies at `base`. Null if no strides describe it.
std::optional<Placement> place_view(const Operation& view, const Shape& base_shape,
                                    const Placement& base);

/// A set of bytes.
struct Region {
  Region(const Shape& extents, DType dtype, const Placement& placement);

  std::uintptr_t first = 0;  ///< Of element 0.
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  std::int64_t element_bytes;
  Shape shape;
  Strides strides;
};

/// False only if they surely share no byte. It tells interleaved and windowed regions apart.
bool may_overlap(const Region& a, const Region& b);
/// Whether each index names the same bytes in both.
bool coincide(const Region& a, const Region& b);
/// False only if every index has bytes of its own.
bool may_overlap_itself(const Region& region);

/// Many regions, searched by address.
class RegionSet {
 public:
  void clear() { entries_.clear(); }
  /// Call `sort` after the last.
  void add(const Region& region, std::uint32_t tag) { entries_.push_back({region, tag, 0}); }
  void sort();
  [[nodiscard]] bool empty() const { return entries_.empty(); }

  void for_each(const auto& visit) const {
    for (const Entry& entry : entries_) visit(entry.region);
  }

  /// Calls `visit(other, tag)` for each region that may overlap `region`.
  void for_each_overlap(const Region& region, const auto& visit) const {
    auto entry = std::ranges::partition_point(
        entries_, [&](const Entry& e) { return e.reach <= region.begin; });
    for (; entry != entries_.end() && entry->region.begin < region.end; ++entry) {
      if (may_overlap(entry->region, region)) visit(entry->region, entry->tag);
    }
  }

  [[nodiscard]] bool overlaps(const Region& region) const {
    bool found = false;
    for_each_overlap(region, [&](const Region&, std::uint32_t) { found = true; });
    return found;
  }

 private:
  struct Entry {
    Region region;
    std::uint32_t tag;
    std::uintptr_t reach;  ///< The highest end of this and all earlier entries.
  };

  std::vector<Entry> entries_;
};

}  // namespace kfuse::ir
