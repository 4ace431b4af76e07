#include "jit/cuda/occupancy/residency.hpp"

#include "ir/fail.hpp"

namespace kfuse::jit::cuda {
namespace {

using kfuse::cuda::DeviceProperties;
using kfuse::cuda::Factor;
using kfuse::cuda::KernelResources;

constexpr std::int64_t unlimited = INT64_MAX;
constexpr std::int64_t register_partitions = 4;
constexpr std::int64_t register_unit = 256;
constexpr std::int64_t most_shared_bytes_before_sm_70 = 48 << 10;
constexpr int max_registers_per_thread = 255;

Allowance register_allowance(const DeviceProperties& device, int registers, std::int64_t warps) {
  const std::int64_t per_warp = round_up(std::int64_t{registers} * warp_size, register_unit);
  Allowance allowance{Factor::registers, per_warp * warps, device.registers_per_sm, unlimited};
  if (per_warp == 0) return allowance;
  allowance.blocks =
      device.registers_per_sm / register_partitions / per_warp * register_partitions / warps;
  // An sm_60 has two partitions, but launches only what would fit in four.
  if (device.architecture == 60 && allowance.blocks > 0)
    allowance.blocks = device.registers_per_sm / 2 / per_warp * 2 / warps;
  // The fullest partition decides, so a block that fits nowhere needs that much of each.
  if (allowance.blocks == 0) allowance.per_block = per_warp * round_up(warps, register_partitions);
  return allowance;
}

Allowance shared_allowance(const DeviceProperties& device, const KernelResources& kernel,
                           int threads) {
  const std::int64_t asked =
      kernel.shared_bytes + std::int64_t{kernel.shared_bytes_per_thread} * threads;
  const std::int64_t granted = round_up(asked + device.reserved_shared_bytes_per_block,
                                        device.architecture >= 80 ? 128 : 256);
  const bool is_too_much = device.architecture < 70 && asked > most_shared_bytes_before_sm_70;
  return {Factor::shared_memory, granted, device.shared_bytes_per_sm,
          is_too_much    ? 0
          : granted == 0 ? unlimited
                         : device.shared_bytes_per_sm / granted};
}

void require(std::string_view who, std::string_view field, std::int64_t value, std::int64_t least,
             std::int64_t most = INT32_MAX) {
  if (value >= least && value <= most) return;
  ir::fail(ErrorCode::invalid_argument, "{}: {} is {}, and must be {}", who, field, value,
           most == INT32_MAX ? fmt::format("at least {}", least)
                             : fmt::format("from {} to {}", least, most));
}

}  // namespace

Residency residency(const DeviceProperties& device, const KernelResources& kernel, int threads) {
  const std::int64_t warps = ceil_div(threads, warp_size);
  const std::int64_t max_warps = device.max_threads_per_sm / warp_size;
  Residency result{{
      register_allowance(device, kernel.registers, warps),
      shared_allowance(device, kernel, threads),
      {Factor::threads_per_block, threads, device.max_threads_per_block,
       threads > device.max_threads_per_block ? 0 : unlimited},
      {Factor::blocks_per_sm, 1, device.max_blocks_per_sm, device.max_blocks_per_sm},
      {Factor::warp_allocation, warps, max_warps, max_warps / warps},
  }};
  result.blocks =
      static_cast<int>(std::ranges::min(result.allowances, {}, &Allowance::blocks).blocks);
  result.warps_per_block = static_cast<int>(warps);
  result.occupancy = static_cast<double>(result.blocks * warps) / static_cast<double>(max_warps);
  return result;
}

void check_device(const DeviceProperties& device) {
  constexpr std::string_view who = "DeviceProperties";
  require(who, "architecture", device.architecture, 30);
  require(who, "sm_count", device.sm_count, 1);
  require(who, "max_threads_per_block", device.max_threads_per_block, warp_size, 1 << 16);
  require(who, "max_threads_per_sm", device.max_threads_per_sm, device.max_threads_per_block);
  require(who, "max_blocks_per_sm", device.max_blocks_per_sm, 1);
  require(who, "registers_per_sm", device.registers_per_sm, 1);
  require(who, "shared_bytes_per_sm", device.shared_bytes_per_sm, 1);
  require(who, "reserved_shared_bytes_per_block", device.reserved_shared_bytes_per_block, 0);
}

void check_kernel(std::string_view who, const KernelResources& kernel) {
  require(who, "registers", kernel.registers, 0, max_registers_per_thread);
  require(who, "shared_bytes", kernel.shared_bytes, 0);
  require(who, "shared_bytes_per_thread", kernel.shared_bytes_per_thread, 0);
  require(who, "local_bytes", kernel.local_bytes, 0);
  require(who, "constant_bytes", kernel.constant_bytes, 0);
}

std::string_view name_of(Factor factor) {
  constexpr std::array names = {"registers", "shared memory", "threads per block", "blocks per SM",
                                "warp allocation"};
  return names.at(static_cast<std::size_t>(factor));
}

}  // namespace kfuse::jit::cuda
