#pragma once

#include "cache/fork_safe_mutex.hpp"
#include "jit/backend.hpp"
#include "runtime/system/environment.hpp"

#include <kfuse/device.hpp>
#include <kfuse/host.hpp>

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace kfuse::runtime {

/// Throws if they contradict themselves.
void check_options(const EngineOptions& options);

/// An engine's back ends. A GPU's is opened when it is first asked for. Thread-safe.
class Devices {
 public:
  Devices(EngineOptions options, const Environment& environment, std::unique_ptr<jit::Backend> cpu);

  /// Throws, with the cause, if the device cannot be had.
  jit::Backend& open(Device device);
  [[nodiscard]] std::vector<std::pair<Device, jit::Backend*>> opened() const;
  /// Throws, with the cause, if there is no driver.
  [[nodiscard]] int gpu_count() const;

  const EngineOptions options;

 private:
  const Environment& environment_;
  mutable cache::ForkSafeMutex mutex_;
  std::vector<std::pair<Device, std::unique_ptr<jit::Backend>>> backends_;
};

}  // namespace kfuse::runtime
