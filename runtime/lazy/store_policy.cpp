#include "runtime/lazy/store_policy.hpp"

#include <algorithm>

namespace kfuse::runtime {
namespace {

using ir::NodeId;
using ir::Op;

bool computes(const ir::Node& node) {
  return !ir::is_free(node.op) && ir::kind_of(node.op) != ir::OpKind::memory &&
         node.op != Op::external;
}

/// Returns whether any op is held and not yet stored.
bool find_outside_uses(ir::Structure& graph, std::span<Entry> entries) {
  bool undecided = false;
  for (NodeId id = graph.size(); id-- > 0;) {
    Entry& entry = entries[id];
    ir::Node& node = graph.nodes[id];
    if (entry.assigned) continue;
    entry.held = entry.held || entry.node->handles() > 0;
    entry.wanted = entry.wanted || entry.node->edges() > entry.own_edges;
    if (computes(node) && entry.wanted) node.stored = true;
    if (node.stored) continue;
    undecided = undecided || (computes(node) && entry.held);
    if (!ir::is_view(node.op)) continue;
    Entry& base = entries[graph.operands(id)[0]];
    base.held = base.held || entry.held;
    base.wanted = base.wanted || entry.wanted;
  }
  return undecided;
}

void mark_kept(const ir::Structure& graph, std::span<Entry> entries) {
  // First `keep` means that the node can still be reached after the evaluation.
  for (NodeId id = graph.size(); id-- > 0;) {
    Entry& entry = entries[id];
    const bool outside = entry.held || entry.wanted;
    const bool is_result = graph[id].op == Op::external_result;
    // A value that is being assigned stays lazy if a write fails.
    if ((entry.keep || outside || entry.assigned) && !graph[id].stored && !is_result) {
      for (const NodeId operand : graph.operands(id)) entries[operand].keep = true;
    }
    // A temporary that only lazy nodes rest on can be computed again. Memory cannot.
    entry.keep = outside || (entry.keep && (is_result || graph[id].op == Op::input));
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!ir::is_view(graph[id].op)) continue;
    const NodeId below = graph.operands(id)[0];
    const Node& base = *entries[below].node;
    const bool lent =
        graph[below].op == Op::input && base.storage.buffer && base.storage.buffer->borrowed;
    entries[id].base_held =
        entries[below].base_held || base.handles() > 0 || !base.aliasing.is_owner() || lent;
  }
}

}  // namespace

void StorePolicy::Footprint::add(const void* buffer, std::int64_t size) {
  const auto known = std::span(parts_).first(count_);
  if (std::ranges::find(known, buffer, &Part::buffer) != known.end()) return;
  // Past what can be told apart, assume the worst.
  bytes = count_ == parts_.size() || bytes == INT64_MAX ? INT64_MAX : bytes + size;
  if (count_ < parts_.size()) parts_[count_++] = {buffer, size};
}

void StorePolicy::Footprint::add(const Footprint& other) {
  for (const Part& part : std::span(other.parts_).first(other.count_)) add(part.buffer, part.size);
  bytes = std::max(bytes, other.bytes);
  recomputed = recomputed || other.recomputed;
}

void StorePolicy::store_costly_to_defer(ir::Graph& graph, std::span<const Entry> entries) {
  ir::Structure& structure = graph.structure;
  footprints_.assign(structure.size(), {});
  let_go_.clear();
  const auto is_let_go = [&](NodeId id) { return !entries[id].held && !entries[id].wanted; };
  for (NodeId id = 0; id < structure.size(); ++id) {
    if (structure[id].op == Op::input && is_let_go(id))
      let_go_.push_back(entries[id].node->storage.buffer.get());
  }
  std::ranges::sort(let_go_);
  for (NodeId id = 0; id < structure.size(); ++id) {
    ir::Node& node = structure.nodes[id];
    const Entry& entry = entries[id];
    Footprint& footprint = footprints_[id];
    if (node.stored || entry.assigned) continue;
    if (node.op == Op::input) {
      const std::shared_ptr<jit::Buffer>& buffer = entry.node->storage.buffer;
      if (buffer &&
          std::ssize(std::ranges::equal_range(let_go_, buffer.get())) == buffer.use_count()) {
        footprint.add(buffer.get(), static_cast<std::int64_t>(buffer->bytes));
      }
    } else if (node.op == Op::external_result) {
      if (is_let_go(id)) footprint.add(entry.node, graph.bytes(id));
    } else {
      footprint.recomputed = entry.node->has_run;
      for (const NodeId operand : structure.operands(id)) footprint.add(footprints_[operand]);
      if (computes(node) && entry.held &&
          (footprint.recomputed || node.op == Op::slice_update ||
           footprint.bytes / 5 * 4 > graph.bytes(id))) {
        node.stored = true;
        footprint = {};
      }
    }
  }
}

void StorePolicy::apply(ir::Graph& graph, std::span<Entry> entries) {
  if (find_outside_uses(graph.structure, entries)) store_costly_to_defer(graph, entries);
  mark_kept(graph.structure, entries);
}

}  // namespace kfuse::runtime
