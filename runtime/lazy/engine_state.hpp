#pragma once

#include "runtime/exec/services.hpp"
#include "runtime/lazy/context.hpp"

#include <atomic>
#include <memory>
#include <mutex>

namespace kfuse::runtime {

/// All that an Engine shares between threads.
class EngineState : public Services, public std::enable_shared_from_this<EngineState> {
 public:
  EngineState(const FusionConfig& config, Environment variables, EngineOptions options,
              std::unique_ptr<jit::Backend> cpu);
  EngineState(const EngineState&) = delete;
  EngineState& operator=(const EngineState&) = delete;
  ~EngineState();

  /// A context with nothing pending, whose `owners` is 1.
  ContextState& acquire_context(Device device, Purpose purpose, void* stream = nullptr);
  /// The list only grows, and can be walked without a lock.
  [[nodiscard]] ContextState* first_context() const {
    return contexts_.load(std::memory_order_acquire);
  }

  const std::uint64_t id;  ///< Never reused, unlike an address.

 private:
  std::atomic<ContextState*> contexts_ = nullptr;
  std::atomic<std::uint64_t> context_count_ = 0;
};

}  // namespace kfuse::runtime
