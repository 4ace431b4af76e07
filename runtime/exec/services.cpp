#include "runtime/exec/services.hpp"

namespace kfuse::runtime {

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
  const std::lock_guard changing(change_mutex_);
  {
    const std::lock_guard lock(config_mutex_);
    config_ = config;
    ++config_version_;
  }
  cache::Usage limits;
  if (config.cache_enabled) {
    limits = {static_cast<std::size_t>(config.cache_max_entries),
              static_cast<std::size_t>(config.cache_max_bytes)};
  }
  stats.set_tracking(config.track_stats);
  plans.set_limits(limits);
  stats.add(&FusionStatsSnapshot::cache_evictions, kernels.set_limits(limits));
}

}  // namespace kfuse::runtime
