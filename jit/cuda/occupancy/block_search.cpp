#include "jit/cuda/occupancy/block_search.hpp"

#include <utility>

namespace kfuse::jit::cuda {
namespace {

using kfuse::cuda::Factor;

// What starting a block costs, over its warps. Without it the smallest block would always win. It
// is set so that a light kernel gets 128 threads, and has not been tuned on a GPU.
constexpr double block_overhead = 0.25 * warp_size;
// Past this the tail is too short to matter, and a grid's threads would not be far below 2^32. It
// is a multiple of any cluster's blocks, so a grid that is cut to it is one too.
constexpr std::int64_t most_waves = 256;

}  // namespace

BlockSearch::BlockSearch(const kfuse::cuda::DeviceProperties& device,
                         const kfuse::cuda::LaunchHeuristics& heuristics,
                         const kfuse::cuda::KernelResources& kernel)
    : heuristics_(heuristics), sm_count_(device.sm_count) {
  const int most = std::min(heuristics.max_block_size, device.max_threads_per_block);
  for (int block = warp_size; block <= most; block += warp_size) {
    const Residency resident = residency(device, kernel, block);
    if (block < heuristics.min_block_size || resident.blocks == 0) continue;
    sizes_.push_back(
        {block, resident.blocks, resident.occupancy,
         heuristics.register_weight * resident[Factor::registers].share() +
             heuristics.shared_memory_weight * resident[Factor::shared_memory].share()});
  }
}

std::optional<BlockSearch::Choice> BlockSearch::choose(
    const kfuse::cuda::LaunchRequest& request) const {
  const std::int64_t items = request.items;
  const int threads_per_item = request.threads_per_item;
  const auto covering = static_cast<double>(ceil_div(threads_per_item, warp_size) * warp_size);
  const auto blocks_for = [&](const Size& size) {
    return threads_per_item > 0 ? items : ceil_div(items, size.block);
  };
  const Size* best = nullptr;
  std::pair<bool, double> best_rank;
  for (const Size& size : sizes_) {
    if (size.block < threads_per_item) continue;
    // Warps beyond those that cover an item are resident, but do nothing.
    const double busy = threads_per_item > 0 ? covering : size.block;
    double useful = size.occupancy * busy / size.block;
    const bool too_few = items <= (sm_count_ - 1) * (threads_per_item > 0 ? 1 : size.block);
    if (heuristics_.dynamic_block_sizing && too_few) {
      // With too few blocks to go round, the idle SMs matter, and how full each could be does not.
      useful = static_cast<double>(blocks_for(size) - sm_count_) / static_cast<double>(sm_count_);
    }
    const double target = heuristics_.target_occupancy;
    const double gain = heuristics_.prefer_high_occupancy ? useful : std::min(useful, target);
    const std::pair rank(useful >= target, gain - size.penalty - block_overhead / busy);
    if (best != nullptr && rank <= best_rank) continue;
    best = &size;
    best_rank = rank;
  }
  if (best == nullptr) return std::nullopt;
  const std::int64_t wave = best->blocks_per_sm * sm_count_;
  const std::int64_t blocks = blocks_for(*best);
  if (request.items_at_once == 1 && items <= most_covered_items) return Choice{best->block, blocks};
  const std::int64_t covering_grid =
      request.items_at_once > 0 ? ceil_div(blocks, request.items_at_once) : 0;
  return Choice{best->block, std::clamp(covering_grid, std::min(blocks, wave), most_waves * wave)};
}

}  // namespace kfuse::jit::cuda
