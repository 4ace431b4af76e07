// The Chrome trace, and the monitor's export.

#include "runtime/profiling/reports.hpp"

#include <kfuse/detail/field_lists.hpp>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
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

template <class T>
Json json_of(const T& value);

void put(Json& object, const char* key, const auto& value) { object[key] = value; }
template <class T>
void put(Json& object, const char* key, const std::optional<T>& value) {
  if (value) object[key] = *value;
}
/// A kernel's id, as text, since many readers hold a number in a double.
void put(Json& object, const char* key, std::uint64_t id) {
  object[key] = fmt::format("{:016x}", id);
}
void put(Json& object, const char* key, RecordKind kind) {
  object[key] = name_in(kind_names, kind);
}
void put(Json& object, const char* key, Trend trend) { object[key] = name_in(trend_names, trend); }
void put(Json& object, const char* key, AlertType type) {
  object[key] = name_in(alert_names, type);
}
void put(Json& object, const char* key, Severity severity) {
  object[key] = name_in(severity_names, severity);
}
void put(Json& object, const char* /*key*/, const Throughput& rates) {
  object.update(json_of(rates));
}

template <class T>
Json json_of(const T& value) {
  Json json = Json::object();
  detail::for_each_field<T>([&](const char* name, auto field) { put(json, name, value.*field); });
  return json;
}

/// The fields that an event has no place of its own for.
Json arguments_of(const LaunchRecord& record) {
  Json json = json_of(record);
  for (const char* key : {"kind", "name", "track", "start_seconds", "seconds"}) json.erase(key);
  if (record.label.empty()) json.erase("label");
  if (record.shapes.empty()) json.erase("shapes");
  return json;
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
                         std::span<const KernelWindow> windows, std::span<const Alert> alerts) {
  Json json = {{"version", monitor_format_version},
               {"options", json_of(options)},
               {"metrics", json_of(metrics)},
               {"windows", Json::array()},
               {"alerts", Json::array()}};
  for (const KernelWindow& window : windows) json["windows"].push_back(json_of(window));
  for (const Alert& alert : alerts) json["alerts"].push_back(json_of(alert));
  return text_of(json, 2);
}

}  // namespace kfuse::runtime::profiling
