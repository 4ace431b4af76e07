#pragma once

// How an SM grants its resources to blocks. Dividing each resource by a block's use of it would
// overestimate, because registers go to whole warps, in units, from four separate partitions, and
// shared memory goes in units with a reserve for each block.

#include "jit/blocks.hpp"

#include <kfuse/occupancy.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace kfuse::jit::cuda {

inline constexpr int warp_size = 32;

/// What one resource allows.
struct Allowance {
  kfuse::cuda::Factor factor;
  std::int64_t per_block;
  std::int64_t available;
  std::int64_t blocks;

  /// Of the resource, that one block takes.
  [[nodiscard]] double share() const {
    return static_cast<double>(per_block) / static_cast<double>(available);
  }
};

struct Residency {
  std::array<Allowance, 5> allowances;  ///< In the order of `Factor`.
  int blocks = 0;
  int warps_per_block = 0;
  double occupancy = 0;

  const Allowance& operator[](kfuse::cuda::Factor factor) const {
    return allowances[static_cast<std::size_t>(factor)];
  }
};

/// The device and the kernel must have passed their checks, and `threads` be positive.
Residency residency(const kfuse::cuda::DeviceProperties& device,
                    const kfuse::cuda::KernelResources& kernel, int threads);

void check_device(const kfuse::cuda::DeviceProperties& device);
void check_kernel(std::string_view who, const kfuse::cuda::KernelResources& kernel);
std::string_view name_of(kfuse::cuda::Factor factor);

}  // namespace kfuse::jit::cuda
