#include "runtime/exec/services.hpp"

namespace kfuse::runtime {
namespace {

cache::Usage cache_limits(const FusionConfig& config) {
  if (!config.cache_enabled) return {};
  return {static_cast<std::size_t>(config.cache_max_entries),
          static_cast<std::size_t>(config.cache_max_bytes)};
}

}  // namespace

Services::Services(const FusionConfig& config, Environment variables, EngineOptions options,
                   std::unique_ptr<jit::Backend> cpu)
    : environment(std::move(variables)), devices(std::move(options), environment, std::move(cpu)) {
  set_config(config);
}

FusionConfig Services::config() const {
  const std::lock_guard lock(config_mutex_);
  return config_;
}

void Services::set_config(FusionConfig config) {
  config.validate();
  config.enabled = config.enabled && environment.fusion;
  std::unique_lock changing(change_mutex_);
  {
    const std::lock_guard lock(config_mutex_);
    config_ = config;
    ++config_version_;
  }
  const cache::Usage limits = cache_limits(config);
  stats.set_tracking(config.track_stats);
  plans.set_limits(limits);
  stats.add(&FusionStatsSnapshot::cache_evictions, kernels.set_limits(limits));
  changing.unlock();
  executables.clear();  // They have the host's functions, whose destructors may do anything.
}

void Services::fit_executables() {
  cache::Usage limits = cache_limits(config());
  limits.bytes -= std::min(limits.bytes, kernels.usage().bytes);
  executables.set_limits(limits);
}

}  // namespace kfuse::runtime
