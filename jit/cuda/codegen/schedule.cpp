#include "jit/cuda/codegen/schedule.hpp"

#include "ir/sweeps.hpp"
#include "jit/cuda/occupancy/block_search.hpp"
#include "jit/cuda/occupancy/residency.hpp"

#include <bit>
#include <cmath>
#include <cstdlib>

namespace kfuse::jit::cuda {
namespace {

using ir::Knob;
using ir::Op;
using Dimension = Geometry::Dimension;

// None of these has been tuned on a GPU. The register budgets are for elements alone, and are set
// so that ptxas stays within 64 a thread, which is half occupancy, for the benchmark's workloads.
constexpr int pointwise_registers = 16;
constexpr int usual_registers = 24;
constexpr int most_registers = 32;
constexpr int usual_row_elements = 16;
constexpr int usual_row_bytes = 64;  // Over fewer, a thread spends its time on the team's totals.
constexpr int usual_row_chunks = 8;  // Each has an address and a predicate too.
constexpr int most_unroll = 4;
constexpr std::int64_t costly_kernel = 200;  // It hides its own latency, and compiles slowly.
constexpr int sector_bytes = 32;
constexpr int tile_threads = 128;
constexpr int most_staged = 4;  // Their tiles fit in static shared memory at any dtype.
constexpr std::int64_t busy_threads_per_sm = 1024;
constexpr std::int64_t least_splits = 3;  // Fewer would not pay for the further launches.
constexpr std::int64_t short_column = 8;
constexpr std::int64_t least_turns = 4;   // So that the teams' column sums are few beside the rows.
constexpr std::int64_t most_turns = 128;  // They are summed in their own precision.
constexpr std::int64_t least_online_chunks = 64;   // Fewer are cheap to read again.
constexpr std::int64_t least_block_points = 4096;  // Work is spread over the SMs down to this.
constexpr std::int64_t most_window_points = 64;
constexpr std::int64_t shortest_window_row = 8;        // A team reads a longer one better.
constexpr std::int64_t most_scan_parts = 8192;         // One warp totals them.
constexpr std::int64_t least_scanned_row_points = 16;  // For each thread of a part.
constexpr std::int64_t least_scanned_column_points = 64;
constexpr std::int64_t most_unsorted_changes = 16;  // That one thread makes, each after the last.

int floor_power(std::int64_t n) {
  return static_cast<int>(
      std::bit_floor(static_cast<std::uint64_t>(std::clamp<std::int64_t>(n, 1, 1 << 30))));
}
int ceil_power(std::int64_t n) { return floor_power(2 * n - 1); }

std::int64_t unit_of(const ir::Access& access) {
  return access.op == Op::index ? 1 : static_cast<std::int64_t>(size_of(access.dtype));
}

class Scheduler {
 public:
  Scheduler(const ir::Kernel& kernel, const ir::Arguments& arguments, const Target& target,
            Schedule& schedule, Geometry& geometry)
      : kernel_(kernel),
        arguments_(arguments),
        schedule_(schedule),
        geometry_(geometry),
        dimensions_(geometry.dimensions),
        tuning_(arguments.tuning),
        most_cluster_(target.most_cluster_blocks),
        sm_count_(target.device.sm_count),
        busy_threads_(target.device.sm_count * busy_threads_per_sm),
        max_block_(std::min(target.optimizer.heuristics().max_block_size,
                            target.device.max_threads_per_block) /
                   warp_size * warp_size) {}

  void run() {
    static_cast<Form&>(schedule_) = {};
    geometry_.members = geometry_.items_per_block = 1;
    geometry_.splits = geometry_.turns = 1;
    geometry_.sort = {};
    for (const auto [extent, reduced] : arguments_.domain) {
      points_ *= extent;
      reduced_points_ *= reduced ? extent : 1;
    }
    schedule_.nest = choose_nest();
    sort_dimensions();
    classify_walks();
    if (schedule_.nest == Nest::pointwise && !kernel_.has_twins) stage_transposed();
    if (schedule_.nest != Nest::sort && !is_windowed() &&
        !(kernel_.has_scatter && kernel_.has_reduction))
      choose_width();
    count_chunks();
    switch (schedule_.nest) {
      case Nest::pointwise: set_unroll(pointwise_registers); break;
      case Nest::tiled: share_tiles(); break;
      case Nest::column: share_columns(); break;
      case Nest::sort: share_sort(); break;
      default: share_rows();
    }
    schedule_.has_twins = kernel_.has_twins && schedule_.nest == Nest::pointwise;
    schedule_.online = schedule_.nest != Nest::resident_row && !kernel_.is_ordered &&
                       geometry_.chunks > least_online_chunks &&
                       kernel_.online_pass_count < kernel_.pass_count;
    if (!kernel_.column_sums.empty()) {
      geometry_.turns =
          std::clamp(geometry_.items * geometry_.members / busy_threads_, least_turns, most_turns);
      geometry_.turns =
          std::clamp<std::int64_t>(geometry_.items / least_blocks(), 1, geometry_.turns);
    }
    list_phases(kernel_, schedule_, geometry_);
    const bool holds_much = schedule_.nest == Nest::resident_row &&
                            schedule_.unroll * schedule_.width > usual_row_elements;
    schedule_.few_registers = geometry_.phases[0].block_threads > small_block || holds_much;
    schedule_.wide = !fits_32_bits();
  }

 private:
  [[nodiscard]] std::size_t access_count() const { return kernel_.accesses.size(); }
  [[nodiscard]] std::int64_t stride(std::size_t access, std::size_t d) const {
    return stride_of(kernel_, arguments_, access, dimensions_[d]);
  }
  [[nodiscard]] bool is_plain_memory(std::size_t access) const {
    return kernel_.accesses[access].plain && kernel_.accesses[access].op != Op::index;
  }

  /// That the work should be spread over.
  [[nodiscard]] std::int64_t least_blocks() const {
    return std::clamp<std::int64_t>(points_ / least_block_points, 1, sm_count_);
  }

  /// Whether it reduces many small windows, as a pool does. Each then gets one thread.
  [[nodiscard]] bool is_windowed() const {
    const auto stores_points = [](const ir::Access& each) {
      return each.op == Op::store && !each.per_row;
    };
    const auto is_long = [](ir::Dimension each) {
      return each.reduced && each.extent >= shortest_window_row;
    };
    return kernel_.has_reduction && kernel_.pass_count == 1 && !kernel_.is_ordered &&
           !kernel_.needs_whole_rows() && reduced_points_ <= most_window_points &&
           reduced_points_ < points_ && arguments_.domain.back().reduced &&
           std::ranges::none_of(arguments_.domain, is_long) &&
           std::ranges::none_of(kernel_.accesses, stores_points);
  }

  [[nodiscard]] Nest choose_nest() const {
    if (!kernel_.has_reduction) return Nest::pointwise;
    if (kernel_.has_sort) return Nest::sort;
    if (kernel_.has_scatter) {
      // In a column, one thread makes all the changes that could meet in an element.
      const bool starves =
          reduced_points_ > most_unsorted_changes && points_ / reduced_points_ < busy_threads_ / 2;
      return starves && reduced_points_ < INT32_MAX ? Nest::sort : Nest::column;
    }
    const bool along_rows = arguments_.domain.back().reduced || kernel_.needs_whole_rows();
    return along_rows && !is_windowed() ? Nest::resident_row : Nest::column;
  }

  /// One bit for each dimension that changes a scatter's offsets or any check. All, for a sort.
  [[nodiscard]] std::uint32_t keyed_dimensions() const {
    if (kernel_.has_sort) return ~0U;
    std::vector<ir::ValueId> roots;
    for (ir::ValueId id = 0; id < kernel_.size(); ++id) {
      if (kernel_[id].op == Op::check) roots.push_back(id);
      if (ir::scatters(kernel_[id].op))
        std::ranges::copy(key_operands(kernel_[id]), std::back_inserter(roots));
    }
    std::uint32_t set = 0;
    for (const ir::ValueId id : ir::needed_for(kernel_, roots, ir::ValueSet(kernel_))) {
      for (std::size_t d = 0; kernel_[id].has_access() && d < arguments_.domain.size(); ++d)
        set |= arguments_.maps[kernel_[id].slot].strides[d] != 0 ? 1U << d : 0;
    }
    return set;
  }

  void sort_dimensions() {
    const std::vector<ir::Dimension>& domain = arguments_.domain;
    const auto add = [&](bool reduced, std::uint32_t set = ~0U) {
      const std::size_t before = dimensions_.size();
      for (std::size_t d = 0; d < domain.size(); ++d) {
        if (domain[d].reduced == reduced && (set >> d & 1) != 0)
          dimensions_.push_back({d, domain[d].extent, domain[d].extent});
      }
      if (dimensions_.size() == before) dimensions_.emplace_back();
      return static_cast<std::uint8_t>(dimensions_.size() - before);
    };
    dimensions_.clear();
    if (schedule_.nest == Nest::sort) {
      const std::uint32_t keyed = keyed_dimensions();
      schedule_.shared_rank = add(false, ~keyed);
      add(false, keyed);
      schedule_.sorted_rank = add(true);
      schedule_.parallel_rank = static_cast<std::uint8_t>(dimensions_.size());
      return;
    }
    schedule_.parallel_rank = add(false);
    if (kernel_.has_reduction) schedule_.reduced_rank = add(true);
  }

  void classify_walks() {
    schedule_.walks.resize(access_count());
    for (std::size_t access = 0; access < access_count(); ++access) {
      const std::int64_t step = stride(access, schedule_.lane());
      schedule_.walks[access] = step == 0   ? Walk::uniform
                                : step == 1 ? Walk::contiguous
                                            : Walk::strided;
    }
  }

  /// Tiles the lane with the first dimension along which some gathered loads are contiguous.
  void stage_transposed() {
    const std::size_t lane = schedule_.lane();
    if (dimensions_[lane].extent < tile_edge / 2) return;
    for (std::size_t d = lane; d-- > 0;) {
      int staged = 0;
      for (std::size_t access = 0; access < access_count() && staged < most_staged; ++access) {
        if (schedule_.walks[access] != Walk::strided || kernel_.accesses[access].op != Op::load ||
            !is_plain_memory(access) || stride(access, d) != 1 ||
            dimensions_[d].extent < tile_edge / 2)
          continue;
        schedule_.walks[access] = Walk::staged;
        ++staged;
      }
      if (staged == 0) continue;
      std::swap(dimensions_[d], dimensions_[lane - 1]);
      schedule_.nest = Nest::tiled;
      return;
    }
  }

  [[nodiscard]] bool could_be_vector(std::size_t access) const {
    const Walk walk = schedule_.walks[access];
    return is_plain_memory(access) && (walk == Walk::contiguous || walk == Walk::staged);
  }
  [[nodiscard]] std::int64_t first_element(std::size_t access) const {
    return arguments_.maps[access].base / unit_of(kernel_.accesses[access]);
  }

  /// The elements by which an access is ahead of a dimension's lead. The lane stands for the start.
  [[nodiscard]] std::int64_t past_lead(std::size_t access, std::size_t d) const {
    return (d == schedule_.lane() ? first_element(access) : stride(access, d)) -
           dimensions_[d].lead;
  }

  /// Chunks are as wide as lets the widest dtype move in one aligned access. Narrower ones move in
  /// shorter accesses, so that neighbouring threads always touch neighbouring memory.
  void choose_width() {
    const std::size_t lane = schedule_.lane();
    const std::int64_t extent = dimensions_[lane].extent;
    const bool tiled = schedule_.nest == Nest::tiled;
    std::int64_t multiples = tiled ? extent | dimensions_[lane - 1].extent | 8 : 0;
    for (std::size_t access = 0; access < access_count(); ++access) {
      const ir::Access& kind = kernel_.accesses[access];
      const bool may_be_piece = !kind.plain && schedule_.walks[access] == Walk::contiguous;
      if (may_be_piece || could_be_vector(access)) widest_ = std::max(widest_, unit_of(kind));
      if (!could_be_vector(access)) continue;
      const std::size_t along = schedule_.walks[access] == Walk::staged ? lane - 1 : lane;
      for (std::size_t d = 0; d < dimensions_.size(); ++d)
        multiples |= d == along ? 0 : stride(access, d);
      if (!kernel_.has_reduction) multiples |= first_element(access);
    }
    const std::int64_t full = widest_ == 0 ? 1 : vector_bytes / widest_;
    multiples |= full;
    std::int64_t width = multiples & -multiples;
    // A column's chunks must line up from row to row, and a row must have a whole one to gain.
    const bool has_columns = schedule_.nest == Nest::column || !kernel_.column_sums.empty();
    if (width < full && !tiled && !has_columns && extent >= 2 * full - 1) peel(width = full);
    schedule_.width = static_cast<std::uint8_t>(extent < width ? 1 : width);
    schedule_.ragged = schedule_.peeled || extent % schedule_.width != 0;
    for (std::size_t access = 0; access < access_count(); ++access) {
      if (!could_be_vector(access) || schedule_.walks[access] == Walk::staged) continue;
      std::int64_t gaps = 0;
      for (std::size_t d = 0; d < dimensions_.size(); ++d) gaps |= past_lead(access, d);
      if (gaps % schedule_.width == 0) schedule_.walks[access] = Walk::vector;
    }
  }

  /// Aligns the chunks for one access, and so for all that lie as it does. The rest move an element
  /// at a time, which costs a store the most, and least what every row reads again from the cache.
  void peel(std::int64_t width) {
    std::size_t leader = 0;
    std::size_t best = 0;
    for (std::size_t access = 0; access < access_count(); ++access) {
      if (!could_be_vector(access)) continue;
      std::size_t claim = kernel_.accesses[access].op == Op::store ? ir::max_dimensions : 0;
      for (std::size_t d = 0; d < dimensions_.size(); ++d)
        claim += stride(access, d) != 0 ? 1U : 0U;
      if (claim > std::exchange(best, std::max(best, claim))) leader = access;
    }
    for (std::size_t d = 0; d < dimensions_.size(); ++d) {
      if (d == schedule_.lane() && kernel_.has_reduction) continue;
      dimensions_[d].lead = past_lead(leader, d) & (width - 1);
      schedule_.peeled |= dimensions_[d].lead != 0;
    }
  }

  void count_chunks() {
    const auto cut = [&](std::size_t d, int size) {
      dimensions_[d].steps =
          ceil_div(dimensions_[d].extent + (schedule_.peeled ? size - 1 : 0), size);
    };
    const bool tiled = schedule_.nest == Nest::tiled;
    cut(schedule_.lane(), tiled ? tile_edge : schedule_.width);
    if (tiled) cut(schedule_.lane() - 1, tile_edge);
    geometry_.items = geometry_.chunks = 1;
    for (std::size_t d = 0; d < dimensions_.size(); ++d)
      (d < schedule_.parallel_rank ? geometry_.items : geometry_.chunks) *= dimensions_[d].steps;
  }

  /// How many chunks a thread can hold in so many registers. 0 if not even one.
  [[nodiscard]] int chunks_in(int registers) const {
    // A resident row loads in batches, so only what it keeps has to fit.
    const bool keeps = schedule_.nest == Nest::resident_row && kernel_.kept_words > 0;
    const std::int64_t words = keeps ? kernel_.kept_words : kernel_.held_words;
    const std::int64_t chunks = registers / (words * schedule_.width);
    return chunks == 0 ? 0 : floor_power(chunks);
  }

  void set_unroll(int registers) {
    // Small chunks take more of them to keep the memory busy.
    const bool small = widest_ > 0 && widest_ * schedule_.width <= 4;
    const int most = kernel_.cost > costly_kernel ? 1 : small ? 2 * most_unroll : most_unroll;
    const std::int64_t unroll =
        tuning_.scaled(Knob::unrolling, std::clamp(chunks_in(registers), 1, most));
    schedule_.unroll = static_cast<std::uint8_t>(std::min(unroll, std::int64_t{2} * most_unroll));
  }

  void share_sort() {
    set_unroll(pointwise_registers);
    Geometry::Sort& sort = geometry_.sort;
    for (std::size_t d = 0; d < schedule_.shared_rank; ++d) sort.columns *= dimensions_[d].extent;
    geometry_.chunks = sort.count = reduced_points_;
    geometry_.items = points_ / reduced_points_ / sort.columns;
    if (kernel_.has_sort) sort.count = arguments_.params[kernel_[kernel_.body.back().args[1]].slot];
    // Where neighbouring threads have no columns to read along, they read along the sorted points.
    if (kernel_.has_scatter) schedule_.run_team = sort.columns < warp_size / 2 ? warp_size : 1;
    const int row =
        std::max(ceil_power(std::min<std::int64_t>(reduced_points_, 1 << 20)), sorted_per_thread);
    const int most = floor_power(
        std::min<std::int64_t>({tuning_.scaled(Knob::team, small_block), small_block, max_block_}));
    schedule_.team = Team::block;
    geometry_.members = std::max(std::min(ceil_power(std::min<std::int64_t>(geometry_.items, most) *
                                                     row / sorted_per_thread),
                                          most),
                                 warp_size);
    const int tile = geometry_.members * sorted_per_thread;
    sort.row_bits = std::countr_zero(static_cast<unsigned>(std::min(row, tile)));
    geometry_.items_per_block = tile >> sort.row_bits;
  }

  /// Cuts a scan's rows or columns into parts, if they alone would leave SMs idle.
  void split_scan(std::int64_t least_points) {
    const std::int64_t wanted = busy_threads_ / (geometry_.items * geometry_.members);
    const std::int64_t possible =
        geometry_.chunks * schedule_.width / (geometry_.members * least_points);
    const std::int64_t parts =
        std::min({tuning_.scaled(Knob::splits, wanted), possible, most_scan_parts});
    schedule_.split = parts >= least_splits && !kernel_.needs_whole_rows();
    if (schedule_.split) geometry_.splits = parts;
  }

  void share_tiles() {
    schedule_.team = Team::block;
    geometry_.members = floor_power(std::min(tile_threads, max_block_));
    schedule_.unroll =
        static_cast<std::uint8_t>(tile_edge * tile_edge / schedule_.width / geometry_.members);
  }

  void share_rows() {
    const std::int64_t chunks = geometry_.chunks;
    if (kernel_.is_ordered) {
      schedule_.nest = Nest::streamed_row;
      geometry_.members = std::min(ceil_power(chunks), warp_size);
      return split_scan(least_scanned_row_points);
    }
    const bool costly = kernel_.cost > costly_kernel;
    const int most = chunks_in(has_costly_float64(kernel_) ? most_registers / 2 : most_registers);
    // A single pass gains nothing from holding a long row.
    const bool small_team = most == 0 || costly || kernel_.pass_count == 1;
    const int largest_team = small_team ? std::min(small_block, max_block_) : max_block_;
    const int elements =
        std::max(usual_row_elements,
                 widest_ == 0 ? 0 : usual_row_bytes / std::max(static_cast<int>(widest_), 2));
    const int fitting = elements > usual_row_elements ? most : chunks_in(usual_registers);
    int unroll =
        std::clamp(std::min(fitting, elements / schedule_.width), 1, costly ? 1 : usual_row_chunks);
    unroll =
        std::min(static_cast<int>(tuning_.scaled(Knob::unrolling, unroll)), std::max(unroll, most));
    // Smaller blocks are easier to place, and share an SM with another row's.
    const std::int64_t usual_team = std::min<std::int64_t>(
        tuning_.scaled(Knob::team, std::int64_t{2} * small_block), largest_team);
    const bool clustered = !small_team && ceil_div(chunks, most) > usual_team;
    const int most_blocks = clustered ? most_cluster_ : 1;
    while (!small_team && unroll < most && ceil_div(chunks, unroll) > usual_team * most_blocks)
      unroll *= 2;
    const int holding = std::min(ceil_power(ceil_div(chunks, unroll * usual_team)), most_blocks);
    // Few rows are spread over more blocks than it takes to hold them.
    const std::int64_t spread = ceil_div(least_blocks(), geometry_.items);
    const bool starves = spread > std::max<std::int64_t>(most_cluster_, least_splits) &&
                         least_blocks() == sm_count_ && !kernel_.needs_whole_rows();
    if (starves || ceil_div(chunks, unroll) > std::int64_t{largest_team} * holding) {
      schedule_.nest = Nest::streamed_row;
      // Fewer rows at a time are likelier to be in the L2 cache still for their next pass.
      const bool large =
          geometry_.items >= std::max(busy_threads_ / least_splits / largest_team, least_blocks());
      const std::int64_t members = tuning_.scaled(Knob::team, large ? largest_team : small_block);
      return stream(static_cast<int>(std::clamp<std::int64_t>(members, warp_size, largest_team)) /
                        warp_size * warp_size,
                    1);
    }
    schedule_.cluster =
        static_cast<std::uint8_t>(std::clamp(ceil_power(spread), holding, most_cluster_));
    // A team is not made so small that its neighbours' accesses leave part of a sector unused.
    const std::int64_t smallest_team =
        ceil_div(sector_bytes, std::max<std::int64_t>(widest_, 4) * schedule_.width);
    unroll = std::min(unroll, ceil_power(ceil_div(chunks, smallest_team)));
    const std::int64_t members = ceil_div(chunks, std::int64_t{unroll} * schedule_.cluster);
    schedule_.unroll = static_cast<std::uint8_t>(unroll);
    schedule_.team = members <= warp_size && schedule_.cluster == 1 ? Team::warp : Team::block;
    geometry_.members = schedule_.team == Team::warp
                            ? ceil_power(members)
                            : static_cast<int>(ceil_div(members, warp_size)) * warp_size;
  }

  void share_columns() {
    // A team's combining costs about as much as a few dozen chunks do.
    const bool fills_device =
        geometry_.items * (geometry_.chunks <= 8 * short_column ? 4 : 1) >= busy_threads_;
    if (kernel_.is_ordered ||
        !tuning_.decided(Knob::lane, !fills_device && geometry_.chunks > short_column)) {
      if (kernel_.is_ordered && !kernel_.has_scatter) split_scan(least_scanned_column_points);
      return set_unroll(usual_registers);
    }
    const int across = std::min(warp_size, ceil_power(geometry_.items));
    stream(floor_power(std::min(small_block, max_block_)) / across, across);
  }

  /// Block teams that loop over the chunks, and split them if the items alone leave SMs idle.
  void stream(int members, int items_per_block) {
    set_unroll(usual_registers);
    schedule_.team = Team::block;
    geometry_.members = members;
    geometry_.items_per_block = items_per_block;
    const std::int64_t wanted = busy_threads_ / (geometry_.groups() * members * items_per_block);
    std::int64_t possible = geometry_.chunks / (std::int64_t{2} * members * schedule_.unroll);
    // In a later pass each block reads all the parts' results, which must be few beside its chunks.
    if (kernel_.pass_count > 1)
      possible = std::min<std::int64_t>(possible, std::llround(std::sqrt(geometry_.chunks) / 2));
    std::int64_t parts = std::min(tuning_.scaled(Knob::splits, wanted), possible);
    parts =
        std::max(parts >= least_splits ? parts : 1, ceil_div(least_blocks(), geometry_.groups()));
    schedule_.split = parts > 1 && !kernel_.needs_whole_rows();
    if (schedule_.split) geometry_.splits = parts;
  }

  /// Whether every count and every offset from an access's first element is below 2^31.
  [[nodiscard]] bool fits_32_bits() const {
    constexpr std::int64_t limit = INT32_MAX;
    if (geometry_.items > limit || geometry_.chunks > limit) return false;
    const std::int64_t work = std::ranges::max(geometry_.phases, {}, &Phase::work).work;
    if (kernel_.has_reduction && work * schedule_.cluster > most_covered_items) return false;
    // A chunk may start past its row's end.
    if (std::ranges::max(dimensions_, {}, &Dimension::extent).extent > limit - 2 * vector_bytes)
      return false;
    for (std::size_t access = 0; access < access_count(); ++access) {
      std::int64_t reach = 0;
      for (std::size_t d = 0; d < dimensions_.size(); ++d) {
        reach += std::min(std::abs(stride(access, d)), limit + 1) * (dimensions_[d].extent - 1);
        if (reach > limit) return false;
      }
    }
    return true;
  }

  const ir::Kernel& kernel_;
  const ir::Arguments& arguments_;
  Schedule& schedule_;
  Geometry& geometry_;
  std::vector<Dimension>& dimensions_;
  const ir::Tuning& tuning_;
  const int most_cluster_;
  const std::int64_t sm_count_;
  const std::int64_t busy_threads_;
  const int max_block_;
  std::int64_t points_ = 1;
  std::int64_t reduced_points_ = 1;
  std::int64_t widest_ = 0;  // The bytes of the widest dtype that could move in vectors.
};

}  // namespace

std::int64_t stride_of(const ir::Kernel& kernel, const ir::Arguments& arguments, std::size_t access,
                       const Dimension& dimension) {
  if (dimension.source == no_dimension) return 0;
  const auto unit = static_cast<std::uint64_t>(unit_of(kernel.accesses[access]));
  return arguments.maps[access].strides[dimension.source] >> std::countr_zero(unit);
}

void choose_schedule(const ir::Kernel& kernel, const ir::Arguments& arguments, const Target& target,
                     Schedule& schedule, Geometry& geometry) {
  Scheduler(kernel, arguments, target, schedule, geometry).run();
}

bool has_costly_float64(const ir::Kernel& kernel) {
  return std::ranges::any_of(kernel.body, [](const ir::Instruction& each) {
    return each.dtype == DType::float64 &&
           ir::info(each.op).cost >= ir::info(ir::Op::exp_nonpositive).cost;
  });
}

}  // namespace kfuse::jit::cuda
