// The launches that a schedule takes, and what it is called.

#include "jit/cuda/codegen/schedule.hpp"
#include "jit/cuda/occupancy/residency.hpp"

#include <cmath>

namespace kfuse::jit::cuda {
namespace {

void list_sort_phases(const ir::Kernel& kernel, const Schedule& schedule, Geometry& geometry) {
  Geometry::Sort& sort = geometry.sort;
  const std::int64_t share = std::int64_t{1} << sort.row_bits;
  for (std::int64_t run = share;; run *= 2) {
    const std::int64_t tiles =
        ceil_div(geometry.chunks, run) * ceil_div(std::min(run, sort.count), share);
    geometry.phases.push_back({geometry.groups() * tiles, geometry.members});
    if (run >= geometry.chunks) break;
  }
  sort.sweeps = std::ssize(geometry.phases);
  if (!kernel.has_scatter) return;
  const std::int64_t stretches =
      ceil_div(geometry.chunks, std::int64_t{schedule.run_team} * schedule.unroll);
  geometry.phases.push_back({sort.columns * geometry.items * stretches * schedule.run_team});
}

}  // namespace

std::int64_t Geometry::slices() const { return std::llround(std::ceil(std::sqrt(teams()))); }

/// Only a scatter's sort may be of less than all the points.
std::size_t Geometry::largest_phase() const { return sort.columns > 1 ? phases.size() - 1 : 0; }

void list_phases(const ir::Kernel& kernel, const Schedule& schedule, Geometry& geometry) {
  std::vector<Phase>& phases = geometry.phases;
  phases.clear();
  if (schedule.nest == Nest::sort) return list_sort_phases(kernel, schedule, geometry);
  const int block_threads =
      schedule.team == Team::block ? geometry.members * geometry.items_per_block : 0;
  const Phase unsplit{block_threads > 0 ? geometry.groups() : geometry.teams() * geometry.members,
                      block_threads};
  const Phase sweep{unsplit.work * geometry.splits, block_threads};
  phases.push_back(sweep);
  if (!kernel.column_sums.empty()) {
    const std::int64_t columns = geometry.dimensions.back().extent;
    const std::int64_t threads = std::max(block_threads * schedule.cluster, 1);
    for (const std::int64_t places : {columns * geometry.slices(), columns})
      phases.push_back({ceil_div(places, threads), block_threads});
  }
  if (!schedule.split) return;
  const std::size_t passes = schedule.online ? kernel.online_pass_count : kernel.split_pass_count;
  for (std::size_t pass = 1; pass < passes + (kernel.ends_with_row_work ? 1 : 0); ++pass) {
    if (kernel.is_ordered) phases.push_back({geometry.items * warp_size});
    phases.push_back(pass < passes ? sweep : unsplit);
  }
}

kfuse::cuda::LaunchRequest request_for(const Schedule& schedule, const Phase& phase) {
  return {.items = phase.work * schedule.cluster,
          .threads_per_item = phase.block_threads,
          .items_at_once = schedule.nest == Nest::pointwise ? schedule.unroll : 1};
}

std::string describe(const Schedule& schedule, const Geometry& geometry) {
  constexpr std::array names = {"pointwise",    "tiled pointwise", "resident row",
                                "streamed row", "column",          "sort"};
  std::string text = names[static_cast<std::size_t>(schedule.nest)];
  if (schedule.nest == Nest::sort) {
    text = fmt::format("{} in {} launch{}", schedule.run_team > 0 ? "scatter by sorting" : text,
                       geometry.phases.size(), geometry.phases.size() == 1 ? "" : "es");
  }
  if (schedule.split) {
    text = fmt::format("split {} ({} parts)", text, geometry.splits);
  } else if (schedule.cluster > 1) {
    text += fmt::format(", a cluster of {} blocks per row", schedule.cluster);
  } else if (schedule.reduces_lane() && schedule.team == Team::warp &&
             geometry.members < warp_size) {
    text += fmt::format(", {} rows per warp", warp_size / geometry.members);
  } else if (schedule.reduces_lane()) {
    text += schedule.team == Team::warp ? ", a warp per row" : ", a block per row";
  }
  if (geometry.turns > 1) text += fmt::format(", {} rows in turn", geometry.turns);
  if (schedule.has_twins) text += ", in one launch with its twins";
  if (schedule.online) text += ", online";
  if (schedule.peeled) text += ", peeled";
  return text + fmt::format(", {} elements per thread in vectors of {}, {}-bit indices",
                            schedule.unroll * schedule.width, schedule.width,
                            schedule.wide ? 64 : 32);
}

}  // namespace kfuse::jit::cuda
