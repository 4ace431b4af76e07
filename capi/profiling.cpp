// The C ABI for the profiler, the timer and the monitor.

#include "capi/structs.hpp"

#include <kfuse/detail/python.hpp>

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

constexpr Mirror<ProfileTotals, kfuse_profile_totals> c_totals{"the totals"};
constexpr Mirror<MonitorOptions, kfuse_monitor_options> c_options{"the options"};
constexpr Mirror<LiveMetrics, kfuse_live_metrics> c_metrics{"the metrics"};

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

kfuse_launch_record default_record() {
  auto record = to_c<kfuse_launch_record>(LaunchRecord{});
  record.name = nullptr;
  record.device = "cpu";
  record.label = record.shapes = "";
  return record;
}

LaunchRecord read_record(const kfuse_launch_record* pointer) {
  kfuse_launch_record r = sized_struct(pointer, "the record");
  if (r.label == nullptr) r.label = "";
  if (r.shapes == nullptr) r.shapes = "";
  if (r.kind < KFUSE_RECORD_KERNEL || r.kind > KFUSE_RECORD_COMPILATION)
    ir::fail(ErrorCode::invalid_argument, "the record's kind is {}, which is no kind", r.kind);
  return from_c<LaunchRecord>(r, "the record");
}

/// The labels that this thread has entered, as a list that needs no destructor.
struct EnteredLabel {
  Label label;
  EnteredLabel* outer;
};
thread_local EnteredLabel* entered_label = nullptr;

}  // namespace

kfuse_status kfuse_launch_record_default(kfuse_launch_record* record, size_t size) {
  return guard(__func__, [&] { fill_struct(record, size, default_record(), "the record"); });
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

kfuse_status kfuse_label_enter(const char* name) {
  return guard(__func__, [&] {
    entered_label = new EnteredLabel{Label(&given(name, "the name")), entered_label};
  });
}

kfuse_status kfuse_label_leave() {
  return guard(__func__, [] {
    if (entered_label == nullptr)
      ir::fail(ErrorCode::invalid_argument, "this thread has entered no label");
    delete std::exchange(entered_label, entered_label->outer);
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
  return show(__func__, visit, user, [&] { return value_of(profiler).records(); });
}

kfuse_status kfuse_profiler_kernels(const kfuse_profiler* profiler,
                                    void (*visit)(void*, const kfuse_kernel_profile*), void* user) {
  return show(__func__, visit, user, [&] { return value_of(profiler).kernels(); });
}

kfuse_status kfuse_profiler_devices(const kfuse_profiler* profiler,
                                    void (*visit)(void*, const kfuse_device_profile*), void* user) {
  return show(__func__, visit, user, [&] { return value_of(profiler).devices(); });
}

kfuse_status kfuse_profiler_totals(const kfuse_profiler* profiler, kfuse_profile_totals* totals) {
  return guard(__func__, [&] { c_totals.write(totals, value_of(profiler).totals()); });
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
  return guard(__func__, [&] { c_options.write_default(options, size); });
}

kfuse_status kfuse_monitor_create(const kfuse_engine* engine, const kfuse_monitor_options* options,
                                  kfuse_monitor** monitor) {
  return produce(__func__, monitor, [&] {
    return new kfuse_monitor{
        Monitor(from(engine), options != nullptr ? c_options.read(options) : MonitorOptions{})};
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
  return guard(__func__, [&] { c_options.write(options, value_of(monitor).options()); });
}

kfuse_status kfuse_monitor_set_options(const kfuse_monitor* monitor,
                                       const kfuse_monitor_options* options) {
  return guard(__func__, [&] { value_of(monitor).set_options(c_options.read(options)); });
}

kfuse_status kfuse_monitor_on_alert(const kfuse_monitor* monitor, kfuse_alert_function callback,
                                    void (*release)(void*), void* user) {
  return guard(__func__, [&] {
    const std::shared_ptr<void> held(user, [release](void* pointer) {
      if (release != nullptr) release(pointer);
    });
    if (callback == nullptr) return value_of(monitor).on_alert(nullptr);
    value_of(monitor).on_alert([callback, held](const Alert& alert) {
      const auto shown = to_c<kfuse_alert>(alert);
      callback(held.get(), &shown);
    });
  });
}

kfuse_status kfuse_monitor_take_alerts(const kfuse_monitor* monitor, kfuse_alert_function visit,
                                       void* user) {
  return show(__func__, visit, user, [&] { return value_of(monitor).take_alerts(); });
}

kfuse_status kfuse_monitor_windows(const kfuse_monitor* monitor,
                                   void (*visit)(void*, const kfuse_kernel_window*), void* user) {
  return show(__func__, visit, user, [&] { return value_of(monitor).windows(); });
}

kfuse_status kfuse_monitor_metrics(const kfuse_monitor* monitor, kfuse_live_metrics* metrics) {
  return guard(__func__, [&] { c_metrics.write(metrics, value_of(monitor).metrics()); });
}

kfuse_status kfuse_monitor_predicted_seconds(const kfuse_monitor* monitor, const char* name,
                                             const char* device, int64_t elements,
                                             uint64_t kernel_id, double* seconds) {
  return guard(__func__, [&] {
    put(result(seconds),
        value_of(monitor).predicted_seconds(&given(name, "the name"), &given(device, "the device"),
                                            elements, kernel_id));
  });
}

kfuse_status kfuse_monitor_to_json(const kfuse_monitor* monitor, char** json) {
  return produce(__func__, json, [&] { return copy_of(value_of(monitor).to_json()); });
}
