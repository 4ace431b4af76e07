#pragma once

#include "runtime/exec/services.hpp"
#include "runtime/lazy/context.hpp"

#include <atomic>
#include <memory>
#include <mutex>

namespace kfuse::runtime {

/// All that an Engine shares between threads.
class EngineState final : public Services, public std::enable_shared_from_this<EngineState> {
 public:
  EngineState(const FusionConfig& config, Environment variables, EngineOptions options,
              std::unique_ptr<jit::Backend> cpu);
  EngineState(const EngineState&) = delete;
  EngineState& operator=(const EngineState&) = delete;
  ~EngineState() override;

  std::shared_ptr<const void> keep_alive() override { return shared_from_this(); }

  /// A context with nothing pending, whose `owners` is 1.
  ContextState& acquire_context(Device device, Purpose purpose, void* stream = nullptr);

  /// A list with every context that has an owner, or anything that an overwrite could spoil, but
  /// for those of captures and traces. It can be walked without a lock, though a context may then
  /// be met twice.
  [[nodiscard]] ContextState* first_active() const { return active_; }
  /// Hold the context's mutex.
  void activate(ContextState& context) noexcept;
  /// Takes the other contexts off that list.
  void retire_idle_contexts();

  const std::uint64_t id;  ///< Never reused, unlike an address.

 private:
  [[nodiscard]] ContextState* first_context() const { return contexts_; }

  std::atomic<ContextState*> contexts_ = nullptr;  // All of them. This list only grows.
  std::atomic<ContextState*> active_ = nullptr;
  std::atomic<bool> is_retiring_ = false;
  std::atomic<std::uint64_t> context_count_ = 0;
};

}  // namespace kfuse::runtime
