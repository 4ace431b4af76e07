#pragma once

#include <cstdint>
#include <vector>

namespace kfuse::fusion {

/// A sequence of the numbers below some count, in which one can be moved and two compared quickly.
/// Each has a label, and labels are spread out again where they get crowded (as Dietz and Sleator
/// do).
class Order {
 public:
  using Item = std::uint32_t;

  /// In rising order.
  explicit Order(Item count) : links_(count + 2), first_(count), last_(count + 1) {
    const std::uint64_t spacing = end_label / (count + 1);
    links_[first_] = {0, first_, count > 0 ? 0 : last_};
    links_[last_] = {end_label, count > 0 ? count - 1 : first_, last_};
    for (Item i = 0; i < count; ++i)
      links_[i] = {spacing * (i + 1), i > 0 ? i - 1 : first_, i + 1 < count ? i + 1 : last_};
  }

  [[nodiscard]] std::uint64_t label(Item item) const { return links_[item].label; }

  void move_after(Item item, Item place) {
    if (item == place) return;
    links_[links_[item].previous].next = links_[item].next;
    links_[links_[item].next].previous = links_[item].previous;
    make_room_after(place);
    const Item next = links_[place].next;
    links_[item] = {label(place) + (label(next) - label(place)) / 2, place, next};
    links_[place].next = links_[next].previous = item;
  }
  void move_before(Item item, Item place) { move_after(item, links_[place].previous); }

 private:
  struct Link {
    std::uint64_t label;
    Item previous;
    Item next;
  };

  static constexpr std::uint64_t end_label = std::uint64_t{1} << 63;

  void make_room_after(Item place) {
    Item low = place;
    Item high = links_[place].next;
    std::uint64_t gaps = 1;
    for (; label(high) - label(low) < 2 * gaps * gaps; ++gaps) {
      if (high != last_) {
        high = links_[high].next;
      } else {
        low = links_[low].previous;
      }
    }
    const std::uint64_t spacing = (label(high) - label(low)) / gaps;
    for (Item each = links_[low].next; each != high; each = links_[each].next)
      links_[each].label = label(links_[each].previous) + spacing;
  }

  std::vector<Link> links_;
  Item first_;  // These two stand at the ends.
  Item last_;
};

}  // namespace kfuse::fusion
