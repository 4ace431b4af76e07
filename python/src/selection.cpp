// Device selection, the performance database, and a host's executors.

#include "python/src/bindings.hpp"

#include <kfuse/experimental.hpp>

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include <algorithm>

namespace kfuse::python {
namespace {

nb::object value_of(const experimental::Op& op) {
  if (name_of(op.dtype).find("float") != std::string_view::npos) return nb::cast(op.real);
  return op.dtype == DType::uint64 ? nb::cast(static_cast<std::uint64_t>(op.integer))
                                   : nb::cast(op.integer);
}

constexpr std::array<std::string_view, 5> strategies = {"off", "fastest", "balanced",
                                                        "energy_efficient", "prefer"};

Strategy to_strategy(std::string_view name) {
  const auto* found = std::ranges::find(strategies, name);
  if (found != strategies.end()) return static_cast<Strategy>(found - strategies.begin());
  std::string known;
  for (const std::string_view each : strategies) (known += known.empty() ? "" : ", ") += each;
  throw Error(ErrorCode::invalid_config, "SelectionConfig: strategy is \"" + std::string(name) +
                                             "\", and must be one of: " + known);
}

/// A Device, or any name, of which "cuda" stands for the first GPU.
void make_config(SelectionConfig* self, std::string_view strategy,
                 const std::optional<DeviceLike>& preferred, const std::vector<DeviceLike>& devices,
                 const std::map<std::string, double>& watts) {
  SelectionConfig config{to_strategy(strategy), preferred ? device_name(*preferred) : ""};
  for (const DeviceLike& device : devices) config.devices.push_back(device_name(device));
  for (const auto& [device, figure] : watts) config.watts[device_name(nb::cast(device))] = figure;
  new (self) SelectionConfig(std::move(config));
}

void add_executor(const Engine& engine, const std::string& name, int version,
                  const std::vector<std::string>& ops, const std::vector<DTypeLike>& dtypes,
                  const Function& run, const std::optional<Function>& memory) {
  experimental::Executor executor{name, version, ops};
  for (const DTypeLike& dtype : dtypes) executor.dtypes.push_back(to_dtype(dtype));
  executor.run = [held = shareable(run)](const experimental::OpList& work) {
    const WithGil locked;
    nb::list listed;
    for (const experimental::Op& op : work.ops) {
      listed.append(nb::make_tuple(op.name, op.dtype, to_tuple(op.shape),
                                   nb::tuple(nb::cast(op.operands)), to_tuple(op.axes),
                                   to_tuple(op.starts), to_tuple(op.steps), value_of(op)));
    }
    (*held)(listed, describe(work.inputs, work.hold, 0),
            std::vector(work.results.begin(), work.results.end()),
            describe(work.outputs, work.hold, work.inputs.size()));
  };
  if (memory) {
    executor.memory = [held = shareable(*memory)] {
      const WithGil locked;
      const auto [free, total] = nb::cast<std::pair<std::int64_t, std::int64_t>>((*held)());
      return experimental::MemoryUse{free, total};
    };
  }
  unlocked(experimental::add_executor, engine, std::move(executor));
}

}  // namespace

void bind_selection(nb::module_& module) {
  using C = SelectionConfig;
  nb::class_<C>(module, "SelectionConfig", "How an engine chooses where each kernel runs.")
      .def(
          "__init__", make_config, "strategy"_a = "off", nb::kw_only(), "preferred"_a = nb::none(),
          "devices"_a = nb::tuple(), "watts"_a = nb::dict(),
          R"(The strategy is "off", "fastest", "balanced", "energy_efficient" or "prefer". No devices means all.)")
      .def_prop_ro(
          "strategy",
          [](const C& self) { return strategies[static_cast<std::size_t>(self.strategy)]; })
      .def_prop_ro("preferred",
                   [](const C& self) {
                     return self.preferred.empty() ? std::nullopt : std::optional(self.preferred);
                   })
      .def_ro("devices", &C::devices)
      .def_ro("watts", &C::watts)
      .def(
          "__eq__",
          [](const C& self, nb::handle other) {
            return nb::isinstance<C>(other) && self == nb::cast<C>(other);
          },
          "other"_a.none())
      .def("__repr__", fields_text);
  using W = WorkloadProfile;
  bind_result<W>(module, "WorkloadProfile",
                 "What one kernel or external op has to do, whatever the device.");
  using S = DeviceScore;
  bind_result<S>(module, "DeviceScore",
                 "What the calibration measured, on float32 adds and multiplies.")
      .def_prop_ro("score", &S::score, "The geometric mean of GB/s and GFLOP/s.");
  bind_result<PerformanceEntry>(
      module, "PerformanceEntry",
      "The runs of one kernel on one device, with sizes within a factor of two.");
  using D = PerformanceDatabase;
  using Path = std::filesystem::path;
  nb::class_<D>(module, "PerformanceDatabase",
                "The times of an engine's real runs, which are noted while selection is on.")
      .def("entries", &D::entries, Unlocked(), "One for each kernel, size class and device.")
      .def(
          "find",
          [](const D& self, const W& workload, const DeviceLike& device) {
            return unlocked(&D::find, self, workload, device_name(device));
          },
          "workload"_a, "device"_a, "The workload's entry for a device, or None.")
      .def("best_device", &D::best_device, "workload"_a, Unlocked(),
           "The device that has run it quickest, moving the data apart, or None.")
      .def(
          "save", [](const D& self, const Path& path) { self.save(path); }, "path"_a, Unlocked(),
          "Writes it as JSON, with the calibration.")
      .def(
          "load", [](const D& self, const Path& path) { self.load(path); }, "path"_a, Unlocked(),
          "Adds a file's figures, in place of any for the same things.")
      .def("clear", &D::clear, Unlocked(), "Forgets the runs, and keeps the calibration.");

  nb::borrow<nb::class_<Engine>>(nb::type<Engine>())
      .def_prop_rw(
          "selection", &Engine::selection,
          [](const Engine& self, const C& config) {
            unlocked(&Engine::set_selection, self, config);
          },
          "How devices are chosen. Setting it calibrates those that have no score yet.")
      .def("calibrate", &Engine::calibrate, Unlocked(),
           "Benchmarks the selection's devices afresh.")
      .def("workloads", &Engine::workloads, "tensors"_a, Unlocked(),
           "A profile of each kernel and external op that evaluating the tensors would run.")
      .def("performance_database", &Engine::performance_database,
           "What real runs have shown about each device.")
      .def("_add_executor", add_executor, "name"_a, "version"_a, "ops"_a, "dtypes"_a, "run"_a,
           "memory"_a.none());
  module.attr("op_list_version") = experimental::op_list_version;
}

}  // namespace kfuse::python
