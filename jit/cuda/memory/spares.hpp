#pragma once

#include "jit/cuda/driver/users.hpp"

#include <cstddef>
#include <mutex>
#include <vector>

namespace kfuse::jit::cuda {

/// The blocks that were freed last, each for the one stream that used it. Taking a block from the
/// driver's pool and giving it back costs the host about as much as a launch. Thread-safe.
class Spares {
 public:
  struct Block {
    std::byte* data;
    std::size_t bytes;
    SharedStream stream;
  };

  /// Together they never have more bytes than that.
  explicit Spares(std::size_t max_bytes);

  /// Null if there is none of just this size.
  [[nodiscard]] std::byte* take(std::size_t bytes, const SharedStream& stream);
  /// Returns the block that has to go: this one, the oldest, or one with no data.
  [[nodiscard]] Block keep(Block block);
  [[nodiscard]] std::vector<Block> take_larger_than(std::size_t bytes);
  [[nodiscard]] std::size_t bytes() const;

 private:
  const std::size_t max_bytes_;
  std::size_t bytes_ = 0;
  mutable std::mutex mutex_;
  std::vector<Block> blocks_;  // The oldest first.
};

}  // namespace kfuse::jit::cuda
