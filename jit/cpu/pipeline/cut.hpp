#pragma once

// Cuts a pipeline into blocks that do not depend on each other. Its links are row-major, so it
// looks for their leading axes in every stage's domain: for attention the batch, the heads and the
// queries. A block has one position of the outer axes, and a range of the last.

#include "jit/cpu/launch.hpp"

namespace kfuse::jit::cpu {

using Stages = std::span<const CpuLaunch* const>;

struct Cut {
  /// In one stage: the dimension that an axis is, or is a part of, and how far one step goes there.
  struct Along {
    std::size_t dimension;
    std::int64_t step;
  };
  struct SharedAxis {
    std::int64_t extent;
    std::vector<Along> stages;
  };

  std::vector<SharedAxis> axes;  ///< None if the one block is the whole.
  Blocks last;                   ///< Of the last of them.
  std::int64_t count = 1;

  /// Of the largest block.
  [[nodiscard]] std::int64_t bytes_of(const Link& link) const;
};

Cut choose_cut(Stages stages, std::span<const Link> links, const Target& target, int workers);

}  // namespace kfuse::jit::cpu
