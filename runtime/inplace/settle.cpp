#include "runtime/inplace/settle.hpp"

#include "runtime/lazy/evaluate.hpp"
#include "runtime/lazy/reading.hpp"
#include "runtime/lazy/record.hpp"

#include <algorithm>

namespace kfuse::runtime {
namespace {

class Settler {
 public:
  Settler(const ir::RegionSet& regions, const Writes& writes)
      : regions_(regions), writes_(writes) {}

  /// Returns whether there was anything to move.
  bool move_tenants(ContextState& context) const {
    Pins tenants;
    {
      const std::lock_guard lock(context.mutex);
      const std::uint64_t walk = ++context.walks;
      context.aliases.for_each_near(regions_, [&](Node& node) {
        if (std::exchange(node.visit, walk) != walk && node.handles() > 0 &&
            lies_on_regions(node) && !shows_the_write(node))
          tenants.add(node);
      });
    }
    for (Node* node : tenants.nodes()) move_out(*node);
    return !tenants.nodes().empty();
  }

  void evaluate_readers(ContextState& context) const {
    Pins held;
    {
      const std::lock_guard lock(context.mutex);
      std::vector<Node*> lazy;
      const auto collect = [&](Node& node) { lazy.push_back(&node); };
      context.pending.for_each(collect);
      context.resting.for_each(collect);
      std::ranges::sort(lazy, {}, &Node::serial);
      const std::uint64_t tainted = ++context.walks;
      for (Node* node : lazy) {
        const bool reads = std::ranges::any_of(node->operands, [&](const Node* operand) {
          return operand->in_memory() ? lies_on_regions(*operand) : operand->visit == tainted;
        });
        if (!reads || is_spared(*node)) continue;
        // What rests on a value that is stored now is safe, and can stay lazy.
        if (node->handles() == 0 || shows_the_write(*node) || !held.add(*node))
          node->visit = tainted;
      }
    }
    if (held.nodes().empty()) return;
    std::vector<Target> targets;
    targets.reserve(held.nodes().size());
    for (Node* node : held.nodes()) targets.push_back({node, Need::unshared});
    evaluate(context, targets, true);
  }

 private:
  [[nodiscard]] bool lies_on_regions(const Node& node) const {
    return regions_.overlaps(node.region());
  }
  [[nodiscard]] bool is_spared(const Node& node) const {
    return std::ranges::binary_search(writes_.spared, &node);
  }

  [[nodiscard]] bool shows_the_write(const Node& node) const {
    return is_spared(node) ||
           (node.aliasing.has_base() &&
            std::ranges::binary_search(writes_.lineages, node.aliasing.lineage().back()));
  }

  const ir::RegionSet& regions_;
  const Writes& writes_;
};

}  // namespace

Tensor copy_of(Tensor tensor) {
  Tensor copy = record_contiguous(std::move(tensor));
  evaluate(Handles::node("copy", copy), Need::unshared);
  return copy;
}

void move_out(Node& node) {
  if (Reading::is_by_this_thread(node)) {
    ir::fail(ErrorCode::invalid_argument,
             "an external op's function asked to overwrite an input, of shape {}, of the Program "
             "that called it",
             node.operation.shape);
  }
  // A broadcast is copied without its repeats.
  ContextState& context = context_beside(node);
  const Strides& strides = node.storage.placement.strides;
  ir::Operation distinct = node.operation;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] == 0) distinct.shape[axis] = 1;
  }
  Storage storage =
      Handles::node("settle", copy_of(record_input(context, distinct, node.storage))).storage;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] == 0) storage.placement.strides[axis] = 0;
  }
  const Tensor copy = record_input(context, node.operation, std::move(storage));
  {
    const std::lock_guard lock(node.context->mutex);
    if (node.moved_to == nullptr) {
      retain(Handles::node("settle", copy), Node::edge);
      node.moved_to = &Handles::node("settle", copy);
    }
    node.context->aliases.remove(node);
  }
  while (node.readers.any()) std::this_thread::yield();
}

void settle(EngineState& engine, const ir::RegionSet& regions, const Writes& writes) {
  const Settler settler(regions, writes);
  if (writes.context != nullptr && writes.context->purpose == Purpose::trace) {
    settler.move_tenants(*writes.context);
    return settler.evaluate_readers(*writes.context);
  }
  engine.retire_idle_contexts();
  // Another thread may take a new view of a tenant until that has moved.
  for (bool again = true; again;) {
    again = false;
    for (ContextState* each = engine.first_active(); each != nullptr; each = each->next_active)
      again |= settler.move_tenants(*each);
  }
  for (ContextState* each = engine.first_active(); each != nullptr; each = each->next_active) {
    if (each != writes.context) settler.evaluate_readers(*each);
  }
  if (writes.context != nullptr) settler.evaluate_readers(*writes.context);
}

}  // namespace kfuse::runtime
