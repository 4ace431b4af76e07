#pragma once

// Sums that the profiler and the monitor both keep, in bounded memory.

#include <kfuse/launch_record.hpp>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

namespace kfuse::runtime::profiling {

/// Work over the time of those launches whose work is known.
class WorkTally {
 public:
  void add(double seconds, std::optional<std::int64_t> bytes, std::optional<std::int64_t> flops) {
    bytes_.add(seconds, bytes);
    flops_.add(seconds, flops);
  }
  void add(const LaunchRecord& record) {
    add(record.seconds, record.bytes, record.estimated_flops);
  }

  [[nodiscard]] std::optional<std::int64_t> bytes() const {
    if (!bytes_.known) return std::nullopt;
    return static_cast<std::int64_t>(std::min(bytes_.amount, 0x1p62));
  }
  [[nodiscard]] bool has_rates() const { return bytes_.seconds > 0 || flops_.seconds > 0; }

  [[nodiscard]] Throughput throughput(const std::optional<DevicePeak>& peak) const {
    Throughput rates{.gb_per_second = bytes_.billions_per_second(),
                     .estimated_gflop_per_second = flops_.billions_per_second()};
    if (peak && rates.gb_per_second)
      rates.bandwidth_share = *rates.gb_per_second / peak->gb_per_second;
    if (peak && rates.estimated_gflop_per_second)
      rates.estimated_compute_share = *rates.estimated_gflop_per_second / peak->gflop_per_second;
    return rates;
  }

 private:
  struct Sum {
    bool known = false;
    double amount = 0;
    double seconds = 0;

    void add(double more_seconds, std::optional<std::int64_t> more) {
      if (!more) return;
      known = true;
      amount += static_cast<double>(*more);
      seconds += more_seconds;
    }
    [[nodiscard]] std::optional<double> billions_per_second() const {
      return seconds > 0 ? std::optional(amount / seconds / 1e9) : std::nullopt;
    }
  };

  Sum bytes_;
  Sum flops_;
};

/// The time that some spans cover. They come roughly in order, so only the latest are compared.
class BusyTime {
 public:
  void add(double start, double end) {
    auto last = spans_.end();
    while (last != spans_.begin() && std::prev(last)->start > end) --last;
    auto first = last;
    while (first != spans_.begin() && std::prev(first)->end >= start) {
      --first;
      seconds_ -= first->end - first->start;
      start = std::min(start, first->start);
      end = std::max(end, first->end);
    }
    spans_.insert(spans_.erase(first, last), {start, end});
    seconds_ += end - start;
    if (spans_.size() == 2 * remembered) spans_.erase(spans_.begin(), spans_.begin() + remembered);
  }

  [[nodiscard]] double seconds() const { return seconds_; }
  /// A host's records may claim more time than there was.
  [[nodiscard]] double share_of(double wall_seconds) const {
    return wall_seconds > 0 ? std::min(seconds_ / wall_seconds, 1.0) : 0;
  }

 private:
  struct Span {
    double start;
    double end;
  };
  static constexpr std::size_t remembered = 1024;

  std::vector<Span> spans_;  // Apart, and in order.
  double seconds_ = 0;
};

/// The time for which a listener has run.
class WallTime {
 public:
  void set_running(bool running, double now) {
    closed_ = seconds(now);
    mark_ = std::max(mark_, now);
    running_ = running;
  }
  void clear(double now) {
    closed_ = 0;
    mark_ = now;
  }
  /// A GPU may still be at work after the stop.
  void cover(double end) {
    if (running_ || end <= mark_) return;
    closed_ += end - mark_;
    mark_ = end;
  }
  [[nodiscard]] double seconds(double now) const {
    return closed_ + (running_ ? std::max(now - mark_, 0.0) : 0);
  }

 private:
  bool running_ = false;
  double closed_ = 0;
  double mark_ = std::numeric_limits<double>::lowest();  // Up to when `closed_` counts.
};

}  // namespace kfuse::runtime::profiling
