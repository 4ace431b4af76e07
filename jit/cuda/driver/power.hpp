#pragma once

#include "jit/cuda/driver/gpu.hpp"

#include <optional>

namespace kfuse::jit::cuda {

/// The power limit that NVML reports, or nothing without NVML. The present draw would be no guide:
/// a GPU that is not being chosen is idle.
std::optional<double> power_limit_watts(const Gpu& gpu);

}  // namespace kfuse::jit::cuda
