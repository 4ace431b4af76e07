#include "jit/cpu/codegen/chains.hpp"

#include "ir/pressure.hpp"

#include <algorithm>
#include <utility>

namespace kfuse::jit::cpu {
namespace {

// With two registers each, these fill the waits and leave room for the inputs (AMD EPYC, Zen 3).
constexpr std::ptrdiff_t chains_in_flight = 4;
constexpr std::ptrdiff_t ops_looked_ahead = 48;

}  // namespace

using ir::ValueId;

int order_for_registers(const ir::Kernel& kernel, std::vector<ValueId>& values) {
  ir::Dependencies items;
  for (const ValueId id : values) {
    items.add_item();
    for (const ValueId arg : kernel[id].operands()) {
      const auto found = std::ranges::lower_bound(values, arg);
      if (*found == arg) items.add_use(static_cast<ir::Dependencies::Item>(found - values.begin()));
    }
  }
  const ir::Sequence order = ir::order_for_few_live(items);
  const std::vector<ValueId> given = std::exchange(values, {});
  for (const auto item : order) values.push_back(given[item]);
  // A store may land on what a load reads, so it waits for the last of those.
  const auto is_load = [&](ValueId id) { return kernel[id].op == ir::Op::load; };
  const auto writes = [&](ValueId id) { return kernel[id].writes(); };
  const std::span loading(values.begin(),
                          std::ranges::find_if(values.rbegin(), values.rend(), is_load).base());
  std::vector<ValueId> stores;
  std::ranges::copy_if(loading, std::back_inserter(stores), writes);
  std::ranges::copy(stores, std::ranges::remove_if(loading, writes).begin());
  return std::ranges::max(ir::count_live(items, order));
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
  const auto end = values.end();
  for (auto next = values.begin() + chains_in_flight; next < end; ++next) {
    const auto last = next + std::min(ops_looked_ahead, end - next);
    for (auto chosen = next; chosen != last; ++chosen) {
      const auto is_close = [&](ValueId arg) {
        return std::find(next - (chains_in_flight - 1), chosen, arg) != chosen;
      };
      if (std::ranges::any_of(kernel[*chosen].operands(), is_close)) continue;
      if (chosen != next && kernel[*chosen].writes()) continue;  // It may not pass a load.
      std::rotate(next, chosen, chosen + 1);
      break;
    }
  }
}

}  // namespace kfuse::jit::cpu
