#pragma once

#include "jit/cuda/occupancy/residency.hpp"

#include <optional>
#include <vector>

namespace kfuse::jit::cuda {

/// Up to this, a request for one item at once gets a grid that covers all its items.
inline constexpr std::int64_t most_covered_items = 1 << 30;

/// The launch optimizer's search for one kernel. What does not depend on the work is done once, so
/// that choosing is cheap enough for every launch.
class BlockSearch {
 public:
  struct Choice {
    int block = 0;
    std::int64_t grid = 0;
  };

  /// All three must have passed their checks.
  BlockSearch(const kfuse::cuda::DeviceProperties& device,
              const kfuse::cuda::LaunchHeuristics& heuristics,
              const kfuse::cuda::KernelResources& kernel);

  /// For the request's work. Null if no allowed block size can launch.
  [[nodiscard]] std::optional<Choice> choose(const kfuse::cuda::LaunchRequest& request) const;

 private:
  struct Size {
    int block;
    int blocks_per_sm;
    double occupancy;
    double penalty;
  };

  kfuse::cuda::LaunchHeuristics heuristics_;
  std::int64_t sm_count_;
  std::vector<Size> sizes_;
};

}  // namespace kfuse::jit::cuda
