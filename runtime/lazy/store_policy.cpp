#include "runtime/lazy/store_policy.hpp"

#include <algorithm>

namespace kfuse::runtime {
namespace {

using ir::NodeId;
using ir::Op;

// A value that the user holds is read again about one time in four.
constexpr int most_deferred_cost = 4 * ir::cpu_costs.storing;
// Filling this much takes about as long as compiling a kernel.
constexpr std::int64_t most_filled_bytes = 32 << 20;

bool computes(const ir::Node& node) {
  return !ir::is_free(node.op) && ir::kind_of(node.op) != ir::OpKind::memory &&
         node.op != Op::external;
}

/// Its result is smaller than what it reads, so it is the cheapest place to store.
bool shrinks(const ir::Node& node) {
  return ir::kind_of(node.op) == ir::OpKind::reduction && !ir::is_product(node.op);
}

/// Whether each element of a node comes from the one in the same place of its operand.
bool goes_point_by_point(const ir::Node& node, const ir::Node& operand) {
  return ir::kind_of(node.op) == ir::OpKind::elementwise && node.dtype == operand.dtype &&
         std::ranges::equal(node.shape(), operand.shape());
}

int cost_of_repeating(const ir::Node& node) {
  // An update is a loop's state more often than not.
  const bool is_dear = ir::reduces(node.op) || ir::places(node.op) || node.op == Op::slice_update;
  return is_dear ? most_deferred_cost + 1 : ir::cost_of(node);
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

/// A loop's first state may still be lazy, as an optimizer's zeros are. If it is stored before it
/// is used, the first step has the same kernels as every later one.
void store_first_states(ir::Graph& graph, std::span<Entry> entries) {
  ir::Structure& structure = graph.structure;
  for (NodeId id = structure.size(); id-- > 0;) {
    const Entry& entry = entries[id];
    ir::Node& node = structure.nodes[id];
    if (entry.is_old && entry.feeds_state) {
      node.apart = node.stored =
          entry.is_let_go() && node.rank > 0 && graph.bytes(id) <= most_filled_bytes;
    }
    if (entry.is_old || (!entry.feeds_state && (entry.is_let_go() || !node.stored))) continue;
    for (const NodeId operand : structure.operands(id)) {
      const ir::Node& from = structure[operand];
      entries[operand].feeds_state |= !from.stored && goes_point_by_point(node, from);
    }
  }
}

/// Also stores the reductions that a lazy value will rest on.
void mark_kept(ir::Structure& graph, std::span<Entry> entries) {
  // First `keep` means that the node can still be reached after the evaluation.
  for (NodeId id = graph.size(); id-- > 0;) {
    Entry& entry = entries[id];
    const bool outside = entry.held || entry.wanted;
    const bool is_result = graph[id].op == Op::external_result;
    if (!entry.assigned && !graph[id].stored && (outside || entry.is_reached)) {
      graph.nodes[id].stored = shrinks(graph[id]);
      for (const NodeId operand : graph.operands(id))
        entries[operand].is_reached |= !graph[id].stored && !is_result;
    }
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

void StorePolicy::Debt::add(const void* buffer, std::int64_t size) {
  const auto known = std::span(parts_).first(count_);
  if (std::ranges::find(known, buffer, &Part::buffer) != known.end()) return;
  // Past what can be told apart, assume the worst.
  bytes = count_ == parts_.size() || bytes == INT64_MAX ? INT64_MAX : bytes + size;
  if (count_ < parts_.size()) parts_[count_++] = {buffer, size};
}

void StorePolicy::Debt::add(const Debt& other) {
  for (const Part& part : std::span(other.parts_).first(other.count_)) add(part.buffer, part.size);
  bytes = std::max(bytes, other.bytes);
  cost = std::min(cost + other.cost, most_deferred_cost + 1);
}

void StorePolicy::store_costly_to_defer(ir::Graph& graph, std::span<const Entry> entries) {
  ir::Structure& structure = graph.structure;
  debts_.assign(structure.size(), {});
  follows_old_.assign(structure.size(), false);
  let_go_.clear();
  for (NodeId id = 0; id < structure.size(); ++id) {
    if (structure[id].op == Op::input && entries[id].is_let_go())
      let_go_.push_back(entries[id].node->storage.buffer.get());
  }
  std::ranges::sort(let_go_);
  for (NodeId id = 0; id < structure.size(); ++id) {
    ir::Node& node = structure.nodes[id];
    const Entry& entry = entries[id];
    Debt& debt = debts_[id];
    if (node.stored || entry.assigned || shrinks(node)) continue;
    if (node.op == Op::input) {
      const std::shared_ptr<jit::Buffer>& buffer = entry.node->storage.buffer;
      if (buffer &&
          std::ssize(std::ranges::equal_range(let_go_, buffer.get())) == buffer.use_count()) {
        debt.add(buffer.get(), static_cast<std::int64_t>(buffer->bytes));
      }
      continue;
    }
    if (node.op == Op::external_result) {
      if (entry.is_let_go()) debt.add(entry.node, graph.bytes(id));
      continue;
    }
    debt.cost = cost_of_repeating(node);
    bool is_next_state = false;
    for (const NodeId operand : structure.operands(id)) {
      debt.add(debts_[operand]);
      is_next_state |= follows_old_[operand] && goes_point_by_point(node, structure[operand]);
    }
    // One that is being computed a second time will probably be wanted a third. One that follows a
    // product is probably on a tape.
    const bool is_likely = entry.node->has_run || entry.node->follows_costly;
    const bool pays = debt.cost > (is_likely ? ir::cpu_costs.storing : most_deferred_cost) ||
                      (is_next_state && !entry.node->has_run);
    node.stored = computes(node) && entry.held && (pays || debt.bytes >= graph.bytes(id));
    if (node.stored) debt = {};
    follows_old_[id] = !node.stored && (entry.is_old || is_next_state);
  }
}

void StorePolicy::apply(ir::Graph& graph, std::span<Entry> entries) {
  if (find_outside_uses(graph.structure, entries)) store_costly_to_defer(graph, entries);
  if (std::ranges::any_of(entries, &Entry::is_old)) store_first_states(graph, entries);
  mark_kept(graph.structure, entries);
  // Only there may the planner lay a value out in another order than users are promised.
  if (std::ranges::count(graph.structure.nodes, Op::conv, &ir::Node::op) == 0) return;
  for (NodeId id = 0; id < entries.size(); ++id)
    graph.structure.nodes[id].held = entries[id].held && computes(graph.structure[id]);
}

}  // namespace kfuse::runtime
