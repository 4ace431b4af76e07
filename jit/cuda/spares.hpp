#pragma once

#include "jit/cuda/streams.hpp"

#include <cstddef>
#include <mutex>
#include <vector>

namespace kfuse::jit::cuda {

/// The small blocks that were freed last, each for the one stream that used it. Taking a block from
/// the driver's pool and giving it back costs the host about as much as a launch. Thread-safe.
class Spares {
 public:
  struct Block {
    std::byte* data;
    std::size_t bytes;
    SharedStream stream;
  };

  explicit Spares(std::size_t pool_max_bytes);

  /// Null if there is none of just this size.
  [[nodiscard]] std::byte* take(std::size_t bytes, const SharedStream& stream);
  [[nodiscard]] bool would_keep(std::size_t bytes) const { return bytes <= largest_; }
  /// Returns the oldest block if that has to make room, and else one with no data.
  [[nodiscard]] Block keep(Block block);
  [[nodiscard]] std::vector<Block> take_all();
  [[nodiscard]] std::size_t bytes() const;

 private:
  const std::size_t largest_;
  mutable std::mutex mutex_;
  std::vector<Block> blocks_;  // The oldest first.
};

}  // namespace kfuse::jit::cuda
