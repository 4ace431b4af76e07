#pragma once

#include "runtime/exec/services.hpp"

#include <chrono>

namespace kfuse::runtime {

/// Adds the time that it lives to a counter, less that of any other inside it on this thread. It
/// reads no clock unless something is listening to the engine.
class HostTime {
 public:
  /// With no counter, the time is only taken out of the one around it.
  HostTime(Services& engine, fusion::FusionStats::Counter counter) {
    if (!engine.instruments.are_on()) [[likely]]
      return;
    stats_ = &engine.stats;
    counter_ = counter;
    outer_ = std::exchange(innermost, this);
    start_ = Clock::now();
  }
  HostTime(const HostTime&) = delete;
  HostTime& operator=(const HostTime&) = delete;

  ~HostTime() {
    if (stats_ == nullptr) [[likely]]
      return;
    const std::chrono::nanoseconds taken = Clock::now() - start_;
    innermost = outer_;
    if (outer_ != nullptr) outer_->inner_ += taken;
    if (counter_ != nullptr)
      stats_->add(counter_, static_cast<std::uint64_t>((taken - inner_).count()));
  }

 private:
  using Clock = std::chrono::steady_clock;

  static inline thread_local HostTime* innermost = nullptr;

  fusion::FusionStats* stats_ = nullptr;
  fusion::FusionStats::Counter counter_ = nullptr;
  HostTime* outer_ = nullptr;
  Clock::time_point start_;
  std::chrono::nanoseconds inner_{};
};

}  // namespace kfuse::runtime
