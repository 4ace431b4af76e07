#pragma once

#include "jit/cuda/driver/nvrtc.hpp"

#include <kfuse/occupancy.hpp>

namespace kfuse::jit::cuda {

/// All that it takes to compile a kernel and choose its launch, with or without a GPU.
struct Target {
  /// Throws if the three do not go together.
  Target(kfuse::cuda::DeviceProperties properties, const kfuse::cuda::LaunchHeuristics& wishes,
         const Nvrtc& compiler)
      : device(std::move(properties)), optimizer(device, wishes), nvrtc(compiler) {
    nvrtc.require(device.architecture);
  }

  kfuse::cuda::DeviceProperties device;
  kfuse::cuda::LaunchOptimizer optimizer;
  const Nvrtc& nvrtc;
};

}  // namespace kfuse::jit::cuda
