#include "runtime/lazy/subgraph.hpp"

#include "ir/infer.hpp"

#include <algorithm>

namespace kfuse::runtime {

using ir::NodeId;
using ir::Op;

namespace {

/// Another thread may have run it since it was chosen, and have let go of what it was made from.
bool is_met(const Target& target) {
  return target.node->in_memory() || (target.need == Need::run && target.node->has_run);
}

}  // namespace

Node* Subgraph::find(ContextState& context, std::span<const Target> targets) {
  const std::uint64_t walk = ++context.walks;
  const auto reach = [&](Node& node) {
    if (node.in_memory() || node.visit == walk) return;
    node.visit = walk;
    lazy_.push_back(&node);
  };
  lazy_.clear();
  for (const Target& target : targets) {
    if (!is_met(target)) reach(*target.node);
  }
  for (std::size_t next = 0; next < lazy_.size();) {
    Node& node = *lazy_[next++];
    if (node.runner != std::thread::id{}) return &node;
    for (Node* operand : node.operands) reach(*operand);
    if (!node.call) continue;
    // An external op runs once, so this is the only chance for all its results.
    for (Node* result : node.call->results) {
      if (result != nullptr && pins_.add(*result)) reach(*result);
    }
  }
  std::ranges::sort(lazy_, {}, &Node::serial);
  return nullptr;
}

NodeId Subgraph::id_of(Node& operand) {
  if (!operand.in_memory()) return operand.slot;
  const std::uint32_t number = inputs_.number(&operand);
  if (number == input_ids_.size()) {
    input_ids_.push_back(
        bound.graph.add_input(operand.operation, operand.storage.placement.strides));
    entries.push_back({&operand});
  }
  return input_ids_[number];
}

void Subgraph::note_write(const Node& write, std::uint64_t walk) {
  written_.add(write.operands[1]->region(), write.slot);
  const auto is_in_graph = [&](const Node* node) {
    return !node->in_memory() && node->visit == walk;
  };
  const Node* value = write.assigned;
  if (value == nullptr) return;
  if (is_in_graph(value)) entries[value->slot].assigned = true;
  // Updates that writes stand in for will never run, so their operands need not be stored for them.
  for (; !value->in_memory() && !is_in_graph(value) && value->operation.op == Op::slice_update;
       value = value->operands[0]) {
    if (is_in_graph(value->operands[1])) ++entries[value->operands[1]->slot].own_edges;
  }
}

void Subgraph::find_overlaps() {
  if (written_.empty()) return;
  written_.sort();
  std::vector<ir::Overlap>& overlaps = bound.graph.structure.overlaps;
  for (const NodeId input : input_ids_) {
    const ir::Region region = entries[input].node->region();
    written_.for_each_overlap(region, [&](const ir::Region& destination, NodeId write) {
      overlaps.push_back({write, input, ir::coincide(destination, region) ? 1U : 0U});
    });
  }
  std::ranges::sort(overlaps, {}, [](const ir::Overlap& o) { return std::pair(o.write, o.input); });
}

void Subgraph::bind() {
  bound.addresses.assign(entries.size(), nullptr);
  bound.bindings.resize(entries.size());
  bound.steps_done = 0;
  bound.failures.clear();
  for (NodeId id = 0; id < entries.size(); ++id) {
    const Node& node = *entries[id].node;
    const bool is_input = bound.graph.structure[id].op == Op::input;
    Binding& binding = bound.bindings[id];
    if (is_input) bound.addresses[id] = node.storage.placement.data;
    binding.given = is_input && node.storage.buffer ? &node.storage.buffer : nullptr;
    if (binding.given != nullptr) bound.fail(id, node.storage.buffer->failure);
    binding.external = node.call.get();
    binding.keep = entries[id].keep;
    binding.recomputed = !is_input && node.has_run;
    binding.label = node.label;
  }
}

void Subgraph::extract(const ContextState& context, std::span<const Target> targets, bool pinned,
                       std::optional<Device::Kind> planned_for) {
  ir::Graph& graph = bound.graph;
  graph.clear(planned_for.value_or(context.device.kind));
  entries.clear();
  inputs_.clear();
  input_ids_.clear();
  written_.clear();
  for (Node* node : lazy_) {
    operand_ids_.clear();
    for (Node* operand : node->operands) {
      operand_ids_.push_back(id_of(*operand));
      ++entries[operand_ids_.back()].own_edges;
    }
    const ir::Operation& operation = node->operation;
    node->slot = node->is_copy
                     ? graph.add(ir::infer_astype(operation, operation.dtype), operand_ids_)
                     : graph.add(operation, operand_ids_);
    graph.structure.nodes.back().counted = node->counted;
    const bool is_old_source =
        node->operation.op == Op::full && node->serial < context.first_new_serial;
    entries.push_back({.node = node, .is_old = node->has_run || is_old_source});
    if (node->operation.op == Op::write) note_write(*node, context.walks);
  }
  for (const Target& target : targets) {
    if (is_met(target)) continue;
    Entry& entry = entries[target.node->slot];
    ir::Node& node = graph.structure.nodes[target.node->slot];
    node.stored = node.stored || target.need != Need::run || entry.own_edges == 0;
    node.unshared = target.need == Need::unshared && ir::is_view(node.op);
    if (pinned) ++entry.own_edges;
  }
  for (const Node* result : pins_.nodes()) {
    if (!result->in_memory() && result->visit == context.walks) ++entries[result->slot].own_edges;
  }
  find_overlaps();
  store_policy_.apply(graph, entries);
  bind();
}

}  // namespace kfuse::runtime
