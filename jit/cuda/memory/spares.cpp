#include "jit/cuda/memory/spares.hpp"

#include <algorithm>

namespace kfuse::jit::cuda {
namespace {

constexpr std::size_t most_blocks = 32;

}  // namespace

Spares::Spares(std::size_t max_bytes) : max_bytes_(max_bytes) { blocks_.reserve(most_blocks); }

std::byte* Spares::take(std::size_t bytes, const SharedStream& stream) {
  const std::lock_guard lock(mutex_);
  for (auto block = blocks_.end(); block != blocks_.begin();) {
    if ((--block)->bytes != bytes || block->stream != stream) continue;
    std::byte* data = block->data;
    blocks_.erase(block);
    bytes_ -= bytes;
    return data;
  }
  return nullptr;
}

Spares::Block Spares::keep(Block block) {
  const std::lock_guard lock(mutex_);
  if (block.bytes > max_bytes_ - bytes_) return block;
  Block oldest{};
  if (blocks_.size() == most_blocks) {
    oldest = std::move(blocks_.front());
    blocks_.erase(blocks_.begin());
  }
  bytes_ += block.bytes - oldest.bytes;
  blocks_.push_back(std::move(block));
  return oldest;
}

std::vector<Spares::Block> Spares::take_larger_than(std::size_t bytes) {
  const auto is_larger = [&](const Block& block) { return block.bytes > bytes; };
  const std::lock_guard lock(mutex_);
  std::vector<Block> taken;
  std::ranges::copy_if(blocks_, std::back_inserter(taken), is_larger);
  std::erase_if(blocks_, is_larger);
  for (const Block& block : taken) bytes_ -= block.bytes;
  return taken;
}

std::size_t Spares::bytes() const {
  const std::lock_guard lock(mutex_);
  return bytes_;
}

}  // namespace kfuse::jit::cuda
