#include "fusion/lower/layouts.hpp"

#include <algorithm>

namespace kfuse::fusion {
namespace {

using ir::AxisSet;
using ir::NodeId;
using ir::Op;

constexpr AxisSet channels_of_conv = 0b110;

AxisSet long_axes_of(const ir::Node& node) {
  unsigned set = 0;
  for (unsigned axis = 0; axis < node.rank; ++axis)
    set |= node.extents[axis] != ir::extent_one ? 1U << axis : 0;
  return static_cast<AxisSet>(set);
}

/// The node's axes that run along some of an operand's. None, if it mixes those with others.
AxisSet axes_along(const ir::Node& node, const ir::Node& operand, AxisSet given) {
  unsigned set = 0;
  unsigned others = 0;
  const auto has = [&](unsigned axis) { return (given >> axis & 1) != 0; };
  if (node.op == Op::permute || node.op == Op::broadcast || node.op == Op::split) {
    for (unsigned axis = 0; axis < node.rank; ++axis)
      set |= node.axes[axis] != ir::no_axis && has(node.axes[axis]) ? 1U << axis : 0;
  } else if (node.op == Op::merge) {
    for (unsigned axis = 0; axis < operand.rank; ++axis) {
      if (node.axes[axis] != ir::no_axis) (has(axis) ? set : others) |= 1U << node.axes[axis];
    }
  } else if (ir::kind_of(node.op) == ir::OpKind::elementwise) {
    set = unsigned{given} << (node.rank - operand.rank);
  } else if (ir::is_view(node.op) || node.op == Op::concat || node.op == Op::slice_update ||
             ir::kind_of(node.op) == ir::OpKind::normalizer) {
    set = given;
  } else if (ir::reduces(node.op) && !ir::is_product(node.op)) {
    for (unsigned axis = 0, kept = 0; axis < operand.rank; ++axis) {
      if (node.axes[axis] == 0 && has(axis)) set |= 1U << kept;
      if (node.axes[axis] == 0 || node.rank == operand.rank) ++kept;
    }
  }
  return (set & others) != 0 ? 0 : static_cast<AxisSet>(set & long_axes_of(node));
}

}  // namespace

void choose_layouts(const ir::Structure& graph, Roles& roles) {
  if (std::ranges::count(graph.nodes, Op::conv, &ir::Node::op) < 2) return;
  std::vector<AxisSet> channels(graph.size());
  const auto through = [&](NodeId id, NodeId operand) {
    return channels[operand] == 0 ? AxisSet{0}
                                  : axes_along(graph[id], graph[operand], channels[operand]);
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::conv) channels[id] = channels_of_conv & long_axes_of(graph[id]);
    for (const NodeId operand : graph.operands(id)) {
      if (channels[id] == 0) channels[id] = through(id, operand);
    }
  }
  std::vector<bool> leads_to_conv(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    for (const NodeId operand : graph.operands(id)) {
      if (graph[id].op == Op::conv || (leads_to_conv[id] && through(id, operand) != 0))
        leads_to_conv[operand] = true;
    }
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    NodeRole& role = roles[id];
    // A view with memory of its own is a copy, whose purpose is its order.
    const bool is_free_to_turn =
        role.role == Role::member && !role.needed && !graph[id].held && !ir::is_view(graph[id].op);
    const unsigned outer = long_axes_of(graph[id]) & ~unsigned{channels[id]};
    const bool is_last_already = outer < (channels[id] & -channels[id]);
    if (is_free_to_turn && leads_to_conv[id] && !is_last_already) role.inner_axes = channels[id];
    if (role.source != ir::no_node && roles[role.source].inner_axes != 0) role.dense = false;
  }
}

}  // namespace kfuse::fusion
