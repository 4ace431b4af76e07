#include "runtime/api/subscription.hpp"
#include "runtime/lazy/handles.hpp"
#include "runtime/profiling/reports.hpp"
#include "runtime/profiling/watcher.hpp"

#include <cmath>

namespace kfuse {
namespace {

using namespace runtime::profiling;
using runtime::Handles;

constexpr std::int64_t most_window_samples = 10'000;

void validate(const MonitorOptions& options) {
  const auto require = [](const char* field, auto value, auto least, auto most) {
    if (value >= least && value <= most) return;
    const bool bounded = static_cast<double>(most) < std::numeric_limits<double>::max();
    ir::fail(ErrorCode::invalid_config, "MonitorOptions: {} is {}, and must be {}", field, value,
             bounded ? fmt::format("from {} to {}", least, most)
                     : fmt::format("finite, and at least {}", least));
  };
  constexpr double any = std::numeric_limits<double>::max();
  require("window_samples", options.window_samples, 1, most_window_samples);
  require("min_samples", options.min_samples, 1, options.window_samples);
  require("trend_change", options.trend_change, 0.0, 1.0);
  require("degradation_ratio", options.degradation_ratio, 1.0, any);
  require("critical_ratio", options.critical_ratio, options.degradation_ratio, any);
  require("slowdown_ratio", options.slowdown_ratio, 1.0, any);
  require("sustain_seconds", options.sustain_seconds, 0.0, any);
  require("min_lost_share", options.min_lost_share, 0.0, 1.0);
  require("min_bandwidth_share", options.min_bandwidth_share, 0.0, 1.0);
  require("min_occupancy", options.min_occupancy, 0.0, 1.0);
  require("short_launch_seconds", options.short_launch_seconds, 0.0, any);
  require("max_variation", options.max_variation, 0.0, any);
  require("quiet_seconds", options.quiet_seconds, 0.0, any);
}

/// Along the line between the nearest sizes, and beyond them in proportion. They are in order.
double interpolate(const std::vector<std::pair<double, double>>& sizes, double elements) {
  const auto above =
      std::ranges::lower_bound(sizes, elements, {}, &std::pair<double, double>::first);
  if (above == sizes.begin() || above == sizes.end()) {
    const auto [nearest, seconds] = above == sizes.end() ? sizes.back() : *above;
    return nearest > 0 ? seconds * elements / nearest : seconds;
  }
  const auto below = std::prev(above);
  return std::lerp(below->second, above->second,
                   (elements - below->first) / (above->first - below->first));
}

}  // namespace

struct Monitor::State {
  explicit State(const Engine& engine) : subscription(Handles::state(engine), watcher) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  /// A GPU's launches may keep the watcher for a while yet, but not what the callback refers to.
  ~State() { set_callback(nullptr); }

  void set_callback(std::shared_ptr<const Callback> callback) const {
    const std::lock_guard lock(watcher->mutex);
    watcher->callback.swap(callback);
  }

  const std::shared_ptr<Watcher> watcher = std::make_shared<Watcher>();
  Subscription subscription;
};

Monitor::Scope::Scope(const Monitor& monitor) : state_(monitor.state_) {
  state_->subscription.enter_scope();
}
Monitor::Scope::~Scope() { state_->subscription.leave_scope(); }

Monitor::Monitor(const Engine& engine, const MonitorOptions& options)
    : state_(std::make_shared<State>(engine)) {
  set_options(options);
}

void Monitor::add_engine(const Engine& engine) const {
  state_->subscription.add_engine(Handles::state(engine));
}
void Monitor::start() const { state_->subscription.set_running(true); }
void Monitor::stop() const { state_->subscription.set_running(false); }
bool Monitor::is_running() const { return state_->subscription.is_running(); }

void Monitor::clear() const {
  state_->subscription.poll();
  const double now = state_->subscription.now();
  Watcher& watcher = *state_->watcher;
  Watcher::Findings old;
  const std::lock_guard lock(watcher.mutex);
  std::swap(watcher.findings, old);
  watcher.wall.clear(now);
}

MonitorOptions Monitor::options() const {
  const std::lock_guard lock(state_->watcher->mutex);
  return state_->watcher->options;
}

void Monitor::set_options(const MonitorOptions& options) const {
  validate(options);
  Watcher& watcher = *state_->watcher;
  const std::lock_guard lock(watcher.mutex);
  if (options.window_samples != watcher.options.window_samples ||
      options.min_samples != watcher.options.min_samples)
    watcher.findings.windows.clear();
  watcher.options = options;
}

void Monitor::on_alert(Callback callback) const {
  state_->set_callback(callback ? std::make_shared<const Callback>(std::move(callback)) : nullptr);
}

std::vector<Alert> Monitor::take_alerts() const {
  state_->subscription.poll();
  const std::lock_guard lock(state_->watcher->mutex);
  std::deque<Alert>& untaken = state_->watcher->findings.untaken;
  std::vector<Alert> alerts(untaken.begin(), untaken.end());
  untaken.clear();
  return alerts;
}

std::vector<KernelWindow> Monitor::windows() const {
  state_->subscription.poll();
  Watcher& watcher = *state_->watcher;
  std::vector<KernelWindow> all;
  const std::lock_guard lock(watcher.mutex);
  for (const auto& [key, watched] : watcher.findings.windows) {
    const auto& [id, name, device, size_class] = key;
    all.push_back({name, id, device, size_class});
    watched.window.describe(all.back(), watcher.options, watched.peaks->known(device));
  }
  return all;
}

LiveMetrics Monitor::metrics() const {
  state_->subscription.poll();
  const double now = state_->subscription.now();
  Watcher& watcher = *state_->watcher;
  const std::lock_guard lock(watcher.mutex);
  const double wall = watcher.wall.seconds(now);
  LiveMetrics metrics = watcher.findings.metrics;
  metrics.busy_seconds = watcher.findings.busy.seconds();
  metrics.utilization = watcher.findings.busy.share_of(wall);
  metrics.operations_per_second = wall > 0 ? static_cast<double>(metrics.operations) / wall : 0;
  return metrics;
}

std::optional<double> Monitor::predicted_seconds(std::string_view name, std::string_view device,
                                                 std::int64_t elements,
                                                 std::uint64_t kernel_id) const {
  if (elements < 0)
    ir::fail(ErrorCode::invalid_argument,
             "predicted_seconds: elements is {}, and must be 0 or more", elements);
  state_->subscription.poll();
  Watcher& watcher = *state_->watcher;
  const std::lock_guard lock(watcher.mutex);
  std::vector<std::pair<double, double>> sizes;
  std::uint64_t found = 0;
  for (const auto& [key, watched] : watcher.findings.windows) {
    const auto& [id, its_name, its_device, size_class] = key;
    if (its_name != name || its_device != device || (kernel_id != 0 && id != kernel_id)) continue;
    if (found != 0 && id != found) {
      ir::fail(
          ErrorCode::invalid_argument,
          "predicted_seconds: kernels {:#x} and {:#x} are both named \"{}\". Give a kernel_id.",
          found, id, name);
    }
    found = id;
    if (watched.window.count() >= watcher.options.min_samples)
      sizes.push_back(watched.window.typical());
  }
  if (sizes.empty()) return std::nullopt;
  return interpolate(sizes, static_cast<double>(elements));
}

std::string Monitor::to_json() const {
  const LiveMetrics live = metrics();
  const std::vector<KernelWindow> all = windows();
  std::vector<Alert> alerts;
  {
    const std::lock_guard lock(state_->watcher->mutex);
    const std::deque<Alert>& untaken = state_->watcher->findings.untaken;
    alerts.assign(untaken.begin(), untaken.end());
  }
  return monitor_json(options(), live, all, alerts);
}

}  // namespace kfuse
