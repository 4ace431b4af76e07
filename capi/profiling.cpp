// The C ABI for the profiler, the timer and the monitor.

#include "capi/bridge.hpp"

#include <kfuse/detail/python.hpp>

#include <cmath>
#include <limits>

using namespace kfuse;
using namespace kfuse::capi;

// NOLINTBEGIN(readability-identifier-naming)
struct kfuse_profiler {
  Profiler value;
};
struct kfuse_timer {
  Timer value;
};
struct kfuse_monitor {
  Monitor value;
};
// NOLINTEND(readability-identifier-naming)

namespace {

// Each struct's size in the first release, which is the least that a caller can have.
constexpr std::size_t record_size = offsetof(kfuse_launch_record, vector_width) + 8;
constexpr std::size_t totals_size = offsetof(kfuse_profile_totals, untimed_launches) + 8;
constexpr std::size_t monitor_options_size = offsetof(kfuse_monitor_options, quiet_seconds) + 8;
constexpr std::size_t metrics_size = offsetof(kfuse_live_metrics, untimed_launches) + 8;

static_assert(KFUSE_DEFAULT_MAX_RECORDS == Profiler::default_max_records &&
              KFUSE_RECORD_COMPILATION == static_cast<int>(RecordKind::compilation) &&
              KFUSE_TREND_DEGRADING == static_cast<int>(Trend::degrading) &&
              KFUSE_ALERT_CALLBACK_FAILED == static_cast<int>(AlertType::callback_failed) &&
              KFUSE_SEVERITY_CRITICAL == static_cast<int>(Severity::critical));

const Profiler& value_of(const kfuse_profiler* profiler) {
  return given(profiler, "the profiler").value;
}
const Monitor& value_of(const kfuse_monitor* monitor) {
  return given(monitor, "the monitor").value;
}

template <class T>
T& result(T* pointer) {
  return given(pointer, "the pointer for the result");
}

constexpr double absent = std::numeric_limits<double>::quiet_NaN();
double to_c(std::optional<double> figure) { return figure.value_or(absent); }
std::int64_t to_c(std::optional<std::int64_t> figure) { return figure.value_or(-1); }
std::optional<double> from_c(double figure) {
  return std::isnan(figure) ? std::nullopt : std::optional(figure);
}
std::optional<std::int64_t> from_c(std::int64_t figure) {
  return figure == -1 ? std::nullopt : std::optional(figure);
}

kfuse_throughput to_c(const Throughput& t) {
  return {to_c(t.gb_per_second), to_c(t.bandwidth_share), to_c(t.estimated_gflop_per_second),
          to_c(t.estimated_compute_share)};
}

kfuse_launch_record to_c(const LaunchRecord& r) {
  return {sizeof(kfuse_launch_record),
          static_cast<kfuse_record_kind>(r.kind),
          r.name.c_str(),
          r.kernel_id,
          r.device.c_str(),
          r.track,
          to_c(r.start_seconds),
          r.seconds,
          r.elements,
          to_c(r.bytes),
          to_c(r.estimated_flops),
          to_c(r.throughput),
          to_c(r.grid),
          to_c(r.block),
          to_c(r.shared_bytes),
          to_c(r.registers),
          to_c(r.estimated_occupancy),
          to_c(r.threads),
          to_c(r.vector_width)};
}

kfuse_launch_record default_record() {
  kfuse_launch_record record = to_c(LaunchRecord{});
  record.name = nullptr;
  record.device = "cpu";
  return record;
}

LaunchRecord read_record(const kfuse_launch_record* pointer) {
  const kfuse_launch_record r = read_struct(pointer, default_record(), record_size, "the record");
  if (r.kind < KFUSE_RECORD_KERNEL || r.kind > KFUSE_RECORD_COMPILATION)
    ir::fail(ErrorCode::invalid_argument, "the record's kind is {}, which is no kind", r.kind);
  return {static_cast<RecordKind>(r.kind),
          &given(r.name, "the record's name"),
          r.kernel_id,
          &given(r.device, "the record's device"),
          r.track,
          from_c(r.start_seconds),
          r.seconds,
          r.elements,
          from_c(r.bytes),
          from_c(r.estimated_flops),
          {},
          from_c(r.grid),
          from_c(r.block),
          from_c(r.shared_bytes),
          from_c(r.registers),
          from_c(r.estimated_occupancy),
          from_c(r.threads),
          from_c(r.vector_width)};
}

kfuse_kernel_profile to_c(const KernelProfile& k) {
  return {sizeof(kfuse_kernel_profile),
          static_cast<kfuse_record_kind>(k.kind),
          k.name.c_str(),
          k.kernel_id,
          k.device.c_str(),
          k.launches,
          k.total_seconds,
          k.mean_seconds,
          k.min_seconds,
          k.max_seconds,
          to_c(k.total_bytes),
          to_c(k.throughput)};
}

kfuse_device_profile to_c(const DeviceProfile& d) {
  const DevicePeak peak = d.peak.value_or(DevicePeak{absent, absent});
  return {sizeof(kfuse_device_profile), d.device.c_str(),   d.busy_seconds,       d.utilization,
          to_c(d.throughput),           peak.gb_per_second, peak.gflop_per_second};
}

kfuse_kernel_window to_c(const KernelWindow& w) {
  return {sizeof(kfuse_kernel_window),
          w.name.c_str(),
          w.kernel_id,
          w.device.c_str(),
          w.size_class,
          w.count,
          static_cast<kfuse_trend>(w.trend),
          to_c(w.mean_seconds),
          to_c(w.min_seconds),
          to_c(w.max_seconds),
          to_c(w.stddev_seconds),
          to_c(w.estimated_occupancy),
          to_c(w.throughput)};
}

kfuse_alert to_c(const Alert& a) {
  return {sizeof(kfuse_alert),
          static_cast<kfuse_alert_type>(a.type),
          static_cast<kfuse_severity>(a.severity),
          a.name.c_str(),
          a.kernel_id,
          a.device.c_str(),
          a.elements,
          a.message.c_str(),
          a.time_seconds};
}

template <class To, class From>
To copy_options(const From& from) {
  return {.window_samples = from.window_samples,
          .min_samples = from.min_samples,
          .trend_change = from.trend_change,
          .degradation_ratio = from.degradation_ratio,
          .critical_ratio = from.critical_ratio,
          .slowdown_ratio = from.slowdown_ratio,
          .sustain_seconds = from.sustain_seconds,
          .min_bandwidth_share = from.min_bandwidth_share,
          .min_occupancy = from.min_occupancy,
          .short_launch_seconds = from.short_launch_seconds,
          .max_variation = from.max_variation,
          .quiet_seconds = from.quiet_seconds};
}

MonitorOptions read_options(const kfuse_monitor_options* options) {
  return copy_options<MonitorOptions>(
      read_struct(options, copy_options<kfuse_monitor_options>(MonitorOptions{}),
                  monitor_options_size, "the options"));
}

void write_options(kfuse_monitor_options* to, const MonitorOptions& options) {
  write_struct(to, copy_options<kfuse_monitor_options>(options), monitor_options_size,
               "the options");
}

/// Shows `visit` each item that a handle's `method` lists.
kfuse_status visit_all(const char* function, const auto* handle, auto method, auto* visit,
                       void* user) {
  return guard(function, [&] {
    given(visit, "the function to visit with");
    for (const auto& item : std::invoke(method, value_of(handle))) {
      const auto shown = to_c(item);
      visit(user, &shown);
    }
  });
}

}  // namespace

kfuse_status kfuse_launch_record_default(kfuse_launch_record* record, size_t size) {
  return guard(__func__, [&] {
    write_struct(with_size(record, size, "the record"), default_record(), record_size,
                 "the record");
  });
}

kfuse_status kfuse_engine_submit(const kfuse_engine* engine, const kfuse_launch_record* record) {
  return guard(__func__, [&] { from(engine).submit(read_record(record)); });
}

kfuse_status kfuse_engine_peak(const kfuse_engine* engine, kfuse_device device,
                               double* gb_per_second, double* gflop_per_second) {
  return guard(__func__, [&] {
    const DevicePeak peak = from(engine).peak(from(device));
    result(gb_per_second) = peak.gb_per_second;
    result(gflop_per_second) = peak.gflop_per_second;
  });
}

kfuse_status kfuse_engine_set_peak(const kfuse_engine* engine, const char* device,
                                   double gb_per_second, double gflop_per_second) {
  return guard(__func__, [&] {
    from(engine).set_peak(&given(device, "the device"), {gb_per_second, gflop_per_second});
  });
}

kfuse_status kfuse_profiler_create(const kfuse_engine* engine, int64_t max_records,
                                   kfuse_profiler** profiler) {
  return produce(__func__, profiler,
                 [&] { return new kfuse_profiler{Profiler(from(engine), max_records)}; });
}

void kfuse_profiler_free(kfuse_profiler* profiler) { delete profiler; }

kfuse_status kfuse_profiler_add_engine(const kfuse_profiler* profiler, const kfuse_engine* engine) {
  return guard(__func__, [&] { value_of(profiler).add_engine(from(engine)); });
}

kfuse_status kfuse_profiler_start(const kfuse_profiler* profiler) {
  return guard(__func__, [&] { value_of(profiler).start(); });
}

kfuse_status kfuse_profiler_stop(const kfuse_profiler* profiler) {
  return guard(__func__, [&] { value_of(profiler).stop(); });
}

kfuse_status kfuse_profiler_is_running(const kfuse_profiler* profiler, bool* running) {
  return guard(__func__, [&] { result(running) = value_of(profiler).is_running(); });
}

kfuse_status kfuse_profiler_clear(const kfuse_profiler* profiler) {
  return guard(__func__, [&] { value_of(profiler).clear(); });
}

kfuse_status kfuse_profiler_records(const kfuse_profiler* profiler,
                                    void (*visit)(void*, const kfuse_launch_record*), void* user) {
  return visit_all(__func__, profiler, &Profiler::records, visit, user);
}

kfuse_status kfuse_profiler_kernels(const kfuse_profiler* profiler,
                                    void (*visit)(void*, const kfuse_kernel_profile*), void* user) {
  return visit_all(__func__, profiler, &Profiler::kernels, visit, user);
}

kfuse_status kfuse_profiler_devices(const kfuse_profiler* profiler,
                                    void (*visit)(void*, const kfuse_device_profile*), void* user) {
  return visit_all(__func__, profiler, &Profiler::devices, visit, user);
}

kfuse_status kfuse_profiler_totals(const kfuse_profiler* profiler, kfuse_profile_totals* totals) {
  return guard(__func__, [&] {
    const ProfileTotals t = value_of(profiler).totals();
    write_struct(totals,
                 {0, t.wall_seconds, t.launches, t.kernel_seconds, t.external_calls,
                  t.external_seconds, t.compilations, t.compile_seconds, t.bytes,
                  to_c(t.last_kernel_seconds), t.dropped_records, t.untimed_launches},
                 totals_size, "the totals");
  });
}

kfuse_status kfuse_profiler_summary(const kfuse_profiler* profiler, char** text) {
  return produce(__func__, text, [&] { return copy_of(value_of(profiler).summary()); });
}

kfuse_status kfuse_profiler_save_trace(const kfuse_profiler* profiler, const char* path) {
  return guard(__func__, [&] { value_of(profiler).save_trace(&given(path, "the path")); });
}

kfuse_status kfuse_timer_create(const kfuse_engine* engine, const kfuse_context* context,
                                kfuse_timer** timer) {
  return produce(__func__, timer, [&] {
    const Context chosen = context != nullptr ? context->value : from(engine).context();
    if (kfuse::detail::engine_of(chosen) != from(engine))
      ir::fail(ErrorCode::invalid_argument, "the context belongs to another engine");
    return new kfuse_timer{Timer(chosen)};
  });
}

void kfuse_timer_free(kfuse_timer* timer) { delete timer; }

kfuse_status kfuse_timer_start(kfuse_timer* timer) {
  return guard(__func__, [&] { given(timer, "the timer").value.start(); });
}

kfuse_status kfuse_timer_stop(kfuse_timer* timer) {
  return guard(__func__, [&] { given(timer, "the timer").value.stop(); });
}

kfuse_status kfuse_timer_is_ready(const kfuse_timer* timer, bool* ready) {
  return guard(__func__, [&] { result(ready) = given(timer, "the timer").value.is_ready(); });
}

kfuse_status kfuse_timer_seconds(kfuse_timer* timer, double* seconds) {
  return guard(__func__, [&] { result(seconds) = given(timer, "the timer").value.seconds(); });
}

kfuse_status kfuse_monitor_options_default(kfuse_monitor_options* options, size_t size) {
  return guard(__func__, [&] { write_options(with_size(options, size, "the options"), {}); });
}

kfuse_status kfuse_monitor_create(const kfuse_engine* engine, const kfuse_monitor_options* options,
                                  kfuse_monitor** monitor) {
  return produce(__func__, monitor, [&] {
    return new kfuse_monitor{
        Monitor(from(engine), options != nullptr ? read_options(options) : MonitorOptions{})};
  });
}

void kfuse_monitor_free(kfuse_monitor* monitor) { delete monitor; }

kfuse_status kfuse_monitor_add_engine(const kfuse_monitor* monitor, const kfuse_engine* engine) {
  return guard(__func__, [&] { value_of(monitor).add_engine(from(engine)); });
}

kfuse_status kfuse_monitor_start(const kfuse_monitor* monitor) {
  return guard(__func__, [&] { value_of(monitor).start(); });
}

kfuse_status kfuse_monitor_stop(const kfuse_monitor* monitor) {
  return guard(__func__, [&] { value_of(monitor).stop(); });
}

kfuse_status kfuse_monitor_is_running(const kfuse_monitor* monitor, bool* running) {
  return guard(__func__, [&] { result(running) = value_of(monitor).is_running(); });
}

kfuse_status kfuse_monitor_clear(const kfuse_monitor* monitor) {
  return guard(__func__, [&] { value_of(monitor).clear(); });
}

kfuse_status kfuse_monitor_get_options(const kfuse_monitor* monitor,
                                       kfuse_monitor_options* options) {
  return guard(__func__, [&] { write_options(options, value_of(monitor).options()); });
}

kfuse_status kfuse_monitor_set_options(const kfuse_monitor* monitor,
                                       const kfuse_monitor_options* options) {
  return guard(__func__, [&] { value_of(monitor).set_options(read_options(options)); });
}

kfuse_status kfuse_monitor_on_alert(const kfuse_monitor* monitor, kfuse_alert_function callback,
                                    void (*release)(void*), void* user) {
  return guard(__func__, [&] {
    const std::shared_ptr<void> held(user, [release](void* pointer) {
      if (release != nullptr) release(pointer);
    });
    if (callback == nullptr) return value_of(monitor).on_alert(nullptr);
    value_of(monitor).on_alert([callback, held](const Alert& alert) {
      const kfuse_alert shown = to_c(alert);
      callback(held.get(), &shown);
    });
  });
}

kfuse_status kfuse_monitor_take_alerts(const kfuse_monitor* monitor, kfuse_alert_function visit,
                                       void* user) {
  return visit_all(__func__, monitor, &Monitor::take_alerts, visit, user);
}

kfuse_status kfuse_monitor_windows(const kfuse_monitor* monitor,
                                   void (*visit)(void*, const kfuse_kernel_window*), void* user) {
  return visit_all(__func__, monitor, &Monitor::windows, visit, user);
}

kfuse_status kfuse_monitor_metrics(const kfuse_monitor* monitor, kfuse_live_metrics* metrics) {
  return guard(__func__, [&] {
    const LiveMetrics m = value_of(monitor).metrics();
    write_struct(metrics,
                 {0, m.operations, m.busy_seconds, m.operations_per_second, m.utilization,
                  to_c(m.gb_per_second), to_c(m.estimated_gflop_per_second), m.dropped_alerts,
                  m.untimed_launches},
                 metrics_size, "the metrics");
  });
}

kfuse_status kfuse_monitor_predicted_seconds(const kfuse_monitor* monitor, const char* name,
                                             const char* device, int64_t elements,
                                             uint64_t kernel_id, double* seconds) {
  return guard(__func__, [&] {
    result(seconds) = to_c(value_of(monitor).predicted_seconds(
        &given(name, "the name"), &given(device, "the device"), elements, kernel_id));
  });
}

kfuse_status kfuse_monitor_to_json(const kfuse_monitor* monitor, char** json) {
  return produce(__func__, json, [&] { return copy_of(value_of(monitor).to_json()); });
}
