#pragma once

#include "jit/cuda/module.hpp"

namespace kfuse::jit::cuda {

/// A CUDA graph of kfuse's own: a chain of kernels. A run updates the nodes whose arguments have
/// changed, which leaves the launches that are already queued as they were.
class CudaBatch final : public Batch {
 public:
  explicit CudaBatch(CudaQueue& queue) : queue_(queue), gpu_(queue.device.gpu) {}
  CudaBatch(const CudaBatch&) = delete;
  CudaBatch& operator=(const CudaBatch&) = delete;
  ~CudaBatch() override { destroy(); }

  void run(std::span<Launch* const> loaded) override;

 private:
  struct Node {
    Handle handle;
    std::shared_ptr<const Module> module;
    std::vector<std::int64_t> words;  ///< As the instance has them.
  };

  void build(std::span<Launch* const> loaded);
  void update(std::span<Launch* const> loaded);
  void destroy() noexcept;

  CudaQueue& queue_;
  Gpu& gpu_;  // It outlives the queue.
  std::vector<Node> nodes_;
  Handle graph_ = nullptr;  // It is kept, because an update names its nodes.
  Handle instance_ = nullptr;
};

}  // namespace kfuse::jit::cuda
