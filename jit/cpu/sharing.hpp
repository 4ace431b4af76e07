#pragma once

// How a launch's tiles are shared out among threads.

#include "jit/backend.hpp"
#include "jit/cpu/threads.hpp"

#include <algorithm>
#include <array>
#include <atomic>

namespace kfuse::jit::cpu {

/// A thread is woken for this much work or more: about 6 microseconds on an AMD EPYC (Zen 3).
inline constexpr std::int64_t work_per_thread = 1 << 18;

/// How many threads the work is worth.
inline std::int64_t shares_of(std::int64_t work, const ir::Tuning& tuning) {
  const std::int64_t shares = work / work_per_thread;
  // Far from the threshold, only a disturbed timing could favour the other choice.
  if (shares >= 8 || 8 * work < work_per_thread) return shares;
  return tuning.decided(ir::Knob::threads, shares > 1) ? std::max<std::int64_t>(shares, 2)
                                                       : std::min<std::int64_t>(shares, 1);
}

/// Numbered tiles. Each thread starts on the share that it had last time, so that from one launch
/// to the next a core goes over the memory that its cache holds. It then helps with the others'
/// shares.
class Tiles {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only the shares in use are set.
  Tiles(std::int64_t first, std::int64_t end, int workers)
      : count_(std::min(workers, most_shares)) {
    for (int i = 0; i < count_; ++i) {
      at(i) = {first + (end - first) * i / count_, first + (end - first) * (i + 1) / count_, false};
    }
  }

  void take(const auto& run_tile) {
    if (count_ == 1) {
      for (std::int64_t i = shares_[0].next; i < shares_[0].end; ++i) run_tile(i);
      return;
    }
    for (int tried = 0; tried < count_; ++tried, home = (home + 1) % count_) {
      if (!std::atomic_ref(at(home).is_claimed).exchange(true, std::memory_order_relaxed)) break;
    }
    for (int turn = 0, first = home; turn < count_; ++turn) take(at(first + turn), run_tile);
  }

 private:
  struct alignas(64) Share {
    std::int64_t next;
    std::int64_t end;
    bool is_claimed;
  };

  static constexpr int most_shares = 64;
  // A thread takes one part in this many of what is left of a share. So the pieces shrink to single
  // tiles, and the threads finish together even if one starts late or is interrupted.
  static constexpr std::int64_t parts_of_a_share = 4;

  static inline thread_local int home = 0;

  Share& at(int i) { return shares_[static_cast<std::size_t>(i % count_)]; }

  static void take(Share& share, const auto& run_tile) {
    const std::atomic_ref next(share.next);
    for (std::int64_t end = 0; end < share.end;) {
      std::int64_t begin = next.load(std::memory_order_relaxed);
      do {
        if (begin == share.end) return;
        end = begin + std::max<std::int64_t>((share.end - begin) / parts_of_a_share, 1);
      } while (!next.compare_exchange_weak(begin, end, std::memory_order_relaxed));
      for (std::int64_t i = begin; i < end; ++i) run_tile(i);
    }
  }

  int count_;
  std::array<Share, most_shares> shares_;
};

/// Calls `body(worker, tiles)` on each worker. Long work goes in rounds, between which it may be
/// interrupted.
void share_out(Threads& threads, int workers, std::int64_t count, std::int64_t work,
               bool (*is_interrupted)(), const auto& body) {
  constexpr std::int64_t work_between_looks = std::int64_t{1} << 31;  // 50 ms of a thread.
  std::int64_t at_once = count;
  if (is_interrupted != nullptr && work > work_between_looks)
    at_once = workers * std::max<std::int64_t>(count / (work / work_between_looks), 1);
  for (std::int64_t first = 0; first < count; first += at_once) {
    if (first > 0 && is_interrupted()) throw Interrupted();
    Tiles tiles(first, std::min(first + at_once, count), workers);
    if (workers == 1) {
      body(0, tiles);
    } else {
      threads.run(workers, [&body, &tiles](int worker) { body(worker, tiles); });
    }
  }
}

}  // namespace kfuse::jit::cpu
