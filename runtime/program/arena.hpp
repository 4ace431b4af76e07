#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace kfuse::runtime {

/// Memory that is in use from one step to another, both included.
struct Lifetime {
  std::size_t bytes;
  std::size_t first_step;
  std::size_t last_step;
};

/// One block for many temporaries, in which those that are never live together share room.
struct ArenaLayout {
  static constexpr std::size_t alignment = 64;

  /// The lifetimes are in the order of their first steps.
  explicit ArenaLayout(std::span<const Lifetime> lifetimes);

  std::vector<std::size_t> offsets;
  std::size_t bytes = 0;
};

}  // namespace kfuse::runtime
