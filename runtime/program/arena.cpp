#include "runtime/program/arena.hpp"

#include <map>
#include <queue>
#include <set>

namespace kfuse::runtime {
namespace {

/// The free stretches below the arena's end. Neighbours are joined.
class Gaps {
 public:
  /// The smallest that fits, or else from the end, which it moves.
  std::size_t take(std::size_t bytes, std::size_t& end) {
    if (const auto best = by_size_.lower_bound({bytes, 0}); best != by_size_.end()) {
      const auto [size, offset] = *best;
      erase(offset);
      if (size > bytes) insert(offset + bytes, size - bytes);
      return offset;
    }
    const std::size_t offset = start_of_gap_before(end);
    erase(offset);
    end = offset + bytes;
    return offset;
  }

  void give_back(std::size_t offset, std::size_t bytes) {
    const std::size_t start = start_of_gap_before(offset);
    const std::size_t stop = offset + bytes + erase(offset + bytes);
    erase(start);
    insert(start, stop - start);
  }

 private:
  /// Or `offset` itself, if no gap ends there.
  [[nodiscard]] std::size_t start_of_gap_before(std::size_t offset) const {
    auto gap = by_offset_.lower_bound(offset);
    if (gap == by_offset_.begin()) return offset;
    --gap;
    return gap->first + gap->second == offset ? gap->first : offset;
  }

  void insert(std::size_t offset, std::size_t bytes) {
    by_offset_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }

  /// Returns the size of the gap that started there, if any did.
  std::size_t erase(std::size_t offset) {
    const auto gap = by_offset_.extract(offset);
    if (gap.empty()) return 0;
    by_size_.erase({gap.mapped(), offset});
    return gap.mapped();
  }

  std::map<std::size_t, std::size_t> by_offset_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
};

}  // namespace

ArenaLayout::ArenaLayout(std::span<const Lifetime> lifetimes) {
  const auto room_for = [&](std::size_t i) {
    return (lifetimes[i].bytes + alignment - 1) / alignment * alignment;
  };
  using Ending = std::pair<std::size_t, std::size_t>;  // The last step, and the index.
  std::priority_queue<Ending, std::vector<Ending>, std::greater<>> live;
  Gaps gaps;
  for (std::size_t i = 0; i < lifetimes.size(); ++i) {
    for (; !live.empty() && live.top().first < lifetimes[i].first_step; live.pop())
      gaps.give_back(offsets[live.top().second], room_for(live.top().second));
    offsets.push_back(gaps.take(room_for(i), bytes));
    live.emplace(lifetimes[i].last_step, i);
  }
}

}  // namespace kfuse::runtime
