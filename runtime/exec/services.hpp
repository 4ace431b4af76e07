#pragma once

#include "cache/disk_store.hpp"
#include "cache/lru_cache.hpp"
#include "fusion/plan.hpp"
#include "fusion/stats.hpp"
#include "runtime/exec/tunings.hpp"
#include "runtime/profiling/instruments.hpp"
#include "runtime/selection/selector.hpp"
#include "runtime/system/devices.hpp"
#include "runtime/system/spare_queues.hpp"

#include <kfuse/detail/python.hpp>

#include <atomic>
#include <memory>

namespace kfuse::runtime {

class Executable;

/// The part of an engine that plans, compiles and runs. Thread-safe.
class Services {
 public:
  Services(const FusionConfig& config, Environment variables, EngineOptions options,
           std::unique_ptr<jit::Backend> cpu);
  Services(const Services&) = delete;
  Services& operator=(const Services&) = delete;
  virtual ~Services() = default;

  [[nodiscard]] virtual std::shared_ptr<const void> keep_alive() = 0;
  [[nodiscard]] FusionConfig config() const;
  void set_config(FusionConfig config);
  [[nodiscard]] std::uint64_t config_version() const {
    return config_version_.load(std::memory_order_acquire);
  }

  /// Call it when the kernels have grown, and before adding an executable.
  void fit_executables();

  const Environment environment;
  Devices devices;
  profiling::Instruments instruments{devices, environment};
  Selector selector{devices, instruments};
  cache::LruCache<fusion::Plan> plans;
  cache::LruCache<jit::Code> kernels;
  /// Those of programs. They have the bytes that the kernels leave, and count the code that they
  /// pin.
  cache::LruCache<Executable> executables;
  const cache::DiskStore disk{environment.cache_dir, environment.cache_dir_max_bytes};
  Tunings tunings;
  fusion::FusionStats stats;
  detail::InterpreterLock interpreter_lock;
  SpareQueues spare_queues{devices};

 private:
  mutable cache::ForkSafeMutex config_mutex_;
  // Keeps the config, the caches' limits and the tracking in step.
  cache::ForkSafeMutex change_mutex_;
  FusionConfig config_;
  std::atomic<std::uint64_t> config_version_ = 0;
};

/// Lets other threads have the interpreter's lock, if there is one, for as long as it lives.
class Yielding {
 public:
  explicit Yielding(const Services& engine)
      : lock_(engine.interpreter_lock),
        state_(lock_.release != nullptr ? lock_.release() : nullptr) {}
  Yielding(const Yielding&) = delete;
  Yielding& operator=(const Yielding&) = delete;
  ~Yielding() {
    if (state_ != nullptr) lock_.restore(state_);
  }

 private:
  detail::InterpreterLock lock_;
  void* state_;
};

/// Calls `work` again after each interrupt whose handler does not throw.
void run_through_interrupts(const Services& engine, const auto& work) {
  while (true) {
    try {
      return work();
    } catch (const jit::Interrupted&) {
      engine.interpreter_lock.handle_interrupt();
    }
  }
}

}  // namespace kfuse::runtime
