#include "runtime/lazy/repeats.hpp"

#include <bit>

namespace kfuse::runtime {
namespace {

using ir::Op;

// Views count as no ops, so only this bounds the work of comparing two chains of them.
constexpr int most_compared_views = 8;

bool is_constant(const Node& node) { return node.operation.op == Op::full; }

/// It does more than give a value, or `eval_into` goes by what it is made from.
bool is_unique(Op op) {
  return op == Op::external || op == Op::external_result || op == Op::write ||
         op == Op::slice_update || ir::scatters(op);
}

bool are_one_memory(const Node& a, const Node& b) {
  const ir::Placement& here = a.storage.placement;
  const ir::Placement& there = b.storage.placement;
  return here.data == there.data && a.storage.buffer == b.storage.buffer &&
         a.operation.dtype == b.operation.dtype && a.operation.shape == b.operation.shape &&
         here.strides == there.strides;
}

/// Of two nodes with one value: whether neither has an op to compute that the other does not share.
bool differ_in_no_op(const Node& a, const Node& b, int depth = 0) {
  if (&a == &b || a.in_memory()) return true;
  return ir::is_free(a.operation.op) && depth < most_compared_views &&
         std::ranges::equal(
             a.operands, b.operands,
             [&](const Node* x, const Node* y) { return differ_in_no_op(*x, *y, depth + 1); });
}

}  // namespace

std::uint64_t Repeats::hash_of(const Node& node) const {
  std::uint64_t hash = 0;
  const auto mix = [&](auto word) {
    hash = (std::rotl(hash, 23) ^ std::bit_cast<std::uint64_t>(word)) * 0x9e3779b97f4a7c15;
  };
  mix(node.operation.axes);
  mix(static_cast<std::uint64_t>(node.operation.op) << 8 |
      static_cast<std::uint64_t>(node.operation.dtype));
  for (const std::int64_t start : node.operation.starts) mix(start);
  for (const std::int64_t extent : node.operation.shape) mix(extent);
  for (const Node* operand : node.operands) {
    if (operand->in_memory()) {
      mix(operand->storage.placement.data);
    } else if (is_constant(*operand)) {
      mix(operand->operation.bits);
    } else {
      mix(findings_[operand->slot].first);
    }
  }
  return hash ^ hash >> 32;
}

bool Repeats::have_one_value(const Node& a, const Node& b) const {
  if (&a == &b) return true;
  if (a.in_memory() || b.in_memory()) return a.in_memory() && b.in_memory() && are_one_memory(a, b);
  if (is_constant(a)) return a.operation == b.operation;
  return findings_[a.slot].first == findings_[b.slot].first;
}

Node& Repeats::first_like(Node& node) {
  if (node.is_copy)
    return node.operands[0]->in_memory() ? node : *findings_[node.operands[0]->slot].first;
  if (is_constant(node) || is_unique(node.operation.op)) return node;
  const auto match = [&](const Node* a, const Node* b) { return have_one_value(*a, *b); };
  for (std::uint64_t place = hash_of(node);; ++place) {
    Node*& other = table_[place & (table_.size() - 1)];
    if (other == nullptr) return *(other = &node);
    if (other->operation.op == node.operation.op &&
        std::ranges::equal(other->operands, node.operands, match) &&
        other->operation == node.operation)
      return *other;
  }
}

void Repeats::replace(Node*& operand, Node& with) {
  if (operand == &with) return;
  replaced_.push_back(operand);
  retain(with, Node::edge);
  operand = &with;
}

void Repeats::rewire(Node& repeat, Node& first) {
  const ir::Operation& operation = repeat.operation;
  int& cost = findings_[repeat.slot].cost;
  cost = ir::reduces(operation.op) ? ir::least_costly : ir::info(operation.op).cost;
  for (const Node* operand : repeat.operands)
    cost += operand->in_memory() ? 0 : findings_[operand->slot].cost;
  if (ir::is_free(operation.op)) return;
  if (cost < ir::least_costly) {
    for (std::size_t i = 0; i < repeat.operands.size(); ++i) {
      if (differ_in_no_op(*repeat.operands[i], *first.operands[i]))
        replace(repeat.operands[i], *first.operands[i]);
    }
    return;
  }
  // Nothing may fail between here and the node's being whole again.
  replaced_.reserve(std::bit_ceil(replaced_.size() + repeat.operands.size()));
  replaced_.insert(replaced_.end(), repeat.operands.begin() + 1, repeat.operands.end());
  repeat.operands.resize(1);
  replace(repeat.operands[0], first);
  repeat.is_copy = true;
  cost = 0;
}

bool Repeats::merge(std::span<Node* const> lazy) {
  if (lazy.size() < 2) return false;
  findings_.clear();
  table_.assign(std::bit_ceil(2 * lazy.size()), nullptr);
  for (Node* node : lazy) {
    // A write to a view changes its base, which must therefore stay the one that it was taken from.
    if (!ir::is_view(node->operation.op) && !is_unique(node->operation.op)) {
      for (Node*& operand : node->operands) {
        if (!operand->in_memory() && operand->is_copy) replace(operand, *operand->operands[0]);
      }
    }
    node->slot = static_cast<std::uint32_t>(findings_.size());
    Node& first = first_like(*node);
    findings_.push_back({&first});
    if (&first != node && !node->is_copy) rewire(*node, first);
  }
  return !replaced_.empty();
}

void Repeats::clear() noexcept {
  release(replaced_, Node::edge);
  replaced_.clear();
}

}  // namespace kfuse::runtime
