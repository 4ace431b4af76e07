#include "jit/cpu/codegen/ordering.hpp"

#include "ir/pressure.hpp"

#include <algorithm>
#include <span>
#include <utility>

namespace kfuse::jit::cpu {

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

}  // namespace kfuse::jit::cpu
