#include "ir/fail.hpp"
#include "jit/cuda/occupancy/block_search.hpp"

#include <fmt/ranges.h>

#include <cmath>

namespace kfuse::cuda {
namespace {

using jit::cuda::Allowance;
using jit::cuda::Residency;
using jit::cuda::warp_size;

std::vector<std::string> reasons_for(const Residency& resident, std::int64_t grid,
                                     const DeviceProperties& device,
                                     const LaunchHeuristics& heuristics,
                                     const LaunchRequest& request) {
  std::vector<std::string_view> limits;
  for (const Allowance& allowance : resident.allowances) {
    if (allowance.blocks == resident.blocks) limits.push_back(jit::cuda::name_of(allowance.factor));
  }
  std::vector<std::string> reasons = {
      fmt::format("theoretical occupancy {:.0f}% {} the target of {:.0f}%",
                  100 * resident.occupancy,
                  resident.occupancy >= heuristics.target_occupancy ? "meets" : "is below",
                  100 * heuristics.target_occupancy),
      fmt::format("{} blocks per SM, limited by {}", resident.blocks, fmt::join(limits, " and ")),
      fmt::format("a block takes {:.0f}% of an SM's registers and {:.0f}% of its shared memory",
                  100 * resident[Factor::registers].share(),
                  100 * resident[Factor::shared_memory].share())};
  if (request.threads_per_item > 0)
    reasons.push_back(fmt::format("a block must cover {} threads", request.threads_per_item));
  const std::int64_t wave = std::int64_t{resident.blocks} * device.sm_count;
  if (grid > wave) {
    reasons.push_back(fmt::format("the grid fills the device {:.1f} times, so its tail is short",
                                  static_cast<double>(grid) / static_cast<double>(wave)));
  } else if (grid == wave) {
    reasons.emplace_back("the grid fills the device once, and strides over any further work");
  } else {
    reasons.push_back(fmt::format("the work is only {} blocks, for {} SMs", grid, device.sm_count));
  }
  return reasons;
}

}  // namespace

LaunchOptimizer::LaunchOptimizer(const DeviceProperties& device, const LaunchHeuristics& heuristics)
    : analyzer_(device) {
  set_heuristics(heuristics);
}

void LaunchOptimizer::set_heuristics(const LaunchHeuristics& heuristics) {
  const auto require = [](bool holds, const char* field, double value, std::string_view rule) {
    if (!holds)
      ir::fail(ErrorCode::invalid_config, "LaunchHeuristics: {} is {}, and must be {}", field,
               value, rule);
  };
  const auto require_weight = [&](const char* field, double weight) {
    require(weight >= 0 && std::isfinite(weight), field, weight, "0 or more");
  };
  const int most = std::min(heuristics.max_block_size, analyzer_.device().max_threads_per_block) /
                   warp_size * warp_size;
  require(heuristics.target_occupancy >= 0 && heuristics.target_occupancy <= 1, "target_occupancy",
          heuristics.target_occupancy, "from 0 to 1");
  require(most >= warp_size, "max_block_size", heuristics.max_block_size, "at least 32");
  require(heuristics.min_block_size >= 1 && heuristics.min_block_size <= most, "min_block_size",
          heuristics.min_block_size,
          fmt::format(
              "from 1 to {}, the last warp multiple within max_block_size and the device's limit",
              most));
  require_weight("register_weight", heuristics.register_weight);
  require_weight("shared_memory_weight", heuristics.shared_memory_weight);
  heuristics_ = heuristics;
}

LaunchConfig LaunchOptimizer::optimize(const LaunchRequest& request) const {
  const std::string who = request.name.empty() ? "launch" : "launch of " + request.name;
  jit::cuda::check_kernel(who, request.kernel);
  if (request.items < 1 || request.threads_per_item < 0) {
    ir::fail(ErrorCode::invalid_argument,
             "{}: items is {} and threads_per_item is {}, and they must be at least 1 and 0", who,
             request.items, request.threads_per_item);
  }
  if (request.items_at_once < 0) {
    ir::fail(ErrorCode::invalid_argument, "{}: items_at_once is {}, and must be at least 0", who,
             request.items_at_once);
  }
  const DeviceProperties& device = analyzer_.device();
  const int least = std::max(heuristics_.min_block_size, request.threads_per_item);
  const int most = std::min(heuristics_.max_block_size, device.max_threads_per_block);
  const auto best = jit::cuda::BlockSearch(device, heuristics_, request.kernel).choose(request);
  if (!best) {
    ir::fail(ErrorCode::invalid_argument,
             "{}: no block of {} to {} threads can run on {}. At {} threads:\n{}", who, least, most,
             device.name, least, analyzer_.analyze(request.kernel, least).to_string());
  }
  const Residency resident = jit::cuda::residency(device, request.kernel, best->block);
  const std::int64_t at_once =
      std::min(best->grid, std::int64_t{resident.blocks} * device.sm_count);
  const double expected =
      static_cast<double>(at_once * best->block) / device.sm_count / device.max_threads_per_sm;
  return {best->block, best->grid,
          request.kernel.shared_bytes + request.kernel.shared_bytes_per_thread * best->block,
          expected, reasons_for(resident, best->grid, device, heuristics_, request)};
}

std::string LaunchOptimizer::report(std::span<const LaunchRequest> requests) const {
  const DeviceProperties& device = analyzer_.device();
  std::string text =
      fmt::format("{}, {} SMs\n{:<24}{:>10}{:>7}{:>8}{:>14}{:>20}\n", device.name, device.sm_count,
                  "kernel", "registers", "block", "grid", "shared bytes", "expected occupancy");
  double total = 0;
  for (const LaunchRequest& request : requests) {
    const LaunchConfig launch = optimize(request);
    total += launch.estimated_occupancy;
    text += fmt::format("{:<24}{:>10}{:>7}{:>8}{:>14}{:>19.1f}%\n", request.name,
                        request.kernel.registers, launch.block, launch.grid, launch.shared_bytes,
                        100 * launch.estimated_occupancy);
  }
  if (requests.empty()) return text;
  return text + fmt::format("mean estimated occupancy {:.1f}%\n",
                            100 * total / static_cast<double>(requests.size()));
}

}  // namespace kfuse::cuda
