#include "fusion/lower/pruning.hpp"

#include "ir/sweeps.hpp"

#include <algorithm>
#include <utility>

namespace kfuse::fusion {
namespace {

/// Each comes after its operands, which come in their own order.
std::vector<ir::ValueId> depth_first(const ir::Kernel& kernel, std::span<const ir::ValueId> roots) {
  std::vector<ir::ValueId> order;
  std::vector<bool> is_placed(kernel.body.size());
  const auto is_left = [&](ir::ValueId id) {
    return id != ir::no_value && !is_placed[static_cast<std::size_t>(id)];
  };
  for (std::vector<ir::ValueId> path(roots.rbegin(), roots.rend()); !path.empty();) {
    const ir::ValueId id = path.back();
    if (const auto* next = std::ranges::find_if(kernel[id].args, is_left);
        next != kernel[id].args.end()) {
      path.push_back(*next);
      continue;
    }
    path.pop_back();
    if (is_left(id)) order.push_back(id);
    is_placed[static_cast<std::size_t>(id)] = true;
  }
  return order;
}

}  // namespace

void prune(KernelPlan& plan, std::span<const ir::ValueId> effects) {
  const ir::Kernel& kernel = plan.kernel;
  ir::Kernel used;
  std::vector<MapPlan> maps;
  std::vector<SizeId> params;  // Their number is in no key, and has to follow from the body.
  std::vector<ir::ValueId> places(kernel.body.size());
  for (const ir::ValueId id : depth_first(kernel, effects)) {
    places[static_cast<std::size_t>(id)] = used.size();
    ir::Instruction& copy = used.body.emplace_back(kernel[id]);
    for (ir::ValueId& arg : copy.args)
      arg = arg == ir::no_value ? arg : places[static_cast<std::size_t>(arg)];
    used.cost += ir::info(copy.op).cost;
    if (copy.op == ir::Op::param)
      params.push_back(
          plan.params[std::exchange(copy.slot, static_cast<std::uint16_t>(params.size()))]);
    if (!copy.has_access()) continue;
    used.accesses.push_back(kernel.accesses[copy.slot]);
    maps.push_back(plan.maps[std::exchange(copy.slot, static_cast<std::uint16_t>(maps.size()))]);
  }
  used.param_count = params.size();
  plan.kernel = std::move(used);
  plan.maps = std::move(maps);
  plan.params = std::move(params);
}

KernelPlan checks_of(KernelPlan plan) {
  ir::Kernel& kernel = plan.kernel;
  std::vector<ir::ValueId> checks;
  for (ir::ValueId id = 0; id < kernel.size(); ++id) {
    if (kernel[id].op == ir::Op::check) checks.push_back(id);
  }
  prune(plan, checks);
  kernel.has_reduction = std::ranges::any_of(kernel.body, [](const ir::Instruction& each) {
    return ir::reduces(each.op) || ir::is_running(each.op);
  });
  if (!kernel.has_reduction) {
    for (ir::Access& access : kernel.accesses) access.per_row = false;
    for (std::size_t d = 0; d < plan.domain.size(); ++d) {
      const auto stays = [&](const MapPlan& map) { return map.strides[d] == Sizes::zero; };
      plan.domain[d] = {
          std::ranges::all_of(plan.maps, stays) ? ir::extent_one : plan.domain[d].extent, false};
    }
  }
  ir::summarise_passes(kernel);
  plan.only_checks = true;
  return plan;
}

}  // namespace kfuse::fusion
