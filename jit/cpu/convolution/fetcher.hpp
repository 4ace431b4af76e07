#pragma once

#include "jit/cpu/convolution/form.hpp"

#include <utility>

namespace kfuse::jit::cpu {

/// Lists the cache lines that a micro-kernel is to fetch while it works, for one thread. Without
/// that, the arithmetic and the memory would take turns.
class Fetcher {
 public:
  static constexpr std::int64_t most_lines = 4096;
  static constexpr std::size_t most_streams = 4;
  /// That `scratch` needs.
  static constexpr std::int64_t bytes =
      most_lines * (most_streams * sizeof(std::int64_t) + sizeof(Offsets) + sizeof(std::int64_t));

  explicit Fetcher(std::byte* scratch);

  /// Adds the lines of one of a piece's accesses, for a box that has at most `sizes`.
  void add(const Transfer& how, const ir::IndexMap& map, const PerDimension& sizes,
           const PerDimension& first);
  /// Gives the addresses, and starts a new list.
  std::span<const std::int64_t> take() { return {addresses_, std::exchange(count_, 0)}; }

 private:
  struct Stream {
    const ir::IndexMap* map = nullptr;
    std::span<std::int64_t> offsets;
  };

  void list(const Transfer& how, PerDimension count, Stream& stream);

  Offsets* table_;
  std::int64_t* addresses_;
  std::size_t count_ = 0;
  std::array<Stream, most_streams> streams_;
};

}  // namespace kfuse::jit::cpu
