#pragma once

#include "jit/cpu/convolution/fetcher.hpp"
#include "jit/cpu/convolution/mover.hpp"

namespace kfuse::jit::cpu {

/// Where a thread's buffers lie in its scratch memory, after the Mover's.
struct BoxSpace {
  struct Buffer {
    View view;  ///< Its address is an offset.
    std::int64_t bytes = 0;
    std::int64_t copies = 0;
  };

  BoxSpace() = default;
  explicit BoxSpace(const Form& form);

  std::int64_t row_table = 0;
  std::int64_t depth_table = 0;
  std::int64_t fetcher = 0;
  Buffer patch;
  Buffer weights;  ///< Or the first of them, if the whole depth is kept and there are no tiles.
  Buffer sums;
  // With Winograd's tiles. The dimension after the kernel's last is that of their points.
  Buffer patch_points;
  Buffer weight_points;
  Buffer sum_points;
  Buffer direct_sums;
  std::int64_t size = 0;
};

/// The maps of each piece's accesses.
struct PieceMaps {
  std::vector<ir::IndexMap> image;
  std::vector<ir::IndexMap> weights;
  std::vector<ir::IndexMap> result;
};

/// One thread's part in a convolution.
class BoxWorker {
 public:
  BoxWorker(const Form& form, const ir::Arguments& arguments, const PieceMaps& maps,
            const BoxSpace& space, KernelFunction function, std::byte* scratch,
            ir::IndexFault& fault);

  void run_task(std::int64_t task);

 private:
  /// Every `jump`th point along each dimension.
  struct Lattice : Box {
    PerDimension jump;
    bool has_terms = true;
  };
  struct Operands {
    View image;
    View weights;
    View sums;
  };

  [[nodiscard]] View view_of(const BoxSpace::Buffer& buffer, std::int64_t place = 0) const;
  [[nodiscard]] bool has_weights_of(const Box& box) const;
  View stage_patch(const Box& patch);
  View stage_weights(const Box& box, std::int64_t place, bool is_there);
  void aim_ahead(Box box, std::int64_t step);
  void multiply(const PerDimension& count, const Operands& operands, bool adds, bool by_points);
  void multiply_phases(const Box& box, const Box& patch, Lattice lattice, std::size_t slide,
                       const Operands& operands, bool adds);
  void add_up(Box box, const View& sums);
  template <class Float>
  void mend_edges(Box box, const View& sums);
  bool transform(std::int64_t routine, const Dimensions& order, const PerDimension& count,
                 const View& from, const View& to);
  bool add_up_tiles(Box box, const View& sums);

  const Form& form_;
  const PieceMaps& maps_;
  const BoxSpace& space_;
  KernelFunction function_;
  std::int64_t scratch_;
  Offsets* row_table_;
  Offsets* depth_table_;
  Mover mover_;
  Fetcher fetcher_;
  std::int64_t steps_;
  PerDimension patch_sizes_ = form_.patch_sizes();
  std::int64_t task_ = 0;
  std::optional<Box> staged_patch_;
  std::optional<Box> inside_;       // The part of that buffer that is not zeros, if it has padding.
  std::optional<Box> weights_box_;  // Of the task whose weights are there.
};

}  // namespace kfuse::jit::cpu
