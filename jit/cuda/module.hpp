#pragma once

#include "jit/cuda/codegen/schedule.hpp"
#include "jit/cuda/occupancy/block_search.hpp"
#include "jit/cuda/queue.hpp"

namespace kfuse::jit::cuda {

/// Fills in the source, the PTX, the cubin and the resources.
kfuse::cuda::CompiledKernel compile_kernel(const ir::Kernel& kernel, const Schedule& schedule,
                                           const Target& target);

/// A kernel that is loaded on a device.
class Module final : public Code {
 public:
  Module(DeviceState& device, const kfuse::cuda::CompiledKernel& compiled,
         const std::string& symbol);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module() override;

  [[nodiscard]] std::size_t bytes() const override { return bytes_; }
  [[nodiscard]] const kfuse::cuda::KernelResources& resources() const { return resources_; }
  /// The launch optimizer's choice, from the registers that this very code uses.
  [[nodiscard]] BlockSearch::Choice choose(kfuse::cuda::LaunchRequest request) const;
  /// The device's context must be current.
  void launch(BlockSearch::Choice choice, Handle stream, std::vector<std::int64_t>& words) const;
  /// The same as a graph's node. `parameter` points at the words.
  [[nodiscard]] KernelNodeParameters node(BlockSearch::Choice choice, void** parameter) const {
    return {function_,
            {static_cast<unsigned>(choice.grid), 1, 1},
            {static_cast<unsigned>(choice.block), 1, 1},
            0,
            parameter};
  }

 private:
  DeviceState& device_;
  kfuse::cuda::KernelResources resources_;
  BlockSearch search_;
  std::size_t bytes_;
  Handle module_ = nullptr;
  Handle function_ = nullptr;
};

}  // namespace kfuse::jit::cuda
