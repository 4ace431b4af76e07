#pragma once

#include "runtime/lazy/node.hpp"

#include <bit>

namespace kfuse::runtime {

/// A context's views and guests, by address. Most are gone before anything is overwritten, so a new
/// one only joins a list, which a search sorts in once it is long. Guarded by the context's mutex.
class AliasIndex {
 public:
  void add(Node& node) noexcept { unsorted_.push_back(node); }
  /// Also takes a node off any other list.
  void remove(Node& node) noexcept {
    NodeList::remove(node);
    if (node.by_address) sorted_.erase(*node.by_address);
    node.by_address.reset();
  }
  [[nodiscard]] bool empty() const { return unsorted_.empty() && sorted_.empty(); }

  /// Visits all that may lie on the regions, some of them twice, and a few others.
  void for_each_near(const ir::RegionSet& regions, const auto& visit) {
    int unsorted = 0;
    unsorted_.for_each([&](Node& node) {
      ++unsorted;
      visit(node);
    });
    if (!sorted_.empty()) {
      regions.for_each([&](const ir::Region& region) { for_each_sorted_near(region, visit); });
    }
    if (unsorted > most_unsorted) sort_in();
  }

 private:
  static constexpr int most_unsorted = 32;

  void for_each_sorted_near(const ir::Region& region, const auto& visit) const {
    for (std::uint64_t classes = size_classes_; classes != 0; classes &= classes - 1) {
      const int size_class = std::countr_zero(classes);
      const std::uintptr_t reach = std::min(region.begin, std::uintptr_t{1} << size_class);
      const auto last = sorted_.lower_bound({size_class, region.end});
      for (auto each = sorted_.lower_bound({size_class, region.begin - reach}); each != last;
           ++each)
        visit(*each->second);
    }
  }

  void sort_in() {
    while (!unsorted_.empty()) {
      Node& node = unsorted_.front();
      const ir::Region region = node.region();
      const int size_class =
          std::min(static_cast<int>(std::bit_width(region.end - region.begin)), 63);
      node.by_address = sorted_.emplace(std::pair(size_class, region.begin), &node);
      size_classes_ |= std::uint64_t{1} << size_class;
      NodeList::remove(node);
    }
  }

  NodeList unsorted_;
  NodesByAddress sorted_;
  std::uint64_t size_classes_ = 0;  // A bit for each that has been used.
};

}  // namespace kfuse::runtime
