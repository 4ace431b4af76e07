#include "jit/cuda/spares.hpp"

#include <algorithm>
#include <numeric>

namespace kfuse::jit::cuda {
namespace {

constexpr std::size_t most_blocks = 32;
// A kernel that fills a larger one runs for longer than the host takes.
constexpr std::size_t largest_block = std::size_t{8} << 20;

}  // namespace

Spares::Spares(std::size_t pool_max_bytes)
    : largest_(std::min(largest_block, pool_max_bytes / most_blocks)) {
  blocks_.reserve(most_blocks);
}

std::byte* Spares::take(std::size_t bytes, const SharedStream& stream) {
  if (!would_keep(bytes)) return nullptr;
  const std::lock_guard lock(mutex_);
  for (auto block = blocks_.end(); block != blocks_.begin();) {
    if ((--block)->bytes != bytes || block->stream != stream) continue;
    std::byte* data = block->data;
    blocks_.erase(block);
    return data;
  }
  return nullptr;
}

Spares::Block Spares::keep(Block block) {
  const std::lock_guard lock(mutex_);
  Block oldest{};
  if (blocks_.size() == most_blocks) {
    oldest = std::move(blocks_.front());
    blocks_.erase(blocks_.begin());
  }
  blocks_.push_back(std::move(block));
  return oldest;
}

std::vector<Spares::Block> Spares::take_all() {
  const std::lock_guard lock(mutex_);
  std::vector<Block> all = blocks_;
  blocks_.clear();
  return all;
}

std::size_t Spares::bytes() const {
  const std::lock_guard lock(mutex_);
  return std::transform_reduce(blocks_.begin(), blocks_.end(), std::size_t{0}, std::plus(),
                               std::mem_fn(&Block::bytes));
}

}  // namespace kfuse::jit::cuda
