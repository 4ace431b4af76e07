#include "runtime/profiling/watcher.hpp"

#include <cxxabi.h>
#include <fmt/format.h>

#include <bit>

namespace kfuse::runtime::profiling {
namespace {

constexpr std::size_t most_windows = 4096;
constexpr std::size_t most_alerts = 1024;
constexpr double average_weight = 0.1;

void blend(std::optional<double>& average, std::optional<double> latest) {
  if (latest) average = average ? *average + average_weight * (*latest - *average) : *latest;
}

/// Returns what the callback threw, as text.
std::optional<std::string> announce(const Monitor::Callback& callback, const Alert& alert) {
  try {
    callback(alert);
    return std::nullopt;
  } catch (const abi::__forced_unwind&) {
    throw;  // The thread is being ended, and stopping that aborts.
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an unknown exception";
  }
}

}  // namespace

Watcher::Watched& Watcher::window_for(const LaunchRecord& record) {
  auto& windows = findings.windows;
  const auto size_class =
      static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(record.elements)));
  const auto key = std::tie(record.kernel_id, record.name, record.device, size_class);
  if (const auto found = windows.find(key); found != windows.end()) return found->second;
  if (windows.size() == most_windows) {
    // Many at a time, so that a stream of new names does not search them all for each.
    std::vector<std::int64_t> uses;
    uses.reserve(windows.size());
    for (const auto& [other, watched] : windows) uses.push_back(watched.last_operation);
    const auto cut = uses.begin() + most_windows / 8;
    std::ranges::nth_element(uses, cut);
    std::erase_if(windows, [&](const auto& each) { return each.second.last_operation <= *cut; });
  }
  return windows[key];
}

void Watcher::keep(const Alert& alert) {
  std::deque<Alert>& untaken = findings.untaken;
  untaken.push_back(alert);
  if (untaken.size() <= most_alerts) return;
  // The oldest of the least severe, so that chatter cannot push out what matters.
  untaken.erase(std::ranges::min_element(untaken, {}, &Alert::severity));
  ++findings.metrics.dropped_alerts;
}

bool Watcher::hear(const Sample& sample) {
  const LaunchRecord& record = sample.record;
  if (record.kind == RecordKind::compilation) return false;
  const std::lock_guard lock(mutex);
  LiveMetrics& metrics = findings.metrics;
  WorkTally work;
  work.add(record);
  const Throughput rates = work.throughput(std::nullopt);
  blend(metrics.gb_per_second, rates.gb_per_second);
  blend(metrics.estimated_gflop_per_second, rates.estimated_gflop_per_second);
  findings.busy.add(sample.start(), sample.end());
  wall.cover(sample.end());

  Watched& watched = window_for(record);
  watched.peaks = sample.peaks;
  watched.last_operation = ++metrics.operations;
  for (const auto& [type, severity, message] :
       watched.window.add(sample, options, findings.spending)) {
    const Alert alert{type,
                      severity,
                      record.name,
                      record.kernel_id,
                      record.device,
                      record.elements,
                      fmt::format("{} on {} at {} elements: {}", record.name, record.device,
                                  record.elements, message),
                      sample.end()};
    keep(alert);
    if (callback && findings.unannounced.size() < most_alerts)
      findings.unannounced.push_back(alert);
  }
  return !findings.unannounced.empty();
}

void Watcher::miss() noexcept {
  const std::lock_guard lock(mutex);
  ++findings.metrics.untimed_launches;
}

void Watcher::set_running(bool running, double now) {
  const std::lock_guard lock(mutex);
  wall.set_running(running, now);
}

void Watcher::follow_up() {
  std::deque<Alert> due;
  {
    const std::lock_guard lock(mutex);
    due.swap(findings.unannounced);
  }
  for (Alert& alert : due) {
    std::shared_ptr<const Monitor::Callback> current;  // A callback may replace itself.
    {
      const std::lock_guard lock(mutex);
      current = callback;
    }
    const std::optional<std::string> thrown = current ? announce(*current, alert) : std::nullopt;
    if (!thrown) continue;
    alert.type = AlertType::callback_failed;
    alert.severity = Severity::warning;
    alert.message = "the alert callback threw: " + *thrown;
    const std::lock_guard lock(mutex);
    keep(alert);
  }
}

}  // namespace kfuse::runtime::profiling
