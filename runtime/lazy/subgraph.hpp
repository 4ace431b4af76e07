#pragma once

// Copies the lazy work behind some nodes into a BoundGraph.

#include "ir/graph.hpp"
#include "ir/layout.hpp"
#include "runtime/lazy/context.hpp"
#include "runtime/lazy/repeats.hpp"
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
  // These three go in this order, under one hold of the context's mutex.

  /// Finds the lazy nodes behind the targets, of which those in memory are passed over. Returns one
  /// that is being evaluated if it meets one, and then the rest must not follow.
  Node* find(ContextState& context, std::span<const Target> targets);
  /// Optional. If it returns true, what was found is out of date: clear, and find again.
  bool merge_repeats() { return repeats_.merge(lazy_); }
  /// `pinned` says that each target has one reference that is only there for this evaluation.
  void extract(const ContextState& context, std::span<const Target> targets, bool pinned,
               std::optional<Device::Kind> planned_for = std::nullopt);

  /// Hold no mutex.
  void clear() noexcept {
    pins_.clear();
    repeats_.clear();
  }

  BoundGraph bound;
  std::vector<Entry> entries;  ///< By node id.

 private:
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
  Repeats repeats_;
  StorePolicy store_policy_;
};

}  // namespace kfuse::runtime
