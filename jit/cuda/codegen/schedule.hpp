#pragma once

// Chooses the threads and loops for one launch.
//
// The innermost dimension is the lane. It is cut into chunks, each of which one thread loads at
// once. The chunks of the dimensions that are not reduced are the items, and each item gets a team:
// one thread if nothing is reduced, and else some threads that share the reduced chunks out.
//
// Rows that start at odd addresses are peeled: each is cut where its addresses are aligned, so its
// first and last chunks are short. The strides decide where, as if the first element were aligned.
//
// The Schedule is what code generation sees. The Geometry is the sizes, which it does not. The
// order of a sum follows from these alone, so neither the launch optimizer's choice nor the
// alignment of a pointer changes a result.

#include "ir/kernel.hpp"
#include "jit/blocks.hpp"
#include "jit/cuda/codegen/target.hpp"

#include <cstdint>
#include <string>
#include <vector>

namespace kfuse::jit::cuda {

inline constexpr std::int64_t vector_bytes = 16;

inline constexpr int tile_edge = 32;
/// The neighbouring elements of a sort that a thread has in hand.
inline constexpr int sorted_per_thread = 8;
/// Any kernel can run with this many threads. For more, its registers have to be limited.
inline constexpr int small_block = 256;

/// Whether it has a function such as `exp` in float64, which takes half of 64 registers by itself.
bool has_costly_float64(const ir::Kernel& kernel);

enum class Nest : std::uint8_t {
  pointwise,
  tiled,         ///< Pointwise. An item is a square of the last two dimensions.
  resident_row,  ///< The lane is reduced. A row is read once, and stays in registers.
  streamed_row,  ///< The lane is reduced, at any length. Each pass starts again from the inputs.
  column,        ///< The lane is not reduced.
  sort,          ///< An item is a row, and its chunks are its points. See sort.cpp.
};

enum class Team : std::uint8_t {
  warp,   ///< Neighbours in a warp: a power of two of them.
  block,  ///< A block's first threads. Column teams interleave, so that a warp reads along the
          ///< lane.
};

/// How an access moves along the lane.
enum class Walk : std::uint8_t {
  uniform,
  vector,  ///< Contiguous, and each chunk is aligned.
  contiguous,
  strided,
  staged,  ///< A vector along the dimension before, turned round in shared memory.
};

/// The part of a Schedule that has a fixed size.
struct Form {
  Nest nest = Nest::pointwise;
  Team team = Team::warp;
  std::uint8_t width = 1;    ///< Elements in a chunk.
  std::uint8_t unroll = 1;   ///< Chunks that a thread has in hand at a time.
  std::uint8_t cluster = 1;  ///< Blocks that share a resident row, each with a team of its own.
  std::uint8_t parallel_rank = 1;
  std::uint8_t reduced_rank = 0;
  // A sort counts all its dimensions as parallel.
  std::uint8_t shared_rank = 0;  ///< The first ones, along which the order is the same.
  std::uint8_t sorted_rank = 0;  ///< The last ones.
  std::uint8_t run_team = 0;  ///< For a scatter: the threads that take its sorted points together.
  bool has_twins = false;     ///< A launch takes a table of parameters.
  bool ragged = false;        ///< Some of the lane's chunks are short.
  bool peeled = false;
  bool wide = false;           ///< Indices need 64 bits.
  bool split = false;          ///< Several teams share an item, and each pass is a launch.
  bool online = false;         ///< The passes are those of `ir::fold_online`.
  bool few_registers = false;  ///< At most 64, for a large team, or for half occupancy.
  bool instrumented = false;
};

struct Schedule : Form {
  std::vector<Walk> walks;  ///< One per access.

  /// The dimensions are numbered with the parallel ones first.
  [[nodiscard]] std::size_t rank() const { return parallel_rank + reduced_rank; }
  [[nodiscard]] bool reduces_lane() const {
    return nest == Nest::resident_row || nest == Nest::streamed_row;
  }
  [[nodiscard]] std::size_t lane() const {
    return reduces_lane() ? rank() - 1 : parallel_rank - 1U;
  }
  /// How many results of a reduction an item has.
  [[nodiscard]] int item_width() const { return nest == Nest::column ? width : 1; }
};

/// One of the launches that a kernel takes.
struct Phase {
  std::int64_t work = 1;  ///< The clusters, blocks or threads that it has work for.
  int block_threads = 0;  ///< That a block must have. 0 if the work is in threads.

  bool operator==(const Phase&) const = default;
};

struct Geometry {
  struct Dimension {
    std::size_t source = no_dimension;  ///< In the Arguments. None for padding.
    std::int64_t extent = 1;
    std::int64_t steps = 1;  ///< The extent in chunks or tiles, if it is cut into them.
    /// If it is peeled: how many more elements a row's first chunk lacks for each step along this,
    /// modulo the width. The lane's is what the first row's lacks.
    std::int64_t lead = 0;
  };

  struct Sort {
    std::int64_t columns = 1;  ///< The points of the shared dimensions.
    std::int64_t count = 1;    ///< Of each row's positions that are wanted.
    int row_bits = 0;          ///< A row's share of a tile, as a power of two.
    std::int64_t sweeps = 1;   ///< The phases that sort.
  };

  std::vector<Dimension> dimensions;
  std::int64_t items = 1;
  std::int64_t chunks = 1;  ///< That each item reduces.
  int members = 1;          ///< Of a team.
  int items_per_block = 1;  ///< For block teams.
  std::int64_t splits = 1;
  std::int64_t turns = 1;  ///< The rows that a team takes one after another, to sum their columns.
  Sort sort;
  std::vector<Phase> phases;

  [[nodiscard]] std::int64_t teams() const { return (items - 1) / turns + 1; }
  [[nodiscard]] std::int64_t groups() const { return (teams() - 1) / items_per_block + 1; }
  /// The one that stands for them all in a report.
  [[nodiscard]] std::size_t largest_phase() const;
  /// The teams' column sums are added into so many, and then those into one.
  [[nodiscard]] std::int64_t slices() const;
};

void choose_schedule(const ir::Kernel& kernel, const ir::Arguments& arguments, const Target& target,
                     Schedule& schedule, Geometry& geometry);

/// Sets `phases`, once the rest is chosen.
void list_phases(const ir::Kernel& kernel, const Schedule& schedule, Geometry& geometry);

/// What the launch optimizer is asked, but for the kernel's name and resources.
kfuse::cuda::LaunchRequest request_for(const Schedule& schedule, const Phase& phase);

/// What a sort's key is made from, or a scatter's.
inline std::array<ir::ValueId, 2> key_operands(const ir::Instruction& placing) {
  return {placing.args[placing.op == ir::Op::argsort ? 0 : 1], placing.args[2]};
}

/// An access's stride along a dimension, in elements.
std::int64_t stride_of(const ir::Kernel& kernel, const ir::Arguments& arguments, std::size_t access,
                       const Geometry::Dimension& dimension);

std::string describe(const Schedule& schedule, const Geometry& geometry);

}  // namespace kfuse::jit::cuda
