#include "runtime/lazy/node.hpp"

#include "runtime/lazy/context.hpp"

namespace kfuse::runtime {
namespace {

/// Nodes with no references left, chained through a field that they no longer need.
class Doomed {
 public:
  void drop(Node* node, std::uint64_t kind) {
    if (node == nullptr || node->references.fetch_sub(kind, std::memory_order_acq_rel) != kind)
      return;
    push(*node);
  }

  void push(Node& node) { node.next_free = std::exchange(top_, &node); }
  [[nodiscard]] Node* top() const { return top_; }
  Node& pop() { return *std::exchange(top_, top_->next_free); }

 private:
  Node* top_ = nullptr;
};

/// Frees the nodes on top of `doomed` that belong to one context, and dooms what they held.
void free_some(Doomed& doomed) {
  ContextState& context = *doomed.top()->context;
  Doomed owning;  // Those whose destruction may call the host, and so must wait for the unlock.
  std::shared_ptr<EngineState> engine;
  std::unique_lock lock(context.mutex);
  while (doomed.top() != nullptr && doomed.top()->context == &context) {
    Node& node = doomed.pop();
    context.unlist(node);
    for (Node* operand : node.operands) doomed.drop(operand, Node::edge);
    doomed.drop(node.assigned, Node::edge);
    doomed.drop(node.moved_to.load(std::memory_order_relaxed), Node::edge);
    if (node.storage.buffer || node.call) {
      owning.push(node);
    } else {
      engine = context.recycle(node);
    }
  }
  if (owning.top() == nullptr) return;
  lock.unlock();
  for (Node* node = owning.top(); node != nullptr; node = node->next_free) {
    node->storage.buffer.reset();
    node->call.reset();
  }
  lock.lock();
  while (owning.top() != nullptr) engine = context.recycle(owning.pop());
}

}  // namespace

bool try_retain(Node& node, std::uint64_t kind) {
  std::uint64_t count = node.references.load(std::memory_order_relaxed);
  while (count != 0 &&
         !node.references.compare_exchange_weak(count, count + kind, std::memory_order_relaxed)) {
  }
  return count != 0;
}

void release(std::span<Node* const> nodes, std::uint64_t kind) noexcept {
  Doomed doomed;
  for (Node* node : nodes) doomed.drop(node, kind);
  while (doomed.top() != nullptr) free_some(doomed);
}

}  // namespace kfuse::runtime
