#include "jit/cpu/schedule.hpp"

#include "ir/graph.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstdlib>

namespace kfuse::jit::cpu {
namespace {

using ir::Knob;
using ir::Op;

// Tuned on two cores of an AMD EPYC (Zen 3, AVX2; 32 KiB L1, 512 KiB L2, 32 MiB L3).
constexpr std::int64_t tile_points = 1 << 14;  // Hides the cost of starting a tile.
constexpr std::int64_t max_resident_lanes =
    ir::cpu_costs.longest_resident_row;  // A row and its temporaries fit in L2.
constexpr std::int64_t shortest_parallel_lane = 4;
// Each row ends in a sum across its lanes.
constexpr std::int64_t shortest_reduced_lane = ir::cpu_costs.shortest_resident_row;
// Each count of folds is a kernel of its own, whose compiling only a large launch repays.
constexpr std::int64_t least_unrolled_points = 1 << 16;
constexpr std::int64_t least_points_for_longer_rows = 1 << 18;
constexpr std::int64_t most_unrolled_window = 32;
// In half vectors: the rows that are quicker unrolled, with one pass over them and with several.
constexpr std::int64_t unrolled_single_pass = 8;
constexpr std::int64_t unrolled_passes = 13;
// From here a kernel is bound by latency, unless it has several vectors in flight.
constexpr std::int64_t long_chain_cost = 48;
constexpr std::int64_t most_unrolled_cost = 2000;
constexpr std::int64_t shortest_unrolled_lane = 7;
constexpr std::int64_t most_interleaved_folds = 4;
// In vectors. Each stretch of a row ends in a part of one, which shorter rows do not repay.
constexpr std::int64_t shortest_cut_row = 8;
constexpr std::int64_t ordered_tasks = 8;
constexpr std::int64_t transposed_lanes = 128;
constexpr std::int64_t transposed_rows_in_cache = 32;
constexpr std::int64_t transposed_rows_in_dram = 128;  // Which wants longer runs of addresses.
constexpr std::int64_t max_transposed_row = 1 << 15;
constexpr std::int64_t column_lanes = 1024;  // Their totals fit in L1.
constexpr std::int64_t least_column_sum_rows =
    32;  // Of a tile, which leaves a row of partial sums.
constexpr std::int64_t most_column_sum_rows = 128;  // They are summed in their own precision.
// A server's last cache is shared with many cores that do other work, and a small one is no help.
constexpr std::int64_t least_cache_bytes = 8 << 20;
constexpr std::int64_t most_cache_bytes = 48 << 20;
// Not tuned: these fix the order of summation, so they must not follow the machine's core count.
constexpr std::int64_t split_tasks = 128;
constexpr std::int64_t widest_vector_bytes = 64;
constexpr std::int64_t most_lanes = 16;

class Scheduler {
 public:
  Scheduler(const ir::Kernel& kernel, const ir::Arguments& arguments, const Target& target,
            Schedule& schedule, Geometry& geometry)
      : kernel_(kernel),
        width_(target.lanes),
        cache_bytes_(std::clamp(target.cache_bytes, least_cache_bytes, most_cache_bytes)),
        domain_(arguments.domain),
        maps_(arguments.maps),
        tuning_(arguments.tuning),
        schedule_(schedule),
        geometry_(geometry) {}

  void run() {
    for (const ir::Dimension& dimension : domain_) points_ *= dimension.extent;
    geometry_.lane = choose_unrolled_lane();
    is_unrolled_ = geometry_.lane != no_dimension;
    if (!is_unrolled_) geometry_.lane = choose_lane();
    geometry_.row = choose_row();
    sort_dimensions();
    classify_walks();
    schedule_.most_vectors = UINT8_MAX;
    geometry_.chunks = 1;
    geometry_.fold_blocks = {folds_, folds_};
    if (is_unrolled_) {
      cut_unrolled();
    } else if (!kernel_.has_reduction) {
      cut_pointwise();
    } else if (domain_[geometry_.lane].reduced) {
      cut_rows();
    } else {
      cut_columns();
    }
    schedule_.bypass_cache = !kernel_.is_pipelined && should_bypass_cache();
    // A store that bypasses the cache must stay aligned, and there the memory hides the masks.
    schedule_.cuts_at_edges = schedule_.nest == Nest::pointwise && !schedule_.bypass_cache &&
                              lanes_ >= shortest_cut_row * width_ &&
                              std::ranges::count(kernel_.accesses, Op::index, &ir::Access::op) > 0;
  }

 private:
  [[nodiscard]] std::int64_t extent(std::size_t d) const {
    return d == no_dimension ? 1 : domain_[d].extent;
  }
  [[nodiscard]] std::int64_t unit(std::size_t access) const {
    const ir::Access& kind = kernel_.accesses[access];
    return kind.op == Op::index ? 1 : static_cast<std::int64_t>(size_of(kind.dtype));
  }

  [[nodiscard]] bool is_fold(std::size_t d) const {
    return domain_[d].reduced ||
           (is_unrolled_ && !kernel_.has_reduction && d + 1 == domain_.size());
  }

  /// The shortest last dimension along which vectors run better than across it.
  [[nodiscard]] std::int64_t shortest_whole_lane() const {
    if (!kernel_.has_reduction) return kernel_.cost > long_chain_cost ? 4 * width_ : most_lanes / 2;
    if (points_ < least_points_for_longer_rows) return shortest_reduced_lane;
    const std::int64_t halves = kernel_.pass_count > 1 ? unrolled_passes : unrolled_single_pass;
    return std::max(shortest_reduced_lane, halves * width_ / 2);
  }

  [[nodiscard]] std::int64_t registers_per_value() const {
    const auto is_wide = [](const ir::Access& access) { return access.dtype == DType::float64; };
    return std::ranges::any_of(kernel_.accesses, is_wide) ? 2 : 1;
  }

  /// None, unless the kernel has windows, or a last dimension that would leave vectors part empty.
  [[nodiscard]] std::size_t choose_unrolled_lane() const {
    if (points_ < least_unrolled_points || kernel_.is_ordered || kernel_.needs_whole_rows())
      return no_dimension;
    const ir::Dimension& last = domain_.back();
    std::int64_t folds = kernel_.has_reduction ? 1 : last.extent;
    for (const ir::Dimension& dimension : domain_)
      folds *= dimension.reduced ? dimension.extent : 1;
    const bool is_wanted = kernel_.has_reduction && !last.reduced
                               ? std::ranges::count(domain_, true, &ir::Dimension::reduced) > 1
                               : last.extent < shortest_whole_lane();
    if (folds > std::max(most_unrolled_window, last.reduced ? last.extent : 0) ||
        folds * kernel_.cost * registers_per_value() > most_unrolled_cost)
      return no_dimension;
    for (std::size_t d = domain_.size(); d-- > 0;) {
      const bool is_last_fold = !kernel_.has_reduction && d + 1 == domain_.size();
      if (!domain_[d].reduced && !is_last_fold && extent(d) >= shortest_unrolled_lane)
        return folds <= UINT8_MAX && tuning_.decided(Knob::unrolling, is_wanted) ? d : no_dimension;
    }
    return no_dimension;
  }

  /// The innermost dimension, unless it is too short for vectors to pay and another is not.
  [[nodiscard]] std::size_t choose_lane() const {
    if (domain_.empty()) return no_dimension;
    if (kernel_.needs_whole_rows()) {
      return static_cast<std::size_t>(std::ranges::find(domain_, true, &ir::Dimension::reduced) -
                                      domain_.begin());
    }
    const std::size_t innermost = domain_.size() - 1;
    std::int64_t shortest =
        domain_[innermost].reduced ? shortest_reduced_lane : shortest_parallel_lane;
    // Gathering costs less than it would to wait on a long chain.
    if (!kernel_.has_reduction && kernel_.cost > long_chain_cost * std::ssize(maps_))
      shortest = 4 * width_;
    const bool is_long = extent(innermost) >= shortest;
    const bool is_in_doubt = domain_.size() > 1 && extent(innermost) < 8 * most_lanes;
    if (is_in_doubt ? tuning_.decided(Knob::lane, is_long) : is_long) return innermost;
    for (std::size_t d = innermost; d-- > 0;) {
      if (kernel_.is_ordered && domain_[d].reduced) continue;
      if (extent(d) >= std::max(most_lanes, shortest)) return d;
    }
    return innermost;
  }

  /// A reduction can be tiled only if a tile holds whole rows.
  [[nodiscard]] bool can_tile() const {
    if (is_unrolled_) return false;
    return !kernel_.has_reduction ||
           (domain_[geometry_.lane].reduced && extent(geometry_.lane) <= max_transposed_row &&
            std::ranges::count(domain_, true, &ir::Dimension::reduced) == 1);
  }

  /// Whether an access is a gather along the lane, but contiguous along `d`.
  [[nodiscard]] bool is_transposed(std::size_t access, std::size_t d) const {
    return can_tile() && kernel_.accesses[access].op == Op::load &&
           kernel_.accesses[access].plain && extent(d) >= most_lanes &&
           extent(geometry_.lane) >= most_lanes && maps_[access].strides[d] == unit(access) &&
           std::abs(maps_[access].strides[geometry_.lane]) > unit(access);
  }

  [[nodiscard]] std::size_t choose_row() const {
    std::size_t row = no_dimension;
    for (std::size_t d = domain_.size(); d-- > 0;) {
      if (d == geometry_.lane || is_fold(d)) continue;
      for (std::size_t access = 0; access < maps_.size(); ++access) {
        if (is_transposed(access, d)) return d;
      }
      // The next dimension out keeps to nearby memory, but a call must have enough to do.
      const bool too_small = extent(row) * extent(geometry_.lane) < 128 && d < geometry_.lane;
      if (row == no_dimension || (too_small && extent(d) > extent(row))) row = d;
    }
    return row;
  }

  void sort_dimensions() {
    geometry_.folds.clear();
    geometry_.batch.clear();
    schedule_.unrolled_folds.clear();
    geometry_.batch_count = 1;
    for (std::size_t d = 0; d < domain_.size(); ++d) {
      if (d == geometry_.lane || d == geometry_.row) continue;
      (is_fold(d) ? geometry_.folds : geometry_.batch).push_back(d);
      (is_fold(d) ? folds_ : geometry_.batch_count) *= extent(d);
      if (is_unrolled_ && is_fold(d))
        schedule_.unrolled_folds.push_back(static_cast<std::uint8_t>(extent(d)));
    }
    lanes_ = extent(geometry_.lane);
    rows_ = extent(geometry_.row);
    schedule_.fold_rank = static_cast<std::uint8_t>(geometry_.folds.size());
    geometry_.work = std::min(points_, INT64_MAX / (kernel_.cost + 1)) * kernel_.cost;
  }

  [[nodiscard]] bool is_packed(std::size_t access) const {
    const ir::Access& kind = kernel_.accesses[access];
    return is_unrolled_ && kind.plain && kind.op != Op::index &&
           maps_[access].strides[geometry_.folds.back()] == unit(access);
  }

  void classify_walks() {
    schedule_.walks.resize(maps_.size());
    for (std::size_t access = 0; access < maps_.size(); ++access) {
      // A single element can use the code for many.
      const std::int64_t stride =
          lanes_ == 1 ? unit(access) : maps_[access].strides[geometry_.lane];
      Walk walk = Walk::strided;
      if (stride == 0) {
        walk = Walk::uniform;
      } else if (stride == unit(access)) {
        walk = Walk::contiguous;
      } else if (stride == -unit(access) && kernel_.accesses[access].op == Op::load) {
        walk = Walk::reversed;
      } else if (is_transposed(access, geometry_.row)) {
        walk = Walk::transposed;
      } else if (is_packed(access)) {
        const std::int64_t run = extent(geometry_.folds.back());
        const bool is_dense = run <= most_interleaved_folds && stride == run * unit(access);
        walk = is_dense ? Walk::interleaved : Walk::packed;
      }
      schedule_.walks[access] = walk;
    }
  }

  /// It is never tuned to less than two of the widest vectors.
  [[nodiscard]] std::int64_t tuned(Knob knob, std::int64_t usual) const {
    return std::max(tuning_.scaled(knob, usual), std::min(usual, 2 * most_lanes));
  }

  void cut_whole_rows(std::int64_t points_per_row) {
    geometry_.row_blocks = {
        rows_, std::max<std::int64_t>(tuned(Knob::rows, tile_points) / points_per_row, 1)};
  }

  void cut_pointwise() {
    schedule_.nest = Nest::pointwise;
    if (schedule_.transposes()) {
      geometry_.row_blocks = {
          rows_,
          tuned(Knob::rows,
                points_ <= cache_bytes_ / 8 ? transposed_rows_in_cache : transposed_rows_in_dram),
          most_lanes};
      geometry_.lane_blocks = {lanes_, tuned(Knob::tile, transposed_lanes), most_lanes};
      return;
    }
    // With short rows turned into lanes, each row of a tile revisits the memory of the last.
    const bool interleaved = geometry_.row != no_dimension && geometry_.row > geometry_.lane;
    geometry_.lane_blocks = {lanes_, tuned(Knob::tile, interleaved ? column_lanes : tile_points)};
    cut_whole_rows(geometry_.lane_blocks.length(0));
  }

  void cut_unrolled() {
    schedule_.nest = Nest::unrolled;
    geometry_.lane_blocks = {lanes_, round_up(tile_points / folds_, widest_vector_bytes)};
    cut_whole_rows(geometry_.lane_blocks.length(0) * folds_);
  }

  /// Into how many chunks to cut each reduction when there are `outputs` separate ones.
  [[nodiscard]] std::int64_t chunks_for(std::int64_t outputs) const {
    return std::max<std::int64_t>(
        1, std::min(tuning_.scaled(Knob::splits, split_tasks), points_ / tile_points) / outputs);
  }

  void cut_rows() {
    geometry_.lane_blocks = {lanes_, lanes_};
    cut_whole_rows(lanes_ * folds_);
    if (!kernel_.column_sums.empty()) {
      geometry_.row_blocks = {rows_, std::clamp(geometry_.row_blocks.size, least_column_sum_rows,
                                                most_column_sum_rows)};
    }
    if (schedule_.transposes()) geometry_.row_blocks = {rows_, most_lanes, most_lanes};
    const bool fits = geometry_.folds.empty() && (lanes_ <= max_resident_lanes || kernel_.has_sort);
    schedule_.nest = fits ? Nest::resident_row : Nest::streamed_row;
    if (lanes_ * folds_ <= max_resident_lanes || kernel_.is_ordered) return;
    const std::int64_t wanted = chunks_for(rows_ * geometry_.batch_count);
    geometry_.fold_blocks = {folds_, ceil_div(folds_, wanted)};
    const std::int64_t lane_chunks = wanted / geometry_.fold_blocks.count;
    geometry_.lane_blocks = {lanes_, round_up(ceil_div(lanes_, lane_chunks), widest_vector_bytes)};
    geometry_.chunks = geometry_.fold_blocks.count * geometry_.lane_blocks.count;
  }

  void cut_columns() {
    schedule_.nest = Nest::column;
    if (points_ >= least_unrolled_points && lanes_ < 4 * width_)
      schedule_.most_vectors = lanes_ < 2 * width_ ? 1 : 2;
    const bool rereads = kernel_.pass_count > 1;
    // What cannot be split along the folds is shared out along the lanes.
    const std::int64_t share = round_up(
        ceil_div(lanes_ * rows_ * geometry_.batch_count, ordered_tasks), widest_vector_bytes);
    geometry_.lane_blocks = {
        lanes_,
        tuned(Knob::tile, kernel_.is_ordered ? std::min(share, column_lanes) : column_lanes)};
    const std::int64_t width = geometry_.lane_blocks.length(0);
    geometry_.folds_per_flush = std::clamp<std::int64_t>(4096 / width, 4, 64);
    cut_whole_rows(width * folds_);
    // Every task of a later pass adds up all the chunks, so their number is kept to a small part of
    // what one of them reads.
    const auto most = rereads ? static_cast<std::int64_t>(std::sqrt(folds_)) / 8 : folds_ / 64;
    const std::int64_t outputs = geometry_.lane_blocks.count * rows_ * geometry_.batch_count;
    const std::int64_t wanted = std::min(chunks_for(outputs), most);
    if (wanted <= 1 || kernel_.is_ordered) return;
    geometry_.fold_blocks = {folds_, ceil_div(folds_, wanted)};
    geometry_.chunks = geometry_.fold_blocks.count;
    geometry_.row_blocks = {rows_, 1};
  }

  [[nodiscard]] bool should_bypass_cache() const {
    const std::int64_t bypass_cache_bytes = cache_bytes_ / 4 * 3;  // Would not stay there anyway.
    std::int64_t bytes = 0;
    for (std::size_t access = 0; access < maps_.size(); ++access) {
      const ir::Access& kind = kernel_.accesses[access];
      if (kind.op != Op::store || kind.per_row || schedule_.walks[access] != Walk::contiguous)
        continue;
      std::int64_t address_bits = maps_[access].base;
      for (std::size_t d = 0; d < domain_.size(); ++d) {
        if (d != geometry_.lane) address_bits |= maps_[access].strides[d];
      }
      if (address_bits % widest_vector_bytes != 0) return false;
      // Memory that has just been read is in the cache already.
      const auto same_start = [&](const ir::IndexMap& map) {
        return map.base == maps_[access].base;
      };
      if (std::ranges::count_if(maps_, same_start) > 1 && maps_[access].base != 0) return false;
      bytes += std::min(points_, bypass_cache_bytes) * unit(access);
    }
    // Less would surely be of use to the next kernel, which a timing of this one does not show.
    return bytes >= cache_bytes_ / 4 &&
           tuning_.decided(Knob::streaming, bytes >= bypass_cache_bytes);
  }

  const ir::Kernel& kernel_;
  const std::int64_t width_;
  const std::int64_t cache_bytes_;
  const std::vector<ir::Dimension>& domain_;
  const std::vector<ir::IndexMap>& maps_;
  const ir::Tuning& tuning_;
  Schedule& schedule_;
  Geometry& geometry_;
  bool is_unrolled_ = false;
  std::int64_t lanes_ = 1;
  std::int64_t rows_ = 1;
  std::int64_t folds_ = 1;
  std::int64_t points_ = 1;
};

}  // namespace

void choose_schedule(const ir::Kernel& kernel, const ir::Arguments& arguments, const Target& target,
                     Schedule& schedule, Geometry& geometry) {
  Scheduler(kernel, arguments, target, schedule, geometry).run();
}

std::string describe(const Schedule& schedule, const Geometry& geometry) {
  constexpr std::array names = {"pointwise", "resident row", "streamed row", "column", "unrolled"};
  const char* name = names[static_cast<std::size_t>(schedule.nest)];
  if (geometry.chunks == 1) return fmt::format("{}{}", schedule.transposes() ? "tiled " : "", name);
  return fmt::format("split {} ({} chunks, then a combining step)", name, geometry.chunks);
}

}  // namespace kfuse::jit::cpu
