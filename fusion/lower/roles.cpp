#include "fusion/lower/roles.hpp"

#include <algorithm>

namespace kfuse::fusion {
namespace {

using ir::NodeId;
using ir::Op;

// Views count as no ops, so only this bounds the work of folding a chain of them into each user.
constexpr int max_view_depth = 64;

/// What the views between a node and its source add up to.
struct Chain {
  int depth = 0;
  bool strided = true;
  bool sliced = false;
};

bool keeps_order(const ir::Node& view) {
  if (view.op == Op::slice || view.op == Op::window) return false;
  if (view.op != Op::permute && view.op != Op::broadcast) return true;
  int previous = -1;
  for (std::size_t axis = 0; axis < view.rank; ++axis) {
    if (view.extents[axis] == ir::extent_one) continue;
    if (view.axes[axis] == ir::no_axis || view.axes[axis] < previous) return false;
    previous = view.axes[axis];
  }
  return true;
}

std::vector<bool> wanted_in_memory(const ir::Structure& graph) {
  std::vector<bool> wanted(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    wanted[id] = graph[id].stored;
    if (graph[id].op != Op::external) continue;
    for (const NodeId operand : graph.operands(id)) wanted[operand] = true;
  }
  return wanted;
}

/// Whether a view that is wanted in memory can be strides over its source.
bool can_alias(const ir::Node& view, const Chain& chain, const NodeRole& source) {
  if (view.unshared || !chain.strided) return false;
  // Otherwise a whole tensor would be computed for the sake of a slice of it.
  return !chain.sliced || source.role == Role::memory || source.needed;
}

}  // namespace

Roles assign_roles(const ir::Structure& graph, const std::vector<bool>& copied) {
  const std::vector<bool> wanted = wanted_in_memory(graph);
  Roles roles(graph.size());
  std::vector<Chain> chains(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    NodeRole& role = roles[id];
    role.source = id;
    role.needed = wanted[id] || node.op == Op::write;
    role.barrier = copied[id];
    if (ir::kind_of(node.op) == ir::OpKind::memory) {
      role.role = Role::memory;
      role.dense = node.op != Op::input || node.dense;
    } else if (node.op == Op::external) {
      role.role = Role::call;
    } else if (ir::kind_of(node.op) == ir::OpKind::source && !wanted[id]) {
      role.role = Role::folded;
      role.source = ir::no_node;
    } else if (ir::is_view(node.op)) {
      const NodeId operand = graph.operands(id)[0];
      const NodeRole& base = roles[operand];
      const bool needs_dense = node.op == Op::merge || node.op == Op::contiguous;
      const Chain chain{chains[operand].depth + 1,
                        chains[operand].strided && (base.dense || !needs_dense),
                        chains[operand].sliced || node.op == Op::slice};
      role.barrier |= chain.depth > max_view_depth;
      const bool aliases =
          wanted[id] && base.source != ir::no_node && can_alias(node, chain, roles[base.source]);
      if (!role.barrier && (aliases || !wanted[id])) {
        role.role = Role::folded;
        role.source = base.source;
        role.dense = base.dense && keeps_order(node);
        chains[id] = chain;
        if (aliases) roles[base.source].needed = true;
      }
    }
    if (role.role == Role::folded) continue;
    for (const NodeId operand : read_operands(graph, id)) {
      if (roles[operand].source == ir::no_node) continue;
      std::vector<NodeId>& users = roles[roles[operand].source].users;
      if (users.empty() || users.back() != id) users.push_back(id);
    }
  }
  return roles;
}

}  // namespace kfuse::fusion
