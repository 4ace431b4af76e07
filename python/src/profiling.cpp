// What kfuse.profiling has: the profiler, the timer, the monitor, and their values.

#include "python/src/bindings.hpp"

#include <nanobind/stl/filesystem.h>

namespace kfuse::python {
namespace {

void bind_records(nb::module_& m) {
  bind_result<DevicePeak>(m, "DevicePeak",
                          "The most that a device does: in a large copy, and in multiply-adds.");
  bind_result<Throughput>(
      m, "Throughput",
      "Work over time, and that as a share of the DevicePeak. A cache can take a share above 1.");
  nb::enum_<RecordKind>(m, "RecordKind", "What a record is of.")
      .value("kernel", RecordKind::kernel)
      .value("external", RecordKind::external)
      .value("compilation", RecordKind::compilation);
  bind_input<LaunchRecord>(
      m, "LaunchRecord",
      "One launch, external op or compilation. Its start is on time.monotonic(), and a "
      "figure that is not known is None.");
  nb::borrow<nb::class_<Engine>>(nb::type<Engine>())
      .def("submit", &Engine::submit, "record"_a, Unlocked(),
           "Gives a record of one of the host's own kernels to each running Profiler and Monitor.")
      .def(
          "peak",
          [](const Engine& self, const DeviceLike& device) {
            return unlocked(&Engine::peak, self, to_device(device));
          },
          "device"_a = "cpu", "A device's peak. The first call measures it.")
      .def(
          "set_peak",
          [](const Engine& self, const DeviceLike& device, double gb, double gflop) {
            self.set_peak(device_name(device), {gb, gflop});
          },
          "device"_a, "gb_per_second"_a, "gflop_per_second"_a,
          R"(States it instead, for "cpu", "cuda:0" or a device of the host's own.)");
}

/// A Profiler or a Monitor, and the `with` blocks that it is in.
template <class T>
struct Held : T {
  using T::T;
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() = default;

  std::vector<std::unique_ptr<typename T::Scope>> scopes;
};

template <class T>
nb::class_<Held<T>> bind_listener(nb::module_& module, const char* name, const char* doc) {
  return nb::class_<Held<T>>(module, name, doc, nb::is_weak_referenceable())
      .def("add_engine", &T::add_engine, "engine"_a, "Covers another engine's work too.")
      .def("start", &T::start, "Starts it, until `stop` or until it is dropped.")
      .def("stop", &T::stop, "Stops it. What it has gathered stays.")
      .def_prop_ro("is_running", &T::is_running, "Whether it is started.")
      .def("clear", &T::clear, Unlocked(), "Forgets all that it has gathered.")
      .def(
          "__enter__",
          [](Held<T>& self) {
            self.scopes.push_back(std::make_unique<typename T::Scope>(self));
            return &self;
          },
          nb::rv_policy::reference)
      .def("__exit__", [](Held<T>& self, const nb::args& /*exception*/) {
        if (self.scopes.empty()) throw Error(ErrorCode::invalid_argument, "it was not entered");
        self.scopes.pop_back();
      });
}

/// It ends when it is told to, whoever still refers to it.
struct HeldLabel {
  explicit HeldLabel(const std::string& name) : label(std::in_place, name) {}

  std::optional<Label> label;
};

void bind_profiler(nb::module_& m) {
  nb::class_<HeldLabel>(m, "_Label")
      .def(nb::init<const std::string&>())
      .def("end", [](HeldLabel& self) { self.label.reset(); });
  bind_result<KernelProfile>(m, "KernelProfile", "All the launches of one kernel on one device.");
  using D = DeviceProfile;
  bind_result<D>(m, "DeviceProfile", "How busy a device was, and how near its peak.")
      .def_ro("peak", &D::peak);
  bind_result<ProfileTotals>(m, "ProfileTotals",
                             "A profile's sums, which count dropped records too.");
  using P = Profiler;
  m.attr("default_max_records") = P::default_max_records;
  bind_listener<P>(m, "Profiler",
                   "Records what an engine runs, on any thread. See kfuse.profile.\n\n"
                   "Reading it waits for a GPU's launches, and has shares of a peak once "
                   "Engine.peak has given that.")
      .def(nb::init<const Engine&, std::int64_t>(), "engine"_a,
           "max_records"_a = P::default_max_records)
      .def("records", &P::records, Unlocked(), "The latest `max_records` records.")
      .def("kernels", &P::kernels, Unlocked(), "By total time, longest first.")
      .def("devices", &P::devices, Unlocked(), "Those that ran anything.")
      .def("totals", &P::totals, Unlocked(), "The sums.")
      .def("summary", &P::summary, Unlocked(),
           "The totals, the devices, the labels, and the ten kernels that took longest.")
      .def(
          "save_trace",
          [](const Held<P>& self, const std::filesystem::path& path) { self.save_trace(path); },
          "path"_a, Unlocked(), "Writes the records in Chrome's trace format, for Perfetto.");
  nb::class_<Timer>(m, "Timer",
                    "Times what a context's device does inside `with`, or between `start` and "
                    "`stop`. It evaluates nothing.")
      .def(
          "__init__",
          [](Timer* self, const HeldContext& context) { new (self) Timer(*context.value); },
          "context"_a, nb::keep_alive<1, 2>())
      .def("start", &Timer::start, "Starts it afresh. It does not wait.")
      .def("stop", &Timer::stop, "Stops it. It does not wait.")
      .def_prop_ro("is_ready", &Timer::is_ready, "Whether the device has reached the stop.")
      .def("seconds", &Timer::seconds, Unlocked(), "Waits until it is ready, and gives the time.")
      .def(
          "__enter__",
          [](Timer& self) {
            self.start();
            return &self;
          },
          nb::rv_policy::reference)
      .def("__exit__", [](Timer& self, const nb::args& /*exception*/) { self.stop(); });
}

/// What it raises is shown as Python shows any that has no caller, and becomes an alert too.
Monitor::Callback callback_from(nb::handle function) {
  if (function.is_none()) return nullptr;
  if (PyCallable_Check(function.ptr()) == 0)
    throw Error(ErrorCode::invalid_argument, "on_alert: the callback cannot be called");
  return [held = shareable(function)](const Alert& alert) {
    if (!nb::is_alive()) return;
    const WithGil locked;
    try {
      (*held)(nb::cast(alert, nb::rv_policy::copy));
    } catch (nb::python_error& error) {
      // An interrupt is meant for the program, not for the callback that it landed in.
      if (error.matches(PyExc_KeyboardInterrupt)) return PyErr_SetInterrupt();
      const std::string text = nb::repr(error.value()).c_str();
      error.discard_as_unraisable(*held);
      throw std::runtime_error(text);
    }
  };
}

void bind_findings(nb::module_& m) {
  nb::enum_<Trend>(m, "Trend", "The last five samples against the five before.")
      .value("insufficient", Trend::insufficient)
      .value("stable", Trend::stable)
      .value("improving", Trend::improving)
      .value("degrading", Trend::degrading);
  bind_result<KernelWindow>(
      m, "KernelWindow",
      "The latest launches of one kernel on one device, from `size_class` elements to "
      "under twice as many. Its statistics are None below `min_samples`.");
  nb::enum_<AlertType>(m, "AlertType", "What an alert is about.")
      .value("degradation", AlertType::degradation)
      .value("low_bandwidth", AlertType::low_bandwidth)
      .value("low_occupancy", AlertType::low_occupancy)
      .value("high_variation", AlertType::high_variation)
      .value("unexpected_slowdown", AlertType::unexpected_slowdown)
      .value("callback_failed", AlertType::callback_failed);
  nb::enum_<Severity>(m, "Severity", "How much an alert matters, in rising order.",
                      nb::is_arithmetic())
      .value("info", Severity::info)
      .value("warning", Severity::warning)
      .value("critical", Severity::critical);
  bind_result<Alert>(m, "Alert", "What a Monitor has noticed. Its time is on time.monotonic().");
  bind_result<LiveMetrics>(m, "LiveMetrics",
                           "A Monitor's counts, and moving averages with a weight of 0.1.");
}

void bind_monitor(nb::module_& m) {
  using O = MonitorOptions;
  bind_input<O>(m, "MonitorOptions", "A Monitor's windows and thresholds, given as keywords.");
  using M = Monitor;
  bind_listener<M>(m, "Monitor", "Watches what an engine runs, on any thread. See kfuse.monitor.")
      .def(nb::init<const Engine&, const O&>(), "engine"_a, "options"_a.sig("...") = O{})
      .def_prop_rw(
          "options", &M::options, &M::set_options,
          "A copy. Assign to change them. A change to either count of samples empties the windows.")
      .def(
          "on_alert",
          [](const Held<M>& self, const Function& callback) {
            self.on_alert(callback_from(callback));
          },
          "callback"_a.none(),
          "Replaces the callback. It is called between evaluations, on any thread that uses the "
          "engine, and may use kfuse.")
      .def("take_alerts", &M::take_alerts, Unlocked(),
           "The alerts since the last call, whether or not a callback has had them.")
      .def("windows", &M::windows, Unlocked(), "One for each kernel, device and size class.")
      .def("metrics", &M::metrics, Unlocked(), "Since it was made or cleared.")
      .def(
          "predicted_seconds",
          [](const Held<M>& self, const std::string& name, const DeviceLike& device,
             std::int64_t elements, std::uint64_t kernel_id) {
            return unlocked(&M::predicted_seconds, self, name, device_name(device), elements,
                            kernel_id);
          },
          "name"_a, "device"_a, "elements"_a, "kernel_id"_a = 0,
          "An estimate from the kernel's windows, or None. The id is needed only if several "
          "kernels have the name.")
      .def("to_json", &M::to_json, Unlocked(),
           "The options, metrics, windows and untaken alerts, with a version.");
}

}  // namespace

void bind_profiling(nb::module_& module) {
  bind_records(module);
  bind_profiler(module);
  bind_findings(module);
  bind_monitor(module);
}

}  // namespace kfuse::python
