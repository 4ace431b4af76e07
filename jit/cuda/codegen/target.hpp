#pragma once

#include "jit/cuda/driver/nvrtc.hpp"

#include <kfuse/occupancy.hpp>

#include <algorithm>
#include <bit>

namespace kfuse::jit::cuda {

/// All that it takes to compile a kernel and choose its launch, with or without a GPU.
struct Target {
  /// Throws if the three do not go together.
  Target(kfuse::cuda::DeviceProperties properties, const kfuse::cuda::LaunchHeuristics& wishes,
         const Nvrtc& compiler, bool has_clusters = true)
      : device(std::move(properties)),
        optimizer(device, wishes),
        nvrtc(compiler),
        // Every card with clusters allows 8, but a slice of one may have too few SMs to hold them.
        most_cluster_blocks(has_clusters && device.architecture >= 90
                                ? static_cast<int>(std::bit_floor(
                                      static_cast<unsigned>(std::min(2 * device.sm_count, 8))))
                                : 1) {
    nvrtc.require(device.architecture);
  }

  kfuse::cuda::DeviceProperties device;
  kfuse::cuda::LaunchOptimizer optimizer;
  const Nvrtc& nvrtc;
  int most_cluster_blocks;
};

}  // namespace kfuse::jit::cuda
