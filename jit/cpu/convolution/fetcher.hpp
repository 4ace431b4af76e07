#pragma once

#include "jit/cpu/convolution/kernels.hpp"

#include <utility>

namespace kfuse::jit::cpu {

/// Lists the memory that a micro-kernel is to fetch while it works, for one thread. Without that,
/// the arithmetic and the memory would take turns.
class Fetcher {
 public:
  static constexpr std::int64_t most_lines = 4096;
  static constexpr std::int64_t most_runs = 1024;
  static constexpr std::size_t most_streams = 4;
  /// That `scratch` needs.
  static constexpr std::int64_t bytes =
      most_runs * (most_streams * sizeof(Offsets) + sizeof(TabledFrame::Run));

  explicit Fetcher(std::byte* scratch);

  /// Adds one of a piece's accesses, for a box that has at most `sizes`.
  void add(const Transfer& how, const ir::IndexMap& map, const PerDimension& sizes,
           const PerDimension& first);
  /// Spreads them over so many of the frame's stretches, and starts a new list.
  void hand_to(TabledFrame& frame, std::int64_t stretches);

 private:
  struct Stream {
    const ir::IndexMap* map = nullptr;
    std::span<const Offsets> starts;
    std::int64_t lines = 0;  ///< Of each run.
  };

  void list(const Transfer& how, PerDimension count, Stream& stream);

  Offsets* tables_;
  TabledFrame::Run* runs_;
  std::int64_t run_count_ = 0;
  std::int64_t lines_ = 0;
  std::array<Stream, most_streams> streams_;
};

}  // namespace kfuse::jit::cpu
