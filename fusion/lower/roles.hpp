#pragma once

// Before grouping: which nodes some kernel must compute, and which are only a way of indexing.

#include "ir/graph.hpp"

#include <cstdint>
#include <vector>

namespace kfuse::fusion {

enum class Role : std::uint8_t {
  memory,  ///< An input or an external op's result.
  call,    ///< An external op.
  member,  ///< Belongs to exactly one group; the others read it from memory.
  folded,  ///< A view or source, repeated in each kernel that needs it. If it is stored, it is a
           ///< strided view of its source's memory.
};

struct NodeRole {
  Role role = Role::member;
  bool needed = false;         ///< A member that is written even if only its own group reads it.
  bool barrier = false;        ///< A member that never shares a kernel with its users.
  bool dense = true;           ///< In row-major order in its source's memory.
  ir::AxisSet inner_axes = 0;  ///< Of a member: those that go last in its memory, if any must.
  /// The nearest node that is not folded: itself, the one under its views, or none for a source.
  ir::NodeId source = ir::no_node;
  /// Of a node that is not folded: those that have it as an operand's source, in order.
  std::vector<ir::NodeId> users;
};

using Roles = std::vector<NodeRole>;

/// `copied` marks what must be given memory of its own: a view, or a sum that is not to wait.
Roles assign_roles(const ir::Structure& graph, const std::vector<bool>& copied);

/// The operands whose elements a node reads: all but a write's destination.
inline std::span<const ir::NodeId> read_operands(const ir::Structure& graph, ir::NodeId id) {
  return graph[id].op == ir::Op::write ? graph.operands(id).first(1) : graph.operands(id);
}

/// Folding a concat costs each element one masked load per part, so long ones are copied instead.
inline bool is_wide_concat(const ir::Node& node) {
  return node.op == ir::Op::concat && node.operand_count > 4;
}

}  // namespace kfuse::fusion
