// The public functions of device selection.

#include "runtime/api/calibration.hpp"
#include "runtime/api/explain.hpp"
#include "runtime/lazy/engine_state.hpp"
#include "runtime/lazy/handles.hpp"

#include <cmath>

namespace kfuse {
namespace {

/// With the runs that a GPU has finished.
runtime::Database& up_to_date(runtime::EngineState& engine) {
  engine.instruments.poll();
  return *engine.selector.database;
}

std::vector<PerformanceEntry> entries_for(runtime::EngineState& engine,
                                          const WorkloadProfile& workload) {
  return up_to_date(engine).entries(runtime::Database::key_of(workload.kernel_id, workload.bytes));
}

}  // namespace

double DeviceScore::score() const { return std::sqrt(gb_per_second * gflop_per_second); }

SelectionConfig Engine::selection() const { return state_->selector.roster()->config; }
void Engine::set_selection(const SelectionConfig& config) const {
  state_->selector.set_config(config, runtime::calibrate);
}
std::vector<DeviceScore> Engine::calibrate() const {
  return state_->selector.calibrate_afresh(runtime::calibrate);
}
PerformanceDatabase Engine::performance_database() const { return PerformanceDatabase(state_); }

std::vector<WorkloadProfile> Engine::workloads(const std::vector<Tensor>& tensors) const {
  std::vector<WorkloadProfile> all;
  for (const runtime::Snapshot& snapshot : runtime::snapshots(*state_, "workloads", tensors)) {
    const fusion::Plan plan = fusion::make_plan(snapshot.graph.structure, state_->config());
    for (const fusion::Step& step : plan.steps)
      std::ranges::copy(snapshot.task(plan, step).parts, std::back_inserter(all));
  }
  return all;
}

void experimental::add_executor(const Engine& engine, Executor executor) {
  runtime::Handles::state(engine).selector.add_executor(std::move(executor), runtime::calibrate);
}

std::vector<PerformanceEntry> PerformanceDatabase::entries() const {
  return up_to_date(*state_).entries();
}

std::optional<PerformanceEntry> PerformanceDatabase::find(const WorkloadProfile& workload,
                                                          const std::string& device) const {
  const std::vector<PerformanceEntry> all = entries_for(*state_, workload);
  const auto found = std::ranges::find(all, device, &PerformanceEntry::device);
  return found != all.end() ? std::optional(*found) : std::nullopt;
}

std::optional<std::string> PerformanceDatabase::best_device(const WorkloadProfile& workload) const {
  const std::vector<PerformanceEntry> all = entries_for(*state_, workload);
  if (all.empty()) return std::nullopt;
  const auto per_byte = [](const PerformanceEntry& entry) {
    return entry.seconds / static_cast<double>(entry.bytes);
  };
  return std::ranges::min_element(all, {}, per_byte)->device;
}

void PerformanceDatabase::save(const std::string& path) const {
  runtime::save_database(up_to_date(*state_).contents(), path);
}
void PerformanceDatabase::load(const std::string& path) const {
  up_to_date(*state_).merge(runtime::load_database(path));
}
void PerformanceDatabase::clear() const { up_to_date(*state_).clear_runs(); }

}  // namespace kfuse
