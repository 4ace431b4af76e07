#pragma once

#include "jit/cpu/product/pieces.hpp"

namespace kfuse::jit::cpu {

/// Where a thread's buffers lie in its scratch memory, and their sizes. All are in bytes.
struct Workspace {
  Workspace() = default;
  Workspace(const ir::Products& products, const Tiling& tiling);

  std::int64_t depth_stride = 0;  ///< Of a buffer whose rows run along the depth...
  std::int64_t rows_at_once = 0;  ///< That are computed together, in whole micro-tiles.
  std::int64_t rows_stride = 0;   ///< ...along the rows...
  std::int64_t sums_stride = 0;   ///< ...and along the lanes.
  std::int64_t panel_bytes = 0;
  std::int64_t block_bytes = 0;  ///< Of one factor's panels, for one block of the depth.
  std::int64_t sums_bytes = 0;   ///< Of one term.

  // The pieces' frame comes first.
  std::int64_t strip = 0;  ///< For what is about to be moved, or has just been turned round.
  std::int64_t rows = 0;
  std::int64_t sums = 0;
  std::int64_t panels = 0;
  std::int64_t size = 0;
};

/// One thread's part in a product.
class Worker {
 public:
  Worker(const ir::Kernel& kernel, const ir::Arguments& arguments, const Tiling& tiling,
         const Workspace& workspace, KernelFunction function, std::byte* scratch,
         ir::IndexFault& fault);

  void run_task(std::int64_t task);
  /// The scratch memory has the panels of every column.
  void assume_packed() { packed_end_ = tiling_.column_count(); }

 private:
  /// One term over one block of each axis.
  struct Block {
    std::int64_t task;
    std::int64_t step;  ///< Along the depth.
    std::size_t term;
    std::int64_t batch;
    Range rows;
    Range lanes;
    Range depth;
    std::size_t row_factor;
    std::size_t lane_factor;
  };
  /// Memory that the next calls of the micro-kernel fetch between them.
  struct Ahead {
    Matrix memory;
    std::int64_t rows = 0;
    std::int64_t calls = 0;  ///< That fetch from the same rows, each for one panel.
    std::int64_t share = 0;  ///< In bytes of each row, for one of them.
    std::int64_t done = 0;
  };

  [[nodiscard]] Block block_at(std::int64_t task, std::int64_t step, std::size_t term) const;
  [[nodiscard]] Block after(const Block& block) const;
  void fetch(std::size_t factor, const Block& block, Range side, std::int64_t calls);
  void move(std::int64_t routine, Matrix from, std::int64_t rows, std::int64_t columns,
            Matrix to) const;
  void move_factor(std::int64_t routine, std::size_t factor, std::int64_t batch, Range outer,
                   Range inner, Matrix to) const;
  [[nodiscard]] std::int64_t column_of(const Block& block) const {
    return block.task / tiling_.row_blocks.count;
  }
  [[nodiscard]] bool needs_packing(const Block& block) const;
  std::int64_t pack_lanes(const Block& block);
  [[nodiscard]] Matrix rows_for(const Block& block, std::int64_t first, std::int64_t at_once) const;
  bool start_fetching(const Block& block, const Block& next);
  void multiply_strip(Matrix rows, std::int64_t panels, std::int64_t lanes, Matrix sums);
  void multiply(const Block& block);
  void unpack_into_dots(std::int64_t task);
  void finish_turned(const Block& block) const;

  const ir::Kernel& kernel_;
  const ir::Products& products_;
  const Tiling& tiling_;
  const MicroTile& tile_;
  const Workspace& space_;
  KernelFunction function_;
  std::int64_t scratch_;
  Pieces pieces_;
  std::int64_t packed_begin_ = 0;  // The columns whose panels are there.
  std::int64_t packed_end_ = 0;
  Ahead ahead_;
  MultiplyFrame frame_{};
};

}  // namespace kfuse::jit::cpu
