#include "runtime/lazy/held_memory.hpp"

#include "ir/views.hpp"

#include <algorithm>

namespace kfuse::runtime {
namespace {

constexpr std::size_t allowed_bytes = std::size_t{64} << 20;
constexpr std::size_t bytes_between_looks = allowed_bytes / 4;

/// Nothing for the host's memory, unless the host is waiting to hear that it is free.
std::size_t bytes_to_free(const Node& node) {
  const jit::Buffer* buffer = node.in_memory() ? node.storage.buffer.get() : nullptr;
  return buffer == nullptr || (buffer->borrowed && !buffer->release) ? 0 : buffer->bytes;
}

}  // namespace

void HeldMemory::note(const Node& operand) {
  if (operand.edges() == 0) bytes_taken_in_ += bytes_to_free(operand);
}

bool HeldMemory::is_excessive(const NodeList& pending, std::int64_t pending_count) {
  if (bytes_taken_in_ < bytes_between_looks) return false;
  // So that a long list costs a few steps for each op.
  if (pending_count >= last_count_ && pending_count < last_count_ + last_count_ / 16) return false;
  last_count_ = pending_count;
  bytes_taken_in_ = 0;

  double stored_by_a_cut = 0;
  let_go_.clear();
  pending.for_each([&](const Node& node) {
    if (node.handles() > 0) stored_by_a_cut += static_cast<double>(ir::byte_count(node.operation));
    for (const Node* operand : node.operands) {
      while (!operand->in_memory() && ir::is_view(operand->operation.op) && operand->handles() == 0)
        operand = operand->operands[0];
      if (operand->handles() == 0 && bytes_to_free(*operand) > 0) let_go_.push_back(operand);
    }
  });
  const auto buffer_of = [](const Node* node) { return node->storage.buffer.get(); };
  std::ranges::sort(let_go_, {},
                    [&](const Node* node) { return std::pair(buffer_of(node), node); });
  let_go_.erase(std::ranges::unique(let_go_).begin(), let_go_.end());

  std::size_t freed = 0;
  for (auto first = let_go_.begin(); first != let_go_.end();) {
    const auto last =
        std::ranges::upper_bound(first, let_go_.end(), buffer_of(*first), {}, buffer_of);
    if (last - first == (*first)->storage.buffer.use_count()) freed += bytes_to_free(**first);
    first = last;
  }
  // So one expression of two or three large temporaries is left whole.
  return static_cast<double>(freed) > allowed_bytes + 3 * stored_by_a_cut;
}

}  // namespace kfuse::runtime
