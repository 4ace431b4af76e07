#pragma once

#include "runtime/exec/services.hpp"

#include <chrono>

namespace kfuse::runtime {

/// Adds the time that it lives to the stats and to any profile, less that of any other inside it on
/// this thread. It reads no clock unless something is listening to the engine.
class HostTime {
 public:
  /// Where the time is added up.
  struct Kind {
    std::uint64_t FusionStatsSnapshot::* counter;
    double ProfileTotals::* total;
  };
  static constexpr Kind recording{&FusionStatsSnapshot::record_nanoseconds,
                                  &ProfileTotals::record_seconds};
  static constexpr Kind planning{&FusionStatsSnapshot::plan_nanoseconds,
                                 &ProfileTotals::plan_seconds};
  static constexpr Kind launching{&FusionStatsSnapshot::launch_nanoseconds,
                                  &ProfileTotals::launch_seconds};
  /// Its time is only taken out of the one around it.
  static constexpr Kind counted_elsewhere{nullptr, nullptr};

  HostTime(Services& engine, const Kind& kind) {
    if (!engine.instruments.are_on()) [[likely]]
      return;
    engine_ = &engine;
    kind_ = &kind;
    outer_ = std::exchange(innermost, this);
    start_ = Clock::now();
  }
  HostTime(const HostTime&) = delete;
  HostTime& operator=(const HostTime&) = delete;

  ~HostTime() {
    if (engine_ == nullptr) [[likely]]
      return;
    const std::chrono::nanoseconds taken = Clock::now() - start_;
    innermost = outer_;
    if (outer_ != nullptr) outer_->inner_ += taken;
    if (kind_->counter == nullptr) return;
    const std::chrono::nanoseconds own = taken - inner_;
    engine_->stats.add(kind_->counter, static_cast<std::uint64_t>(own.count()));
    engine_->instruments.spend(kind_->total, std::chrono::duration<double>(own).count());
  }

 private:
  using Clock = std::chrono::steady_clock;

  static inline thread_local HostTime* innermost = nullptr;

  Services* engine_ = nullptr;
  const Kind* kind_ = nullptr;
  HostTime* outer_ = nullptr;
  Clock::time_point start_;
  std::chrono::nanoseconds inner_{};
};

}  // namespace kfuse::runtime
