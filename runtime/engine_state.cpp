#include "runtime/engine_state.hpp"

namespace kfuse::runtime {
namespace {

std::atomic<std::uint64_t> engines_made = 0;

}  // namespace

EngineState::EngineState(const FusionConfig& config, Environment variables,
                         std::unique_ptr<jit::Backend> device)
    : id(++engines_made), environment(std::move(variables)), backend(std::move(device)) {
  set_config(config);
}

EngineState::~EngineState() {
  for (ContextState* context = first_context(); context != nullptr;)
    delete std::exchange(context, context->next);
}

FusionConfig EngineState::config() const {
  const std::lock_guard lock(config_mutex_);
  return config_;
}

void EngineState::set_config(FusionConfig config) {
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

ContextState& EngineState::acquire_context() {
  for (ContextState* context = first_context(); context != nullptr; context = context->next) {
    const std::lock_guard lock(context->mutex);
    if (context->owners > 0 || context->pending_count > 0 || context->evaluations > 0) continue;
    context->owners = 1;
    context->fault = {};
    return *context;
  }
  auto* context = new ContextState(*this, context_count_++);
  context->owners = 1;
  context->next = first_context();
  while (!contexts_.compare_exchange_weak(context->next, context)) {
  }
  return *context;
}

}  // namespace kfuse::runtime
