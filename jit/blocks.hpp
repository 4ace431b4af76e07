#pragma once

#include "ir/kernel.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace kfuse::jit {

using ir::no_dimension;

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) {
  return a / b + (a % b > 0 ? 1 : 0);
}
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

/// An extent cut into blocks of one size, but for the last.
struct Blocks {
  std::int64_t extent = 1;
  std::int64_t size = 1;
  std::int64_t count = 1;

  Blocks() = default;
  /// A last block shorter than `shortest` is joined to the one before.
  Blocks(std::int64_t total, std::int64_t block_size, std::int64_t shortest = 1)
      : extent(total), size(block_size), count(total <= size ? 1 : (total - shortest) / size + 1) {}

  [[nodiscard]] std::int64_t length(std::int64_t block) const {
    return block == count - 1 ? extent - block * size : size;
  }
  /// Keeps the size.
  void shorten(std::int64_t total) { *this = {total, size}; }
  [[nodiscard]] std::int64_t longest() const { return std::max(length(0), length(count - 1)); }
};

/// As few as can be, each of whole steps and not much more than `most`.
inline Blocks even_blocks(std::int64_t extent, std::int64_t most, std::int64_t step) {
  return {extent, round_up(ceil_div(extent, ceil_div(extent, most)), step)};
}

}  // namespace kfuse::jit
