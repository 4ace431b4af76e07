#pragma once

#include "jit/cuda/work.hpp"

namespace kfuse::jit::cuda {

/// A CUDA graph of kfuse's own: a chain of kernels and products. A run updates the nodes whose
/// arguments have changed, which leaves the launches that are already queued as they were.
class CudaBatch final : public Batch, private Sink {
 public:
  explicit CudaBatch(CudaQueue& queue) : queue_(queue), gpu_(queue.device.gpu) {}
  CudaBatch(const CudaBatch&) = delete;
  CudaBatch& operator=(const CudaBatch&) = delete;
  ~CudaBatch() override { destroy(); }

  void run(std::span<const Turn> turns) override;

 private:
  struct Node {
    Handle handle;
    std::shared_ptr<const Module> module;  ///< Null for a product.
    std::vector<std::int64_t> words;       ///< As the instance has them. A product's addresses.
  };

  void launch(const std::shared_ptr<const Module>& module, BlockSearch::Choice choice,
              std::vector<std::int64_t>& words, bool has_checks) override;
  void call(std::span<const std::int64_t> addresses,
            const std::function<void(Handle)>& work) override;
  /// Adds the next node while the graph is being built, and afterwards updates it if it must.
  void take_node(const std::shared_ptr<const Module>& module, std::span<const std::int64_t> words,
                 const auto& add, const auto& update);
  void emit(std::span<const Turn> turns, std::byte* scratch);
  void destroy() noexcept;

  CudaQueue& queue_;
  Gpu& gpu_;  // It outlives the queue.
  std::vector<Node> nodes_;
  std::size_t next_ = 0;
  bool is_stale_ = false;  // A node cannot be made into what it should now be.
  bool has_checks_ = false;
  Handle graph_ = nullptr;  // It is kept, because an update names its nodes.
  Handle instance_ = nullptr;
};

}  // namespace kfuse::jit::cuda
