// The Chrome trace, and the monitor's export.

#include "runtime/profiling/reports.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <ostream>
#include <utility>

namespace kfuse::runtime::profiling {
namespace {

using Json = nlohmann::ordered_json;

constexpr int monitor_format_version = 1;

constexpr std::array kind_names = {"kernel", "external", "compilation"};
constexpr std::array trend_names = {"insufficient", "stable", "improving", "degrading"};
constexpr std::array severity_names = {"info", "warning", "critical"};
constexpr std::array alert_names = {"degradation",    "low_bandwidth",       "low_occupancy",
                                    "high_variation", "unexpected_slowdown", "callback_failed"};

const char* name_in(const auto& names, auto value) {
  return names.at(static_cast<std::size_t>(value));
}

/// A host's names need not be UTF-8, and the file must be.
std::string text_of(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

/// As text, since many readers hold a number in a double.
std::string id_text(std::uint64_t id) { return fmt::format("{:016x}", id); }

template <class T>
void put(Json& object, const char* key, const T& value) {
  object[key] = value;
}
template <class T>
void put(Json& object, const char* key, const std::optional<T>& value) {
  if (value) object[key] = *value;
}
#define KFUSE_PUT(object, from, field) put(object, #field, (from).field)

void put_throughput(Json& object, const Throughput& rates) {
  KFUSE_PUT(object, rates, gb_per_second);
  KFUSE_PUT(object, rates, bandwidth_share);
  KFUSE_PUT(object, rates, estimated_gflop_per_second);
  KFUSE_PUT(object, rates, estimated_compute_share);
}

Json arguments_of(const LaunchRecord& record) {
  Json json = {{"device", record.device}, {"kernel_id", id_text(record.kernel_id)}};
  KFUSE_PUT(json, record, elements);
  KFUSE_PUT(json, record, bytes);
  KFUSE_PUT(json, record, estimated_flops);
  put_throughput(json, record.throughput);
  KFUSE_PUT(json, record, grid);
  KFUSE_PUT(json, record, block);
  KFUSE_PUT(json, record, shared_bytes);
  KFUSE_PUT(json, record, registers);
  KFUSE_PUT(json, record, estimated_occupancy);
  KFUSE_PUT(json, record, threads);
  KFUSE_PUT(json, record, vector_width);
  return json;
}

Json json_of(const MonitorOptions& options) {
  Json json;
  KFUSE_PUT(json, options, window_samples);
  KFUSE_PUT(json, options, min_samples);
  KFUSE_PUT(json, options, trend_change);
  KFUSE_PUT(json, options, degradation_ratio);
  KFUSE_PUT(json, options, critical_ratio);
  KFUSE_PUT(json, options, slowdown_ratio);
  KFUSE_PUT(json, options, sustain_seconds);
  KFUSE_PUT(json, options, min_bandwidth_share);
  KFUSE_PUT(json, options, min_occupancy);
  KFUSE_PUT(json, options, short_launch_seconds);
  KFUSE_PUT(json, options, max_variation);
  KFUSE_PUT(json, options, quiet_seconds);
  return json;
}

Json json_of(const LiveMetrics& metrics) {
  Json json;
  KFUSE_PUT(json, metrics, operations);
  KFUSE_PUT(json, metrics, busy_seconds);
  KFUSE_PUT(json, metrics, operations_per_second);
  KFUSE_PUT(json, metrics, utilization);
  KFUSE_PUT(json, metrics, gb_per_second);
  KFUSE_PUT(json, metrics, estimated_gflop_per_second);
  KFUSE_PUT(json, metrics, dropped_alerts);
  KFUSE_PUT(json, metrics, untimed_launches);
  return json;
}

Json json_of(const KernelWindow& window) {
  Json json = {{"name", window.name},     {"kernel_id", id_text(window.kernel_id)},
               {"device", window.device}, {"size_class", window.size_class},
               {"count", window.count},   {"trend", name_in(trend_names, window.trend)}};
  KFUSE_PUT(json, window, mean_seconds);
  KFUSE_PUT(json, window, min_seconds);
  KFUSE_PUT(json, window, max_seconds);
  KFUSE_PUT(json, window, stddev_seconds);
  KFUSE_PUT(json, window, estimated_occupancy);
  put_throughput(json, window.throughput);
  return json;
}

Json json_of(const Alert& alert) {
  return {{"type", name_in(alert_names, alert.type)},
          {"severity", name_in(severity_names, alert.severity)},
          {"name", alert.name},
          {"kernel_id", id_text(alert.kernel_id)},
          {"device", alert.device},
          {"elements", alert.elements},
          {"message", alert.message},
          {"time_seconds", alert.time_seconds}};
}

}  // namespace

/// Each device is a process, and the compiler another, since it runs on the host whatever it is
/// compiling for. One event at a time, so that a long trace takes no memory.
void write_trace(std::ostream& out, std::span<const LaunchRecord> records) {
  double origin = std::numeric_limits<double>::infinity();
  for (const LaunchRecord& record : records)
    origin = std::min(origin, record.start_seconds.value_or(0));
  const char* separator = "\n";
  const auto write = [&](const Json& event) {
    out << std::exchange(separator, ",\n") << text_of(event);
  };
  // In whole nanoseconds, so that rounding cannot make neighbours overlap.
  const auto nanoseconds = [&](double time) { return std::round((time - origin) * 1e9); };
  std::map<std::string, std::int64_t> processes;
  // Numbered afresh: Perfetto takes a thread's number to be 32 bits, and unique in the trace.
  std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> threads;
  std::int64_t last_number = 0;
  out << R"({"displayTimeUnit":"ns","traceEvents":[)";
  for (const LaunchRecord& record : records) {
    const std::string place = record.kind == RecordKind::compilation ? "compiler" : record.device;
    std::int64_t& pid = processes[place];
    if (pid == 0) {
      pid = ++last_number;
      write({{"ph", "M"}, {"name", "process_name"}, {"pid", pid}, {"args", {{"name", place}}}});
    }
    std::int64_t& tid = threads[{pid, record.track}];
    if (tid == 0) {
      tid = ++last_number;
      write({{"ph", "M"},
             {"name", "thread_name"},
             {"pid", pid},
             {"tid", tid},
             {"args", {{"name", fmt::format("track {}", record.track)}}}});
    }
    const double start = record.start_seconds.value_or(0);
    write({{"ph", "X"},
           {"name", record.name},
           {"cat", name_in(kind_names, record.kind)},
           {"pid", pid},
           {"tid", tid},
           {"ts", nanoseconds(start) / 1e3},
           {"dur", (nanoseconds(start + record.seconds) - nanoseconds(start)) / 1e3},
           {"args", arguments_of(record)}});
  }
  out << "\n]}\n";
}

std::string monitor_json(const MonitorOptions& options, const LiveMetrics& metrics,
                         std::span<const KernelWindow> windows, std::span<const Alert> alerts,
                         const PeakFailures& failures) {
  Json json = {{"version", monitor_format_version},
               {"options", json_of(options)},
               {"metrics", json_of(metrics)},
               {"windows", Json::array()},
               {"alerts", Json::array()}};
  for (const KernelWindow& window : windows) json["windows"].push_back(json_of(window));
  for (const Alert& alert : alerts) json["alerts"].push_back(json_of(alert));
  for (const auto& [device, why] : failures) json["peak_failures"][device] = why;
  return text_of(json, 2);
}

}  // namespace kfuse::runtime::profiling
