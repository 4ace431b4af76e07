#include "jit/cpu/product/tiling.hpp"

#include "ir/types.hpp"

#include <fmt/format.h>

#include <cstdlib>

namespace kfuse::jit::cpu {
namespace {

// Measured on an AMD EPYC (Zen 3, AVX2).
constexpr std::int64_t least_products = 512;  // In one matrix of the batch.
constexpr std::int64_t least_side = 6;        // Of the longer.
constexpr std::int64_t least_dot_vectors = 4;
constexpr std::int64_t streamed_bytes = 32
                                        << 10;  // Of a task that unpacks into dots, at a byte each.
constexpr std::int64_t depth_bytes = 1536;
constexpr std::int64_t few_lanes = 32;  // Whose panels leave room for a greater depth.
constexpr std::int64_t few_lanes_depth_bytes = 4096;
// With so few, the lanes' memory is the limit, and is best read in long runs.
constexpr std::int64_t few_rows = 64;
constexpr std::int64_t few_rows_depth = 64;
constexpr std::int64_t few_rows_lane_bytes = 1536;
constexpr std::int64_t row_step = 24;  // Whole micro-tiles, and whole vectors when they are turned.
constexpr std::int64_t shared_rows = 96;
constexpr std::int64_t most_rows = 264;
constexpr std::int64_t tasks_per_worker = 8;
constexpr std::int64_t most_kept_bytes = 4 << 20;
// Cycles for each element, times the lanes of a vector.
constexpr double multiplying_cost = 0.5;
constexpr double copying_cost = 2;
constexpr double turning_cost = 4;
// A sum that the user spelled out keeps the bound on its error that any sum has.
constexpr std::int64_t most_plain_terms = 256;

std::int64_t unit_of(const ir::Access& access) {
  return access.op == ir::Op::index ? 1 : static_cast<std::int64_t>(size_of(access.dtype));
}

class Tiler {
 public:
  Tiler(const ir::Products& products, const ir::Arguments& arguments, Tiling& tiling)
      : products_(products), arguments_(arguments), tiling_(tiling) {}

  bool run(const Target& target) {
    tiling_.sort(products_, arguments_);
    const std::vector<bool> sides = tiling_.is_in_lanes;
    tiling_.groups = find_groups(products_, arguments_, target, tiling_);
    if (!tiling_.groups && tiling_.is_in_lanes != sides) tiling_.swap_sides();
    tiling_.unpacks_into_dots =
        tiling_.groups && tiling_.lanes.extent <= Groups::most_unpacked_dots;
    tiling_.factors.resize(products_.factors.size());
    const auto [shorter, longer] = std::minmax(tiling_.rows.extent, tiling_.lanes.extent);
    if ((shorter == 1 && !tiling_.unpacks_into_dots) || longer < least_side ||
        shorter * longer * tiling_.depth.extent < least_products)
      return false;
    for (std::size_t i = 0; i < products_.factors.size(); ++i) describe_factor(i);
    if (!tiling_.groups) {
      const double as_it_is = cost();
      tiling_.swap_sides();
      if (arguments_.tuning.decided(ir::Knob::sides, as_it_is <= cost())) tiling_.swap_sides();
    }
    tiling_.turns_sums = tiling_.unpacks_into_dots || is_stored_along_rows();
    tiling_.takes_dots = suits_dots();
    classify_walks(products_.epilogue, tiling_.turns_sums ? tiling_.rows : tiling_.lanes,
                   tiling_.epilogue);
    tiling_.is_plain_store = products_.epilogue.is_copy() && !tiling_.turns_sums &&
                             tiling_.epilogue.walks[0] == Walk::contiguous;
    return cut_depth();
  }

 private:
  void classify_walks(const ir::Piece& piece, const Axis& along, Schedule& schedule) const {
    schedule.walks.assign(piece.kernel.accesses.size(), Walk::contiguous);
    for (std::size_t i = 0; i < piece.sources.size(); ++i) {
      const std::int64_t stride = along.stride(arguments_.maps[piece.sources[i]]);
      schedule.walks[i] = stride == 0                                   ? Walk::uniform
                          : stride == unit_of(piece.kernel.accesses[i]) ? Walk::contiguous
                                                                        : Walk::strided;
    }
  }

  void describe_factor(std::size_t i) {
    const ir::Piece& piece = products_.factors[i];
    Tiling::Factor& factor = tiling_.factors[i];
    const Axis& side = tiling_.is_in_lanes[i] ? tiling_.lanes : tiling_.rows;
    factor.runs_along_depth = true;
    factor.streamed = SIZE_MAX;
    for (std::size_t access = piece.sources.size(); access-- > 0;) {
      const ir::Access& kind = piece.kernel.accesses[access];
      const ir::IndexMap& map = arguments_.maps[piece.sources[access]];
      const std::int64_t along_depth = std::abs(tiling_.depth.stride(map));
      const std::int64_t along_side = std::abs(side.stride(map));
      if (kind.op != ir::Op::load || along_depth == 0 || along_side == 0) continue;
      factor.runs_along_depth = along_depth <= along_side;
      const bool is_dense =
          (factor.runs_along_depth ? tiling_.depth : side).stride(map) == unit_of(kind);
      factor.streamed = kind.plain && is_dense ? piece.sources[access] : SIZE_MAX;
    }
    if (tiling_.groups &&
        (!tiling_.is_in_lanes[i] || tiling_.unpacks_into_dots || tiling_.has_steps())) {
      factor.runs_along_depth = true;
      factor.streamed = SIZE_MAX;
    }
    factor.is_memory = piece.is_copy() && factor.streamed != SIZE_MAX;
    classify_walks(piece, factor.runs_along_depth ? tiling_.depth : side, factor.schedule);
  }

  [[nodiscard]] bool is_stored_along_rows() const {
    const auto& accesses = products_.epilogue.kernel.accesses;
    const auto store =
        std::ranges::find(accesses, ir::Op::store, &ir::Access::op) - accesses.begin();
    const ir::IndexMap& map =
        arguments_.maps[products_.epilogue.sources[static_cast<std::size_t>(store)]];
    return std::abs(tiling_.rows.stride(map)) < std::abs(tiling_.lanes.stride(map));
  }

  [[nodiscard]] bool suits_dots() const {
    return !tiling_.groups && 2 * tiling_.lanes.extent <= tiling_.tile.width &&
           tiling_.depth.extent >= least_dot_vectors * tiling_.tile.width &&
           std::ranges::all_of(tiling_.factors, &Tiling::Factor::runs_along_depth);
  }

  [[nodiscard]] double cost() const {
    const MicroTile& tile = tiling_.tile;
    const auto rows = static_cast<double>(round_up(tiling_.rows.extent, MicroTile::rows));
    const auto lanes =
        static_cast<double>(round_up(tiling_.lanes.extent, suits_dots() ? 1 : tile.width));
    const auto terms = static_cast<double>(products_.terms.size());
    // One vector of lanes has too few sums to hide their latency.
    double total =
        terms * rows * lanes * multiplying_cost * (tiling_.lanes.extent <= tile.width ? 1.4 : 1);
    for (std::size_t i = 0; const Tiling::Factor& factor : tiling_.factors) {
      if (tiling_.is_in_lanes[i++]) {
        total += lanes * (factor.runs_along_depth ? turning_cost : copying_cost);
      } else if (!factor.runs_along_depth || !factor.is_memory) {
        total += rows * std::max(lanes / 128, 1.0) *
                 (factor.runs_along_depth ? copying_cost : turning_cost);
      }
    }
    const double turning = is_stored_along_rows() ? terms * rows * lanes * turning_cost : 0;
    return total * static_cast<double>(tiling_.depth.extent) + turning;
  }

  bool cut_depth() {
    const std::int64_t bytes =
        tiling_.lanes.extent <= few_lanes ? few_lanes_depth_bytes : depth_bytes;
    std::int64_t most = bytes / tiling_.tile.element_bytes;
    if (tiling_.groups && tiling_.groups->outer != no_dimension) {
      const std::int64_t size = tiling_.groups->size();
      tiling_.depth_blocks = even_blocks(tiling_.depth.extent, std::max(2 * most, size), size);
      return true;
    }
    if (tiling_.streams_lanes() && tiling_.rows.extent <= few_rows) most = few_rows_depth;
    if (tiling_.depth.extent > few_rows_depth)
      most = arguments_.tuning.scaled(ir::Knob::depth, most);
    const bool is_plain = !products_.may_contract && ir::is_float(products_.dtype);
    if (is_plain) most = std::min(most, most_plain_terms);
    tiling_.depth_blocks = even_blocks(tiling_.depth.extent, most, 16);
    return !is_plain || tiling_.depth_blocks.count <= most_plain_terms;
  }

  const ir::Products& products_;
  const ir::Arguments& arguments_;
  Tiling& tiling_;
};

}  // namespace

void Tiling::cut_for(int workers, const Target& target, const ir::Tuning& tuning) {
  if (unpacks_into_dots) {
    const std::int64_t share = ceil_div(rows.extent * batch.extent, workers * tasks_per_worker);
    const std::int64_t most =
        std::clamp(std::min(streamed_bytes / depth.extent, share), row_step, most_rows);
    row_blocks = even_blocks(rows.extent, most, tile.width);
    lane_blocks = {lanes.extent, lanes.extent};
    kept_columns = 0;
    return;
  }
  is_one_strip = rows.extent <= MicroTile::rows;
  const std::int64_t lane_bytes = buffered(depth_blocks.length(0)) * tile.element_bytes;
  // The panels take three eighths of the core's cache, and what is fetched ahead may take as much.
  std::int64_t most_lanes =
      std::min(target.core_cache_bytes * 3 / 8 / lane_bytes, std::int64_t{384});
  const bool wants_long_runs = streams_lanes() && rows.extent <= few_rows;
  if (wants_long_runs) most_lanes = few_rows_lane_bytes / tile.element_bytes;
  most_lanes = tuning.scaled(ir::Knob::tile, most_lanes);
  const std::int64_t shares = workers == 1 || wants_long_runs ? 1 : tasks_per_worker;
  const std::int64_t wanted = ceil_div(workers * shares, batch.extent);
  // Each task then packs its own panels, so as few as possible should have the same.
  const bool by_lanes = streams_lanes() || batch.extent >= wanted;
  row_blocks = even_blocks(
      rows.extent, tuning.scaled(ir::Knob::rows, by_lanes ? most_rows : shared_rows), row_step);
  if (by_lanes)
    most_lanes =
        std::min(most_lanes, std::max(lanes.extent * row_blocks.count / wanted, 4 * tile.width));
  lane_blocks =
      even_blocks(lanes.extent, std::max(most_lanes / tile.lanes(), std::int64_t{1}) * tile.lanes(),
                  tile.lanes());
  if (lane_blocks.count * row_blocks.count < wanted && (!by_lanes || task_count() < workers))
    row_blocks = even_blocks(rows.extent,
                             ceil_div(rows.extent, ceil_div(wanted, lane_blocks.count)), row_step);
  const std::int64_t room = most_kept_bytes / (depth_blocks.count * lane_blocks.size * lane_bytes);
  kept_columns = is_in_parts && column_count() <= room ? column_count()
                 : row_blocks.count > 1 && room > 0    ? 1
                                                       : 0;
}

bool choose_tiling(const ir::Products& products, const ir::Arguments& arguments,
                   const Target& target, Tiling& tiling) {
  tiling.tile = {target, products.dtype};
  tiling.dot = Dot::none;
  return Tiler(products, arguments, tiling).run(target);
}

bool choose_tiling(const ir::Kernel& kernel, const ir::Arguments& arguments, const Target& target,
                   Words& words, Tiling& tiling) {
  if (!words.rewrite(kernel, arguments, target) ||
      !choose_tiling(*words.kernel.products, words.arguments, target, tiling))
    return choose_tiling(*kernel.products, arguments, target, tiling);
  tiling.dot = words.dot;
  for (std::size_t i = 0; i < tiling.factors.size(); ++i)
    (tiling.is_in_lanes[i] ? tiling.lanes_are_unsigned : tiling.rows_are_unsigned) =
        words.is_unsigned[i];
  return true;
}

std::string describe(const Tiling& tiling) {
  if (tiling.groups && tiling.unpacks_into_dots) {
    return fmt::format("product, {} rows by {}, with groups of {} unpacked into dot products",
                       tiling.rows.extent, tiling.lanes.extent, tiling.groups->size());
  }
  const char* how = tiling.has_steps()        ? ", by groups on dot instructions"
                    : tiling.groups           ? ", unpacked by groups"
                    : tiling.dot != Dot::none ? ", on dot instructions"
                                              : "";
  return fmt::format("product, {} rows by {} packed lanes in tiles of {} x {}{}{}",
                     tiling.rows.extent, tiling.lanes.extent, MicroTile::rows, tiling.tile.lanes(),
                     how,
                     tiling.takes_dots   ? ", as dot products"
                     : tiling.turns_sums ? ", turned round"
                                         : "");
}

}  // namespace kfuse::jit::cpu
