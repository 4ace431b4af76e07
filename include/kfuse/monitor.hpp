#pragma once

// Hearing when a kernel gets slower.

#include <kfuse/engine.hpp>
#include <kfuse/export.hpp>
#include <kfuse/launch_record.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kfuse {

struct MonitorOptions {
  /// Samples that a window keeps. Alerts judge half as many at a time, or `min_samples` if more.
  std::int64_t window_samples = 100;
  std::int64_t min_samples = 5;  ///< A window with fewer has no statistics.
  double trend_change = 0.05;

  // Times the baseline.
  double degradation_ratio = 1.2;
  double critical_ratio = 2;
  double slowdown_ratio = 3;  ///< For a single launch.
  /// How long a degradation must last to ring. A quarter of it will do past 1.25 times
  /// `critical_ratio`, and is also what a single launch must lose.
  double sustain_seconds = 2;
  /// The share of all launches' time that must be lost to degraded kernels meanwhile.
  double min_lost_share = 0.1;

  // These say how a kernel is, not that it has changed, so a steady program can draw their alerts.
  // Each is off at 0.
  double min_bandwidth_share = 0;  ///< Of the device's peak, once `Engine::peak` has given that.
  double min_occupancy = 0;
  /// A shorter launch is not expected to fill the device, so those two do not apply to it.
  double short_launch_seconds = 100e-6;
  double max_variation = 0;  ///< Standard deviation over mean.

  /// A window does not repeat an alert within this time, unless it has become more severe.
  double quiet_seconds = 60;
};

enum class Trend : std::uint8_t { insufficient, stable, improving, degrading };

/// The latest launches of one kernel on one device, in one size class.
struct KernelWindow {
  std::string name;
  std::uint64_t kernel_id = 0;
  std::string device;
  std::int64_t size_class = 0;  ///< A power of two: from this many elements to under twice as many.
  std::int64_t count = 0;
  Trend trend = Trend::insufficient;  ///< The last five samples against the five before.

  // Absent below `min_samples`.
  std::optional<double> mean_seconds;
  std::optional<double> min_seconds;
  std::optional<double> max_seconds;
  std::optional<double> stddev_seconds;
  std::optional<double> estimated_occupancy;
  Throughput throughput;  ///< Total work over total time.
};

enum class AlertType : std::uint8_t {
  degradation,
  low_bandwidth,
  low_occupancy,
  high_variation,
  unexpected_slowdown,
  callback_failed,  ///< The callback threw on an alert for this kernel. Only polling gives these.
};

enum class Severity : std::uint8_t { info, warning, critical };

struct Alert {
  AlertType type = AlertType::degradation;
  Severity severity = Severity::info;
  std::string name;  ///< The kernel's.
  std::uint64_t kernel_id = 0;
  std::string device;
  std::int64_t elements = 0;
  std::string message;
  double time_seconds = 0;  ///< When the launch ended, on std::chrono::steady_clock.
};

/// Since the monitor was made or cleared, over the time for which it ran.
struct LiveMetrics {
  std::int64_t operations = 0;  ///< Launches and external ops.
  double busy_seconds = 0;      ///< Those that overlap count once.
  double operations_per_second = 0;
  double utilization = 0;
  // Moving averages, in which the latest launch has a weight of 0.1.
  std::optional<double> gb_per_second;
  std::optional<double> estimated_gflop_per_second;
  std::int64_t dropped_alerts = 0;    ///< Pushed out by later ones before they were taken.
  std::int64_t untimed_launches = 0;  ///< They count in nothing else.
};

/// Watches what an engine runs, on any thread, while it is started. Thread-safe. Copies refer to
/// the same one, which stops with the last of them. Reading it does not wait for a GPU's launches:
/// they count once they have finished.
class KFUSE_API Monitor {
  struct State;

 public:
  using Callback = std::function<void(const Alert&)>;

  /// Starts the monitor. When the last Scope ends, it is again as it was before the first.
  class KFUSE_API Scope {
   public:
    explicit Scope(const Monitor& monitor);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    std::shared_ptr<State> state_;
  };

  /// It is not started.
  explicit Monitor(const Engine& engine, const MonitorOptions& options = {});
  // No moves are declared, so no Monitor is ever left empty.
  Monitor(const Monitor&) = default;
  Monitor& operator=(const Monitor&) = default;
  ~Monitor() = default;

  /// Watches another engine's work too.
  void add_engine(const Engine& engine) const;

  void start() const;
  void stop() const;
  [[nodiscard]] bool is_running() const;
  /// Forgets the windows with their baselines, the alerts and the metrics.
  void clear() const;

  [[nodiscard]] MonitorOptions options() const;
  /// A change to either count of samples empties the windows.
  void set_options(const MonitorOptions& options) const;

  /// Replaces the callback; null removes it. It is called between evaluations, on any thread that
  /// uses the engine, with no lock held. It may use kfuse.
  void on_alert(Callback callback) const;
  /// The alerts since the last call, oldest first, whether or not a callback has had them.
  [[nodiscard]] std::vector<Alert> take_alerts() const;

  [[nodiscard]] std::vector<KernelWindow> windows() const;
  [[nodiscard]] LiveMetrics metrics() const;
  /// An estimate from the kernel's windows on that device, or nothing if none has statistics. The
  /// id is needed only if several kernels have the name.
  [[nodiscard]] std::optional<double> predicted_seconds(std::string_view name,
                                                        std::string_view device,
                                                        std::int64_t elements,
                                                        std::uint64_t kernel_id = 0) const;
  /// The options, the metrics, the windows and the alerts that have not been taken, with a version.
  [[nodiscard]] std::string to_json() const;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace kfuse
