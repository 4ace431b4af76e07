#include "runtime/lazy/updates.hpp"

namespace kfuse::runtime {
namespace {

using ir::Op;

// Enough for `w * decay - step - drift`, under a view or two.
constexpr int most_links = 4;

const Node& under_views(const Node& node) {
  const Node* base = &node;
  for (int links = 0; !base->in_memory() && ir::is_view(base->operation.op) && links < most_links;
       ++links)
    base = base->operands[0];
  return *base;
}

/// A first state may be lazy. Then it has a user besides its update.
bool is_old_state(const Node& node) {
  return node.handles() == 0 && (node.in_memory() || (!node.follows_costly && node.edges() > 1));
}

/// Only through sums and scalings. A backward pass multiplies by tensors that were let go too.
bool adds_to_old_state(const Node& node, int links) {
  if (node.in_memory() || links == 0) return false;
  const Op op = node.operation.op;
  const auto is_number = [](const Node* each) { return each->operation.shape.empty(); };
  const bool scales =
      (op == Op::multiply || op == Op::divide) && std::ranges::any_of(node.operands, is_number);
  if (op != Op::add && op != Op::subtract && !scales) return false;
  return std::ranges::any_of(node.operands, [&](const Node* operand) {
    return operand->operation.shape == node.operation.shape &&
           (is_old_state(*operand) || adds_to_old_state(*operand, links - 1));
  });
}

}  // namespace

bool takes_state(Op op) {
  return ir::is_product(op) || op == Op::take || op == Op::take_along_axis || op == Op::external;
}

bool follows_costly_op(const Node& node) {
  return takes_state(node.operation.op) ||
         std::ranges::any_of(node.operands, [](const Node* operand) {
           return !operand->in_memory() && operand->follows_costly;
         });
}

bool continues_step(const Node& node, std::uint64_t serial) {
  return node.follows_costly || adds_to_old_state(node, most_links) ||
         std::ranges::any_of(node.operands, [&](const Node* operand) {
           const Node& base = under_views(*operand);
           return !base.in_memory() && base.pending && base.serial <= serial;
         });
}

bool is_updated_state(const Node& node) {
  const Node* base = &under_views(node);
  return !base->in_memory() && base->pending && base->follows_costly && base->handles() > 0 &&
         adds_to_old_state(*base, most_links);
}

}  // namespace kfuse::runtime
