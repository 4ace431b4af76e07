#pragma once

// Copies the lazy work behind some nodes into a BoundGraph.

#include "ir/graph.hpp"
#include "ir/layout.hpp"
#include "runtime/lazy/context.hpp"
#include "runtime/lazy/store_policy.hpp"

#include <span>
#include <vector>

namespace kfuse::runtime {

enum class Need : std::uint8_t {
  run,  ///< Its op must run, and it is stored only if nothing in the graph uses it.
  stored,
  unshared,  ///< Stored, and if it is a view, copied rather than left on its base's memory.
};

struct Target {
  Node* node;
  Need need = Need::stored;
  /// Memory that nothing uses, to take the place of new memory if the node is left contiguous.
  const std::shared_ptr<jit::Buffer>* offered = nullptr;
};

/// Reused from one evaluation to the next.
class Subgraph {
 public:
  /// Hold the context's mutex. Returns a node that is being evaluated if it meets one, and then has
  /// nothing. Targets that are in memory are passed over. `pinned` says that each target has one
  /// reference that is only there for this evaluation.
  Node* extract(ContextState& context, std::span<const Target> targets, bool pinned);
  /// Hold no mutex.
  void clear() noexcept { pins_.clear(); }

  BoundGraph bound;
  std::vector<Entry> entries;  ///< By node id.

 private:
  Node* find_lazy_nodes(ContextState& context, std::span<const Target> targets);
  ir::NodeId id_of(Node& operand);
  void note_write(const Node& write, std::uint64_t walk);
  void find_overlaps();
  void bind();

  std::vector<Node*> lazy_;
  ir::Numbering<Node*> inputs_;
  std::vector<ir::NodeId> input_ids_;
  std::vector<ir::NodeId> operand_ids_;
  ir::RegionSet written_;
  Pins pins_;
  StorePolicy store_policy_;
};

}  // namespace kfuse::runtime
