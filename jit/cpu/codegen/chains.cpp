#include "jit/cpu/codegen/chains.hpp"

#include <algorithm>
#include <set>

namespace kfuse::jit::cpu {
namespace {

// With two registers each, these fill the waits and leave room for the inputs (AMD EPYC, Zen 3).
constexpr std::ptrdiff_t chains_in_flight = 4;
constexpr std::ptrdiff_t ops_looked_ahead = 48;

}  // namespace

using ir::ValueId;

std::size_t most_live(const ir::Kernel& kernel, std::span<const ValueId> values) {
  std::set<ValueId> live;
  std::size_t most = 0;
  for (const ValueId id : values | std::views::reverse) {
    live.erase(id);
    for (const ValueId arg : kernel[id].operands()) {
      if (std::ranges::binary_search(values, arg)) live.insert(arg);
    }
    most = std::max(most, live.size());
  }
  return most;
}

bool has_many_chains(const ir::Kernel& kernel, std::span<const ValueId> values) {
  if (std::ssize(values) < 2 * ops_looked_ahead) return false;
  std::vector<std::ptrdiff_t> depths(kernel.body.size());
  std::ptrdiff_t arithmetic = 0;
  for (const ValueId id : values) {
    if (ir::info(kernel[id].op).cost > 8 || kernel[id].dtype == DType::bool_) return false;
    arithmetic += kernel[id].has_access() ? 0 : 1;
    std::ptrdiff_t& depth = depths[static_cast<std::size_t>(id)];
    for (const ValueId arg : kernel[id].operands())
      depth = std::max(depth, depths[static_cast<std::size_t>(arg)] + 1);
  }
  return arithmetic >= chains_in_flight * std::ranges::max(depths);
}

void interleave_chains(const ir::Kernel& kernel, std::span<ValueId> values) {
  // A store may land on what a load reads, so those stay behind.
  const auto end = std::ranges::find_if(values, [&](ValueId id) { return kernel[id].writes(); });
  for (auto next = values.begin() + chains_in_flight; next < end; ++next) {
    const auto last = next + std::min(ops_looked_ahead, end - next);
    for (auto chosen = next; chosen != last; ++chosen) {
      const auto is_close = [&](ValueId arg) {
        return std::find(next - (chains_in_flight - 1), chosen, arg) != chosen;
      };
      if (std::ranges::any_of(kernel[*chosen].operands(), is_close)) continue;
      std::rotate(next, chosen, chosen + 1);
      break;
    }
  }
}

}  // namespace kfuse::jit::cpu
