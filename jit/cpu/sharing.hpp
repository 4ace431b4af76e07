#pragma once

// How a launch's tiles are shared out among threads.

#include "jit/backend.hpp"
#include "jit/cpu/threads.hpp"

#include <algorithm>
#include <atomic>

namespace kfuse::jit::cpu {

/// A thread is woken for this much work or more: about 6 microseconds on an AMD EPYC (Zen 3).
inline constexpr std::int64_t work_per_thread = 1 << 18;

/// Numbered tiles, of which each worker takes some at a time until none is left.
class Tiles {
 public:
  Tiles(std::int64_t first, std::int64_t end, int workers)
      : next_(first), end_(end), parts_(workers == 1 ? 1 : workers * parts_of_a_share) {}

  void take(const auto& run_tile) {
    for (std::int64_t end = 0; end < end_;) {
      std::int64_t begin = next_.load(std::memory_order_relaxed);
      do {
        if (begin == end_) return;
        end = begin + std::max<std::int64_t>((end_ - begin) / parts_, 1);
      } while (!next_.compare_exchange_weak(begin, end, std::memory_order_relaxed));
      for (std::int64_t i = begin; i < end; ++i) run_tile(i);
    }
  }

 private:
  // A thread takes one part in this many of its share of what is left. So the pieces shrink to
  // single tiles, and the threads finish together even if one starts late or is interrupted.
  static constexpr std::int64_t parts_of_a_share = 3;

  std::atomic<std::int64_t> next_;
  std::int64_t end_;
  std::int64_t parts_;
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
