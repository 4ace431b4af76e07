#include "cache/lru_cache.hpp"
#include "ir/fail.hpp"
#include "jit/cuda/occupancy/residency.hpp"

namespace kfuse::cuda {
namespace {

using jit::cuda::Allowance;
using jit::cuda::Residency;
using jit::cuda::residency;
using jit::cuda::warp_size;

constexpr cache::Usage answers_kept{4096, SIZE_MAX};

struct Answer {
  Occupancy occupancy;
  [[nodiscard]] static std::size_t bytes() { return sizeof(Answer); }
};

Occupancy work_out(const DeviceProperties& device, const KernelResources& kernel, int threads) {
  const Residency resident = residency(device, kernel, threads);
  Occupancy result{.kernel = kernel,
                   .threads = threads,
                   .registers_per_block = resident[Factor::registers].per_block,
                   .shared_bytes_per_block = resident[Factor::shared_memory].per_block,
                   .max_active_blocks = resident.blocks,
                   .max_blocks_per_sm = device.max_blocks_per_sm,
                   .theoretical = resident.occupancy};
  for (const Allowance& allowance : resident.allowances) {
    if (allowance.blocks != resident.blocks) continue;
    result.limits.push_back({allowance.factor, allowance.per_block * std::max(resident.blocks, 1),
                             allowance.available});
  }
  double best = 0;
  for (int size = warp_size; size <= device.max_threads_per_block; size += warp_size) {
    const Residency candidate = residency(device, kernel, size);
    if (candidate.blocks == 0 || candidate.occupancy < best) continue;
    best = candidate.occupancy;
    result.best_block_size = size;
    result.min_grid_size = std::int64_t{candidate.blocks} * device.sm_count;
  }
  return result;
}

}  // namespace

struct OccupancyAnalyzer::State {
  DeviceProperties device;
  cache::LruCache<Answer> answers;
};

OccupancyAnalyzer::OccupancyAnalyzer(DeviceProperties device) : state_(std::make_shared<State>()) {
  jit::cuda::check_device(device);
  state_->device = std::move(device);
  state_->answers.set_limits(answers_kept);
}

const DeviceProperties& OccupancyAnalyzer::device() const { return state_->device; }
std::size_t OccupancyAnalyzer::cache_size() const { return state_->answers.usage().entries; }
void OccupancyAnalyzer::clear_cache() const { state_->answers.clear(); }

Occupancy OccupancyAnalyzer::analyze(const KernelResources& kernel, int threads) const {
  jit::cuda::check_kernel("occupancy", kernel);
  if (threads < 1)
    ir::fail(ErrorCode::invalid_argument, "occupancy: threads is {}, and must be at least 1",
             threads);
  const std::pair question(kernel, threads);
  static_assert(std::has_unique_object_representations_v<KernelResources> &&
                sizeof question == sizeof kernel + sizeof threads);
  const auto answer = [&] {
    return std::make_shared<const Answer>(Answer{work_out(device(), kernel, threads)});
  };
  return state_->answers
      .get_or_make({reinterpret_cast<const char*>(&question), sizeof question}, answer)
      .value->occupancy;
}

Occupancy occupancy(std::string_view architecture, int threads, int registers, int shared_bytes) {
  return OccupancyAnalyzer(DeviceProperties::of(architecture))
      .analyze({registers, shared_bytes}, threads);
}

std::string Occupancy::to_string() const {
  std::string text = fmt::format(
      "theoretical occupancy {:.1f}%: {} of at most {} blocks per SM\n"
      "a block of {} threads takes {} registers ({} per thread) and {} bytes of shared memory\n"
      "local memory {} bytes per thread, constant memory {} bytes\n",
      100 * theoretical, max_active_blocks, max_blocks_per_sm, threads, registers_per_block,
      kernel.registers, shared_bytes_per_block, kernel.local_bytes, kernel.constant_bytes);
  for (const Limit& each : limits) {
    text += fmt::format("limited by {}: {} of {}\n", jit::cuda::name_of(each.factor), each.use,
                        each.limit);
  }
  if (best_block_size == 0) return text + "no block size can launch\n";
  return text + fmt::format("best block size {}, of which {} fill the device\n", best_block_size,
                            min_grid_size);
}

}  // namespace kfuse::cuda
