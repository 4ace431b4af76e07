#include "runtime/exec/tunings.hpp"

#include "ir/fail.hpp"
#include "runtime/exec/services.hpp"

namespace kfuse::runtime {

std::string Tunings::key(const fusion::KernelPlan& kernel, const ir::Arguments& arguments) {
  std::vector<std::int64_t> sizes;
  for (std::size_t d = 0; d < arguments.domain.size(); ++d) {
    const auto [extent, reduced] = arguments.domain[d];
    sizes.push_back(reduced ? -extent : extent);
    for (const ir::IndexMap& map : arguments.maps) sizes.push_back(map.strides[d]);
  }
  std::string key = kernel.key;
  key += static_cast<char>(kernel.kernel.is_pipelined);
  ir::append_bytes(key, sizes);
  return key;
}

std::optional<Winner> Tunings::find(Device device, std::string key) const {
  key += to_string(device);
  const std::lock_guard lock(mutex_);
  const auto found = winners_.find(key);
  return found == winners_.end() ? std::nullopt : std::optional(found->second);
}

void Tunings::add(Device device, std::string key, const Winner& winner) {
  key += to_string(device);
  const std::lock_guard lock(mutex_);
  winners_.emplace(std::move(key), winner);
  has_any_ = true;
}

TuningScope::TuningScope(const Services* engine) : only_(engine) {
  if (open != nullptr) ir::fail(ErrorCode::invalid_argument, "tune: this thread is tuning already");
  open = this;
}

/// Executables are bound to the schedules that they were made with.
TuningScope::~TuningScope() {
  open = nullptr;
  for (const auto& [engine, met] : met_) engine->executables.clear();
}

bool TuningScope::has_met(Services& engine, Device device, const std::string& key) const {
  const auto met = met_.find(&engine);
  return met != met_.end() && met->second.keys.contains(key + to_string(device));
}

void TuningScope::add(Services& engine, Device device, const std::string& key, TunedKernel kernel) {
  Met& met = met_[&engine];
  met.engine = engine.keep_alive();
  met.keys.insert(key + to_string(device));
  report.kernels.push_back(std::move(kernel));
}

}  // namespace kfuse::runtime
