#pragma once

#include <kfuse/stats.hpp>

#include <atomic>
#include <cstdint>

namespace kfuse::fusion {

/// The live counters. Each is a relaxed atomic, so a snapshot is exact once work has stopped.
class FusionStats {
 public:
  using Counter = std::uint64_t FusionStatsSnapshot::*;

  void set_tracking(bool on) { tracking_.store(on, std::memory_order_relaxed); }
  [[nodiscard]] bool tracking() const { return tracking_.load(std::memory_order_relaxed); }

  void add(Counter counter, std::uint64_t amount = 1) {
    if (amount != 0 && tracking()) {
      std::atomic_ref(counters_.*counter).fetch_add(amount, std::memory_order_relaxed);
    }
  }

  void add(const FusionStatsSnapshot& amounts);

  /// The counters, with the gauges left at 0.
  [[nodiscard]] FusionStatsSnapshot snapshot();
  void reset();

 private:
  std::atomic<bool> tracking_ = true;
  alignas(64) FusionStatsSnapshot counters_;
};

}  // namespace kfuse::fusion
