#include "jit/cpu/memory.hpp"

#include "ir/fail.hpp"
#include "jit/host_call.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <fstream>
#include <new>

namespace kfuse::jit::cpu {
namespace {

constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;
// From here up blocks are mapped directly, so that freeing one really returns it to the system.
constexpr std::size_t mapped_bytes = std::size_t{256} << 10;
constexpr std::size_t most_shared_bytes = 16 << 20;
constexpr std::size_t most_lent_bytes = std::size_t{16} << 20;  // To a smaller request for scratch.

// Four size classes per power of two, from 256 bytes, so at most a fifth of a block is unused.
std::size_t class_bytes(std::size_t size_class) {
  return (4 + size_class % 4) << (size_class / 4 + 6);
}

std::size_t class_of(std::size_t bytes) {
  if (bytes <= class_bytes(0)) return 0;
  const auto shift = static_cast<std::size_t>(std::bit_width(bytes - 1)) - 3;
  return 4 * (shift - 6) + ((bytes - 1) >> shift) - 3;
}

std::byte* system_allocate(std::size_t bytes) {
  if (bytes < mapped_bytes)
    return static_cast<std::byte*>(std::aligned_alloc(Memory::alignment, bytes));
  const std::size_t slack = bytes >= huge_page_bytes ? huge_page_bytes : 0;
  void* mapped =
      mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  auto* start = static_cast<std::byte*>(mapped);
  if (slack == 0) return start;
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(start) % huge_page_bytes;
  if (lead > 0) munmap(start, lead);
  munmap(start + lead + bytes, slack - lead);
  madvise(start + lead, bytes, MADV_HUGEPAGE);  // Only a hint: small pages work too.
  return start + lead;
}

void system_free(void* data, std::size_t bytes) {
  if (bytes < mapped_bytes) {
    std::free(data);
  } else {
    munmap(data, bytes);
  }
}

}  // namespace

class Memory::Block final : public Buffer {
 public:
  Block(Memory& owner, std::size_t size) : Buffer(owner.take(size), size), owner_(owner) {}
  ~Block() override { owner_.give_back(data, bytes); }

 private:
  Memory& owner_;
};

std::shared_ptr<Buffer> Memory::allocate(std::size_t bytes) {
  return std::make_shared<Block>(*this, bytes);
}

std::shared_ptr<Buffer> Memory::allocate_scratch(std::size_t bytes) {
  SharedScratch* shared = host_.allocate ? SharedScratch::current : nullptr;
  if (shared != nullptr && &shared->memory_ == this && shared->block_.use_count() <= 1 &&
      bytes <= most_shared_bytes) {
    if (shared->block_ && shared->block_->bytes >= bytes) return shared->block_;
    shared->block_.reset();
    return shared->block_ = allocate(bytes);
  }
  if (bytes >= mapped_bytes) {
    const std::lock_guard lock(mutex_);
    for (std::size_t i = class_of(bytes); i < idle_.size() && class_bytes(i) <= most_lent_bytes;
         ++i) {
      if (idle_[i] == nullptr) continue;
      bytes = class_bytes(i);
      break;
    }
  }
  return allocate(bytes);
}

std::size_t Memory::idle_bytes() const {
  const std::lock_guard lock(mutex_);
  return idle_bytes_;
}

std::byte* Memory::take(std::size_t bytes) {
  std::byte* data = nullptr;
  if (host_.allocate) {
    data = static_cast<std::byte*>(call_host(ErrorCode::out_of_memory, "allocate",
                                             [&] { return host_.allocate(bytes, alignment); }));
    if (reinterpret_cast<std::uintptr_t>(data) % alignment != 0) {
      host_.deallocate(data, bytes);
      ir::fail(ErrorCode::callback_failed,
               "allocate: the host's allocator was asked for an alignment of {}, and gave {}",
               alignment, fmt::ptr(data));
    }
  } else {
    const std::size_t size_class = class_of(bytes);
    {
      const std::lock_guard lock(mutex_);
      if (Idle* block = idle_[size_class]) {
        idle_[size_class] = block->next;
        idle_bytes_ -= class_bytes(size_class);
        return reinterpret_cast<std::byte*>(block);
      }
    }
    data = system_allocate(class_bytes(size_class));
    if (data == nullptr) {
      trim();
      data = system_allocate(class_bytes(size_class));
    }
    has_run_out_ = data == nullptr;
  }
  if (data == nullptr)
    ir::fail(ErrorCode::out_of_memory, "allocate: no memory for {} bytes", bytes);
  return data;
}

void Memory::give_back(std::byte* data, std::size_t bytes) noexcept {
  if (host_.allocate) return host_.deallocate(data, bytes);
  const std::size_t size_class = class_of(bytes);
  const std::size_t size = class_bytes(size_class);
  if (size > max_idle_bytes_ || has_run_out_) return system_free(data, size);
  // The block that was just in use is likelier to be wanted again than those that it pushes out.
  for (;; shrink_to(max_idle_bytes_ - size)) {
    const std::lock_guard lock(mutex_);
    if (idle_bytes_ + size > max_idle_bytes_) continue;
    idle_[size_class] = new (data) Idle{idle_[size_class]};
    idle_bytes_ += size;
    return;
  }
}

void Memory::shrink_to(std::size_t bytes) noexcept {
  const std::lock_guard lock(mutex_);
  for (std::size_t size_class = idle_.size(); size_class-- > 0;) {
    while (idle_bytes_ > bytes && idle_[size_class] != nullptr) {
      system_free(std::exchange(idle_[size_class], idle_[size_class]->next),
                  class_bytes(size_class));
      idle_bytes_ -= class_bytes(size_class);
    }
  }
}

MemoryFigures system_memory() {
  const std::int64_t page = sysconf(_SC_PAGESIZE);
  MemoryFigures figures{sysconf(_SC_AVPHYS_PAGES) * page, sysconf(_SC_PHYS_PAGES) * page};
  constexpr std::string_view key = "MemAvailable:";
  std::ifstream file("/proc/meminfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) figures.free_bytes = 1024 * std::stoll(line.substr(key.size()));
  }
  return figures;
}

}  // namespace kfuse::jit::cpu
