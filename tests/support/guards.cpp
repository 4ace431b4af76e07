// Memory between unmapped pages.

#include "ir/operation.hpp"
#include "tests/support/support.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

namespace kfuse::test {
namespace {

constexpr std::byte filler{0xa5};

std::size_t page() { return static_cast<std::size_t>(getpagesize()); }
std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

std::byte* map_guarded(std::size_t bytes, std::size_t alignment, bool guard_the_end) {
  const std::size_t usable = round_up(bytes, page());
  void* mapping = mmap(nullptr, usable + 2 * page(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  std::byte* first = static_cast<std::byte*>(mapping) + page();
  mprotect(first, usable, PROT_READ | PROT_WRITE);
  std::fill_n(first, usable, filler);
  return first + (guard_the_end ? usable - round_up(bytes, alignment) : 0);
}

void unmap_guarded(void* memory, std::size_t bytes) {
  auto* data = static_cast<std::byte*>(memory);
  std::byte* first = data - reinterpret_cast<std::uintptr_t>(data) % page();
  const std::size_t usable = round_up(bytes, page());
  const auto is_filler = [](std::byte byte) { return byte == filler; };
  EXPECT_TRUE(std::all_of(first, data, is_filler)) << "a write before " << bytes << " bytes";
  EXPECT_TRUE(std::all_of(data + bytes, first + usable, is_filler))
      << "a write after " << bytes << " bytes";
  munmap(first - page(), usable + 2 * page());
}

}  // namespace

Tensor guarded(const Engine& engine, const Shape& shape, DType dtype, bool guard_the_end) {
  const std::size_t bytes = static_cast<std::size_t>(ir::element_count(shape)) * size_of(dtype);
  if (engine.context().device() != Device::cpu())
    return engine.tensor(std::vector<std::byte>(bytes).data(), dtype, shape);
  std::byte* data = map_guarded(bytes, 1, guard_the_end);
  std::fill_n(data, bytes, std::byte{});
  return engine.borrow(data, dtype, shape, {}, [=] { unmap_guarded(data, bytes); });
}

Allocator guarding_allocator() {
  const auto allocate = [count = std::make_shared<std::atomic<unsigned>>()](std::size_t bytes,
                                                                            std::size_t alignment) {
    return map_guarded(bytes, alignment, ++*count % 2 == 0);
  };
  return {allocate, unmap_guarded};
}

}  // namespace kfuse::test
