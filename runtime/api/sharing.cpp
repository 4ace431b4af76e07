// What the Python package asks about the memory and the pending work behind tensors.

#include "ir/infer.hpp"
#include "runtime/lazy/record.hpp"

#include <kfuse/detail/python.hpp>

#include <unordered_set>

namespace kfuse {
namespace {

using runtime::Handles;
using runtime::Node;

// Enough for a few comparisons that are joined.
constexpr int most_compared_depth = 6;

bool is_whole_slice(const Node& node) {
  return !node.in_memory() && node.operation.op == ir::Op::slice &&
         node.operation.shape == node.operands[0]->operation.shape &&
         std::ranges::count(node.operation.steps, 1) == std::ssize(node.operation.steps);
}

bool are_alike(const Node& a, const Node& b, int depth) {
  if (is_whole_slice(a)) return are_alike(*a.operands[0], b, depth);
  if (is_whole_slice(b)) return are_alike(a, *b.operands[0], depth);
  if (&a == &b) return true;
  if (a.in_memory() || b.in_memory()) {
    return a.in_memory() && b.in_memory() && a.moved_to == nullptr && b.moved_to == nullptr &&
           a.operation.dtype == b.operation.dtype && ir::coincide(a.region(), b.region());
  }
  return depth > 0 && !a.call && a.operation == b.operation &&
         std::ranges::equal(a.operands, b.operands, [&](const Node* x, const Node* y) {
           return are_alike(*x, *y, depth - 1);
         });
}

}  // namespace

detail::Sharing detail::sharing_of(const Tensor& tensor) {
  const Node& node = Handles::node("sharing", tensor);
  const std::lock_guard lock(node.context->mutex);
  return {node.handles() > 1,
          node.edges() > 0,
          node.aliasing.has_base() || !node.aliasing.is_owner() ||
              (node.storage.buffer && node.storage.buffer->read_only),
          node.storage.buffer.use_count() > 1,
          node.in_memory() && node.storage.buffer && node.storage.buffer->borrowed &&
              !node.storage.buffer->read_only && !node.aliasing.is_guest() &&
              (node.operation.op == ir::Op::input || node.aliasing.is_view()),
          node.storage.buffer && node.storage.buffer->exports > 0,
          !node.in_memory() && node.context->purpose == runtime::Purpose::capture,
          node.follower.load(std::memory_order_relaxed) != std::thread::id()};
}

Tensor detail::on_memory_of(const Tensor& owner, const MemoryView& view) {
  Node& node = Handles::node("view", owner);
  return runtime::record_input(
      runtime::current_context(node.context->engine, node.context->device),
      ir::leaf("view", ir::Op::input, view.shape, view.dtype),
      {node.storage.buffer, {static_cast<std::byte*>(view.data), view.strides}});
}

bool detail::are_surely_equal(const Tensor& a, const Tensor& b) {
  const Node& first = Handles::node("compare", a);
  const Node& second = Handles::node("compare", b);
  if (first.context != second.context) return false;
  const std::lock_guard lock(first.context->mutex);
  return are_alike(first, second, most_compared_depth);
}

bool detail::reads_shifted(const Tensor& value, const Tensor& destination) {
  const ir::Region written = Handles::node("write", destination).region();
  std::vector<const Node*> left = {&Handles::node("write", value)};
  const std::lock_guard lock(left[0]->context->mutex);
  std::unordered_set<const Node*> seen;
  while (!left.empty()) {
    const Node& node = *left.back();
    left.pop_back();
    if (!node.in_memory()) {
      if (seen.insert(&node).second)
        left.insert(left.end(), node.operands.begin(), node.operands.end());
    } else if (ir::may_overlap(node.region(), written) && !ir::coincide(node.region(), written)) {
      return true;
    }
  }
  return false;
}

}  // namespace kfuse
