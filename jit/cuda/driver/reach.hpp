#pragma once

#include "jit/cuda/driver/gpu.hpp"

#include <map>
#include <mutex>

namespace kfuse::jit::cuda {

/// Refuses borrowed memory that kernels cannot reach, since touching it would end all CUDA work in
/// the process. It asks the driver once for each of the device's allocations, out of which a host's
/// caching allocator cuts many tensors. Thread-safe.
class Reach {
 public:
  explicit Reach(const Gpu& gpu) : gpu_(gpu) {}

  void check(const std::byte* data, std::size_t element_bytes);
  void forget();

 private:
  [[nodiscard]] bool knows(std::uintptr_t address);
  void ask(const std::byte* data);
  [[noreturn]] void refuse(const std::byte* data, std::string_view why) const;

  const Gpu& gpu_;
  std::mutex mutex_;
  std::map<std::uintptr_t, std::uintptr_t> allocations_;  // From each one's end to its start.
};

}  // namespace kfuse::jit::cuda
