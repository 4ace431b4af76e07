#include "fusion/lower/kernel_plan.hpp"

#include <algorithm>

namespace kfuse::fusion {

void bind(const KernelPlan& plan, const ir::Graph& graph, std::span<std::byte* const> addresses,
          std::vector<std::int64_t>& values, ir::Arguments& arguments) {
  evaluate(plan.formulas, graph, values);
  arguments.domain.resize(plan.domain.size());
  for (std::size_t d = 0; d < plan.domain.size(); ++d) {
    arguments.domain[d] = {graph.extent(plan.domain[d].extent), plan.domain[d].reduced};
  }
  arguments.params.resize(plan.params.size());
  for (std::size_t i = 0; i < plan.params.size(); ++i) arguments.params[i] = values[plan.params[i]];
  arguments.maps.resize(plan.maps.size());
  for (std::size_t i = 0; i < plan.maps.size(); ++i) {
    const MapPlan& from = plan.maps[i];
    ir::IndexMap& map = arguments.maps[i];
    std::int64_t unit = 1;
    map.base = 0;
    if (from.memory != ir::no_node) {
      unit = static_cast<std::int64_t>(size_of(plan.kernel.accesses[i].dtype));
      map.base = reinterpret_cast<std::intptr_t>(addresses[from.memory]);
    }
    map.base += values[from.offset] * unit;
    for (std::size_t d = 0; d < plan.domain.size(); ++d)
      map.strides[d] = values[from.strides[d]] * unit;
  }
  arguments.simplify(plan.kernel);
}

std::int64_t bytes_moved(const KernelPlan& plan, const ir::Graph& graph) {
  std::int64_t total = 0;
  for (std::size_t i = 0; i < plan.maps.size(); ++i) {
    const MapPlan& map = plan.maps[i];
    if (map.memory == ir::no_node) continue;
    auto visited = static_cast<std::int64_t>(size_of(plan.kernel.accesses[i].dtype));
    for (std::size_t d = 0; d < plan.domain.size(); ++d) {
      if ((map.moves_along >> d & 1) != 0) visited *= graph.extent(plan.domain[d].extent);
    }
    total += std::min(graph.bytes(map.memory), visited);
  }
  return total;
}

}  // namespace kfuse::fusion
