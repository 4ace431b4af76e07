#pragma once

// Chooses how a convolution is computed. A task is a box of the result. For each box of the depth
// it puts the image's patch and the weights in buffers, unless they can be read where they lie,
// and a micro-kernel finds each term through tables of offsets. So an element is copied once
// however many windows it is in, the padding is only ever in a patch, and any layout will do.
//
// Vectors run along one dimension, the lane. The factor that moves along it is the panel, and the
// other is broadcast, from one place for each row of a micro-tile:
//
//   the lane is               the panel    the rows
//   the result's channels     the weights  places in the image
//   the image's width         the image    the result's channels, of which there may be few
//   the groups (depthwise)    the weights  places in the image, read as vectors too

#include "ir/slides.hpp"
#include "jit/cpu/convolution/boxes.hpp"
#include "jit/cpu/product/tiling.hpp"

namespace kfuse::jit::cpu {

using ir::Slide;

/// How a piece's values go between memory and a buffer.
struct Transfer {
  const ir::Piece* piece = nullptr;
  Dimensions order;                  ///< The buffer's, from the innermost.
  std::size_t run = no_dimension;    ///< That its vectors run along. If not the first, they turn.
  bool is_memory = false;            ///< It is a load, which is contiguous along the run.
  bool stays_in_place = false;       ///< It needs no buffer, but for a patch that has padding.
  std::vector<std::size_t> streams;  ///< The accesses that are worth fetching ahead.
  Schedule schedule;

  [[nodiscard]] bool turns() const { return !order.empty() && run != order[0]; }
};

/// Winograd's F(4 x 4, 3 x 3): a tile of the result takes 36 products for each channel, not 144.
struct Winograd {
  static constexpr std::int64_t taps = 3;
  static constexpr std::int64_t tile = 4;
  static constexpr std::int64_t points = tile + taps - 1;

  std::array<Slide, 2> slides;
};

struct Form {
  static constexpr std::int64_t most_rows = 8;
  static constexpr std::int64_t panel_bytes = 256;  ///< Of the weights of a box, along the lane.

  MicroTile tile;
  std::size_t rank = 0;
  PerDimension extents{};
  std::vector<Slide> slides;
  std::optional<Winograd> winograd;
  bool skips_padding = false;  ///< A weight that is not finite must not spoil a sum there.

  std::size_t lane = no_dimension;
  bool image_is_panel = false;
  bool rows_are_vectors = false;
  Dimensions rows;
  Dimensions outer;  ///< The other parallel dimensions, which the panel moves along.
  Dimensions depth;
  Transfer image;
  Transfer weights;
  Transfer result;

  /// Of a box. Those of the depth set the order of summation, so they follow the shapes alone.
  PerDimension sizes{};
  std::int64_t box_rows = 1;  ///< That a micro-kernel goes through, before `cut_for`.
  Dimensions task_order;      ///< The parallel dimensions, from the one that tasks go along first.
  /// The rows' boxes are cut into so many shares, and all the tasks of one come before the next's.
  /// A thread then has the same part of the image as in the layer before.
  std::int64_t shares = 1;
  bool keeps_weights = false;   ///< Of the whole depth, for the next task.
  std::int64_t near_bytes = 0;  ///< A smaller image or result is not fetched ahead.

  /// Of a micro-tile with so many vectors, if there are `count` rows in all.
  [[nodiscard]] std::int64_t height(std::int64_t vectors, std::int64_t count) const;
  [[nodiscard]] std::int64_t height(std::int64_t vectors) const {
    return height(vectors, box_rows);
  }
  /// The slides that Winograd's tiles are along.
  [[nodiscard]] std::span<const Slide> tiled() const {
    return winograd ? winograd->slides : std::span<const Slide>();
  }
  [[nodiscard]] bool turns() const { return image.turns() || weights.turns() || result.turns(); }
  [[nodiscard]] bool turns_beside_padding() const {
    return image.turns() && std::ranges::count(slides, image.order[0], &Slide::axis) > 0;
  }
  /// One bit for each number of vectors that a micro-tile may have.
  [[nodiscard]] unsigned vector_counts() const;
  [[nodiscard]] std::int64_t box_count(std::span<const std::size_t> dimensions) const;
  /// Puts the box at its place among those along the dimensions.
  void aim(std::span<const std::size_t> dimensions, std::int64_t number, Box& box) const;
  void aim_task(std::int64_t task, Box& box) const;
  /// With Winograd's tiles whole.
  [[nodiscard]] Box rounded(Box box) const;
  /// The image's elements that a box reads, with any padding.
  [[nodiscard]] Box patch_of(const Box& box) const;
  /// Of a buffer for so many along each dimension. Its size in bytes takes the place of an address.
  [[nodiscard]] View lay_out(const Dimensions& order, const PerDimension& count) const;
  /// The most that a patch has along each dimension.
  [[nodiscard]] PerDimension patch_sizes() const;
  /// Makes the boxes smaller, if there would be too few.
  void cut_for(int workers);
};

/// Whether a product with no windows is quicker in boxes than in tiles.
bool suits_boxes(const ir::Products& products, const ir::Arguments& arguments);

/// False if the kernel does not suit boxes, or if there is nothing for vectors to run along.
bool choose_form(const ir::Products& products, const ir::Arguments& arguments, const Target& target,
                 Form& form);

std::string describe(const Form& form);

}  // namespace kfuse::jit::cpu
