#pragma once

#include "jit/backend.hpp"

#include <kfuse/experimental.hpp>

#include <atomic>
#include <memory>
#include <string>

namespace kfuse::runtime {

/// A back end's free memory. Asking costs more than a small kernel, so an answer is kept a while.
class MemoryGauge {
 public:
  explicit MemoryGauge(const jit::Backend& backend) : backend_(backend) {}
  experimental::MemoryUse read();

 private:
  const jit::Backend& backend_;
  std::atomic<std::int64_t> good_until_ = INT64_MIN;
  std::atomic<std::int64_t> free_bytes_ = 0;
  std::atomic<std::int64_t> total_bytes_ = 0;
};

/// Somewhere that a step can be sent: one of the engine's devices, or an executor of the host's.
struct Place {
  std::string name;
  Device device = {};               ///< Whose memory it works in.
  jit::Backend* backend = nullptr;  ///< Of that device.
  std::shared_ptr<const experimental::Executor> executor = nullptr;
  std::string why_unavailable = {};  ///< If this is set, only the name is.
  double watts = 0;
  const char* watts_source = "";
  std::shared_ptr<MemoryGauge> gauge = nullptr;

  [[nodiscard]] experimental::MemoryUse memory() const;
};

}  // namespace kfuse::runtime
