#include "fusion/lower/estimate.hpp"

#include "ir/sweeps.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace kfuse::fusion {

std::vector<ir::NodeId> resting_on_reductions(const ir::Structure& graph, const Roles& roles,
                                              std::span<const ir::NodeId> members) {
  std::vector<ir::NodeId> resting;
  const auto rests = [&](ir::NodeId operand) {
    return std::ranges::binary_search(resting, roles[operand].source);
  };
  for (const ir::NodeId id : members) {
    if (ir::reduces(graph[id].op) || std::ranges::any_of(graph.operands(id), rests))
      resting.push_back(id);
  }
  return resting;
}

void add_to(Estimate& estimate, const ir::Structure& graph, const Emitter& emitter,
            const Domain& domain, std::span<const ir::NodeId> resting, const ir::Kernel& kernel) {
  bool rereads = false;
  bool is_narrow = false;
  const auto products = std::ranges::count(kernel.body, ir::Op::product_term, &ir::Instruction::op);
  estimate.products += static_cast<int>(products);
  const bool has_product = products > 0;
  const bool has_integer_product = std::ranges::any_of(kernel.body, [](const auto& each) {
    return each.op == ir::Op::product_term && each.dtype == DType::int32;
  });
  const bool masks_much = std::ranges::any_of(emitter.emitted, [&](const auto& each) {
    const ir::Node& node = graph[each.first.node];
    return emitter.is_member(each.first.node) && ir::kind_of(node.op) == ir::OpKind::indexing &&
           !node.covers;
  });
  // What is computed from narrow integers is a product's way to read less, and is done about once.
  std::set<ir::NodeId> unpacking;
  const auto is_packed = [&](ir::NodeId operand) {
    const ir::NodeId source = emitter.source_of(operand);
    return unpacking.contains(source) ||
           (source != ir::no_node && !emitter.is_member(source) &&
            ir::is_integer(graph[source].dtype) && size_of(graph[source].dtype) <= 4);
  };
  ir::NodeId previous = ir::no_node;  // The requests are sorted by node.
  for (const auto& [request, value] : emitter.emitted) {
    const DimensionSet dimensions = dimensions_of(request.indices);
    const bool spans = dimensions == domain.all();
    if (!emitter.is_member(request.node)) {
      const bool is_factor = has_product && (dimensions & domain.reduced) != 0;
      if ((spans || is_factor) && emitter.memory_of(request.node) != ir::no_node)
        ++estimate.full_loads;
      continue;
    }
    const ir::Node& node = graph[request.node];
    rereads |= node.rereads;
    is_narrow |= node.narrow;
    const bool is_again = std::exchange(previous, request.node) == request.node;
    const bool is_windowed = std::ranges::any_of(request.indices, &Index::windowed);
    // What follows a reduction is evaluated once for each row.
    const bool is_spread = !spans && (dimensions != domain.parallel() ||
                                      !std::ranges::binary_search(resting, request.node));
    // Dot instructions take bytes as they lie in memory.
    if (has_integer_product && (dimensions & domain.reduced) != 0 && node.op == ir::Op::astype &&
        size_of(node.dtype) == 1 && size_of(graph[graph.operands(request.node)[0]].dtype) > 1)
      estimate.repeated_cost += graph.costs().storing + 1;
    if (has_product && (dimensions & domain.reduced) != 0 && !ir::is_costly(node.op) &&
        ir::kind_of(node.op) != ir::OpKind::reduction && node.op != ir::Op::take &&
        std::ranges::any_of(graph.operands(request.node), is_packed)) {
      unpacking.insert(request.node);
      if (!is_again && !is_windowed) continue;
    }
    if (is_again) estimate.copied_cost += ir::cost_of(node);
    if (is_windowed && ir::kind_of(node.op) == ir::OpKind::indexing) {
      // With the channels last, one test serves a whole vector, unless it is the channels that
      // join.
      const bool is_whole = emitter.has_channels_last(request.node) && node.op != ir::Op::concat;
      estimate.repeated_cost += is_whole ? ir::cost_of(node) : graph.costs().masked_window;
    } else if (is_again || is_windowed || is_spread ||
               (masks_much && std::ranges::any_of(request.indices, &Index::guarded))) {
      estimate.repeated_cost += ir::cost_of(node);
    }
  }
  estimate.stores +=
      static_cast<int>(std::ranges::count(kernel.accesses, ir::Op::store, &ir::Access::op));
  if (rereads && kernel.pass_count > 1) estimate.rereading_cost += ir::cost_of_rereading(kernel);
  // With one vector in flight, arithmetic takes half as long again.
  if (is_narrow) estimate.rereading_cost += static_cast<int>(kernel.cost / 2);
}

}  // namespace kfuse::fusion
