#pragma once

#include "cache/disk_store.hpp"
#include "cache/lru_cache.hpp"
#include "fusion/plan.hpp"
#include "fusion/stats.hpp"
#include "runtime/context.hpp"
#include "runtime/devices.hpp"
#include "runtime/profiling/instruments.hpp"
#include "runtime/selection/selector.hpp"

#include <kfuse/detail/python.hpp>

#include <atomic>
#include <memory>
#include <mutex>

namespace kfuse::runtime {

/// All that an Engine shares between threads.
class EngineState : public std::enable_shared_from_this<EngineState> {
 public:
  EngineState(const FusionConfig& config, Environment variables, EngineOptions options,
              std::unique_ptr<jit::Backend> cpu);
  EngineState(const EngineState&) = delete;
  EngineState& operator=(const EngineState&) = delete;
  ~EngineState();

  [[nodiscard]] FusionConfig config() const;
  void set_config(FusionConfig config);
  [[nodiscard]] std::uint64_t config_version() const {
    return config_version_.load(std::memory_order_acquire);
  }

  /// A context with nothing pending, whose `owners` is 1.
  ContextState& acquire_context(Device device, Purpose purpose, void* stream = nullptr);
  /// The list only grows, and can be walked without a lock.
  [[nodiscard]] ContextState* first_context() const {
    return contexts_.load(std::memory_order_acquire);
  }

  const std::uint64_t id;  ///< Never reused, unlike an address.
  const Environment environment;
  Devices devices;
  profiling::Instruments instruments{devices, environment};
  Selector selector{devices, instruments};
  cache::LruCache<fusion::Plan> plans;
  cache::LruCache<jit::Code> kernels;
  const cache::DiskStore disk{environment.cache_dir, environment.cache_dir_max_bytes};
  fusion::FusionStats stats;
  detail::InterpreterLock interpreter_lock;

 private:
  mutable cache::ForkSafeMutex config_mutex_;
  // Keeps the config, the caches' limits and the tracking in step.
  cache::ForkSafeMutex change_mutex_;
  FusionConfig config_;
  std::atomic<std::uint64_t> config_version_ = 0;
  std::atomic<ContextState*> contexts_ = nullptr;
  std::atomic<std::uint64_t> context_count_ = 0;
};

}  // namespace kfuse::runtime
