#pragma once

// The calling convention of generated code: `void kernel(const int64_t* frame)`, called once per
// tile.

#include "jit/cpu/schedule.hpp"

#include <cstddef>
#include <cstdint>

namespace kfuse::jit::cpu {

using KernelFunction = void (*)(const std::int64_t* frame);

inline std::int64_t address_of(const void* pointer) {
  return reinterpret_cast<std::intptr_t>(pointer);
}

inline constexpr std::int64_t cache_line = 64;

/// The first words of a frame.
namespace word {
enum : std::uint8_t {
  rows,
  lanes,
  fold_begin,
  fold_end,
  folds_per_flush,
  phase_begin,  ///< A phased nest runs these passes. The one after the last does the row effects.
  phase_end,
  chunk,
  chunk_count,
  scratch,  ///< Slots of `slot_bytes` each, for this thread alone.
  slot_bytes,
  totals,  ///< For each chunk, one slot of `total_bytes` per reduction, or per column sum.
  total_bytes,
  fault,  ///< An ir::IndexFault.
  stop,   ///< A Stop.
  count
};
}  // namespace word

/// Where the rest lies, in words.
struct FrameLayout {
  FrameLayout(const ir::Kernel& kernel, const Schedule& schedule)
      : fold_rank_(schedule.fold_rank),
        first_map_(word::count + fold_rank_ + kernel.param_count),
        size_(base(kernel.accesses.size())) {}

  [[nodiscard]] static std::size_t fold_extent(std::size_t fold) { return word::count + fold; }
  [[nodiscard]] std::size_t param(std::size_t slot) const {
    return word::count + fold_rank_ + slot;
  }
  /// An access's value at the tile's first row and lane, and at fold 0.
  [[nodiscard]] std::size_t base(std::size_t access) const {
    return first_map_ + access * (3 + fold_rank_);
  }
  [[nodiscard]] std::size_t row_stride(std::size_t access) const { return base(access) + 1; }
  [[nodiscard]] std::size_t lane_stride(std::size_t access) const { return base(access) + 2; }
  [[nodiscard]] std::size_t fold_stride(std::size_t access, std::size_t fold) const {
    return base(access) + 3 + fold;
  }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  std::size_t fold_rank_;
  std::size_t first_map_;
  std::size_t size_;
};

/// The working memory that some generated code needs. A slot holds one value per lane of a tile
/// (and per row, if an access is transposed), with room for a whole vector at the end.
struct ScratchNeeds {
  std::int64_t slots = 0;
  std::int64_t slot_element_bytes = 1;
  std::int64_t reductions = 0;
};

}  // namespace kfuse::jit::cpu
