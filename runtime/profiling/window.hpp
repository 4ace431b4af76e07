#pragma once

// The latest samples of one kernel on one device in one size class, and what they give away.

#include "runtime/profiling/listener.hpp"

#include <kfuse/monitor.hpp>

#include <array>
#include <deque>
#include <ranges>

namespace kfuse::runtime::profiling {

/// What a launch usually takes. Sizes within a class differ, and time may follow them or, where the
/// launch itself dominates, not at all. So anything between those two counts as usual.
struct Usual {
  double seconds = 0;
  double seconds_per_weight = 0;

  /// How many times the usual a launch took.
  [[nodiscard]] double ratio(double its_seconds, double weight) const;
};

/// The time of all the launches that a monitor has heard of.
struct Spending {
  double seconds = 0;
  double lost_seconds = 0;  ///< What degraded kernels took beyond their usual.
};

class Window {
 public:
  struct Finding {
    AlertType type;
    Severity severity;
    std::string message;
  };

  std::vector<Finding> add(const Sample& sample, const MonitorOptions& options, Spending& spending);

  /// Fills in the count, the trend and the statistics.
  void describe(KernelWindow& window, const MonitorOptions& options,
                const std::optional<DevicePeak>& peak) const;
  [[nodiscard]] std::int64_t count() const { return std::ssize(points_); }
  /// The medians of elements and of seconds.
  [[nodiscard]] std::pair<double, double> typical() const;

 private:
  struct Point {
    double seconds;
    double weight;
    double instructions;
    std::int64_t elements;
    std::optional<std::int64_t> bytes;
    std::optional<std::int64_t> flops;
    std::optional<double> occupancy;
    double spent_before;  ///< By all the monitor's launches.
  };
  using Points = std::ranges::subrange<std::deque<Point>::const_iterator>;

  /// An alert rings when its condition starts, and not again until that has ended.
  struct Bell {
    std::optional<Severity> holding;
    std::optional<Severity> last;
    double last_time = 0;
  };
  struct Moment {
    double time;
    Spending spending;
  };
  struct Judging;

  [[nodiscard]] Points latest(std::int64_t wanted) const;
  static Points without_stale(const Judging& judging);
  static Usual usual_of(const Points& points);
  [[nodiscard]] Trend trend(const MonitorOptions& options) const;
  void remember(const Usual& block);
  void settle_baseline();

  bool rings(AlertType type, Severity severity, const Judging& judging);
  void release(AlertType type) { bells_[static_cast<std::size_t>(type)].holding.reset(); }
  void judge_slowdown(const Usual& baseline, Judging& judging);
  void judge_degradation(Usual baseline, Judging& judging);
  void judge_variation(const Usual& block, Judging& judging);
  void judge_bandwidth(Judging& judging);
  void judge_occupancy(Judging& judging);

  std::deque<Point> points_;
  std::int64_t seen_ = 0;
  // The medians of blocks of samples, evenly spread over the window's whole life.
  std::vector<Usual> history_;
  std::int64_t history_stride_ = 1;
  std::optional<Usual> baseline_;
  double drift_ = 0;     // How far those medians typically lie from the baseline, as a share of it.
  double slowness_ = 1;  // Times the baseline, while it is degraded.
  // Since when the recent launches have been over each of the two limits.
  std::optional<Moment> degraded_since_;
  std::optional<Moment> critical_since_;
  double last_variation_ = 0;
  std::array<Bell, 5> bells_;
};

}  // namespace kfuse::runtime::profiling
