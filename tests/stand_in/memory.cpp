#include "tests/stand_in/memory.hpp"

#include "tests/stand_in/fault.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

namespace kfuse::stand_in {
namespace {

constexpr std::size_t arena_bytes = std::size_t{1} << 40;
constexpr std::size_t granule = 1 << 16;  // A whole number of pages on any system.
constexpr std::size_t most_filled = 1 << 24;

std::byte* map(std::size_t bytes, int protection) {
  void* start =
      mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::runtime_error("the stand-in driver could not map its memory");
  madvise(start, bytes, MADV_NOHUGEPAGE);
  return static_cast<std::byte*>(start);
}

bool holds(const Allocation& allocation, const void* address, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(address);
  return first >= allocation.start && first + bytes <= allocation.start + allocation.bytes;
}

}  // namespace

Memory::Memory() : arena_(map(arena_bytes, PROT_NONE)) {}

Allocation& Memory::allocate(std::size_t bytes, int device) {
  std::byte* start = arena_ + used_;
  if (device < 0) {
    start = map(bytes, PROT_READ | PROT_WRITE);
  } else {
    used_ += (bytes / granule + 2) * granule;
    require(used_ <= arena_bytes, CUDA_ERROR_OUT_OF_MEMORY, "the stand-in's addresses are used up");
  }
  return allocations_[start] = {start, bytes, device};
}

void Memory::make_live(Allocation& allocation) {
  allocation.state = Allocation::State::live;
  std::memset(allocation.start, 0xcd, std::min(allocation.bytes, most_filled));
}

void Memory::free(Allocation& allocation) {
  require(allocation.state == Allocation::State::live, CUDA_ERROR_ILLEGAL_ADDRESS,
          "memory was freed twice, or before it was allocated");
  allocation.state = Allocation::State::freed;
  madvise(allocation.start, allocation.bytes, MADV_DONTNEED);
}

Allocation* Memory::find(const void* address) {
  const auto after = allocations_.upper_bound(address);
  return after == allocations_.begin() ? nullptr : &std::prev(after)->second;
}

Allocation& Memory::check(const void* address, std::size_t bytes, int device) {
  Allocation*& found =
      recent_[reinterpret_cast<std::uintptr_t>(address) / granule / 2 % recent_.size()];
  if (found == nullptr || !holds(*found, address, bytes)) found = find(address);
  constexpr CUresult illegal = CUDA_ERROR_ILLEGAL_ADDRESS;
  require(found != nullptr, illegal, "an access is out of bounds, before every allocation");
  if (!holds(*found, address, bytes)) {
    throw Fault(illegal,
                fmt::format("an access is out of bounds: {} bytes at offset {} of {}", bytes,
                            static_cast<const std::byte*>(address) - found->start, found->bytes));
  }
  require(found->state != Allocation::State::freed, illegal, "memory was used after it was freed");
  require(found->state == Allocation::State::live, illegal,
          "memory was used on a stream that had not waited for its allocation");
  require(found->device == device || found->device < 0, illegal,
          "another device's memory was used");
  return *found;
}

std::int64_t Memory::count(int device) const {
  return std::ranges::count_if(allocations_, [&](const auto& entry) {
    return entry.second.device == device && entry.second.state != Allocation::State::freed;
  });
}

void Memory::forget(int device) {
  for (auto& [start, allocation] : allocations_) {
    if (allocation.device == device) allocation.state = Allocation::State::freed;
  }
}

Memory::Mapped::Mapped(Memory& memory) : memory_(memory) {
  mprotect(memory_.arena_, memory_.used_, PROT_READ | PROT_WRITE);
}

Memory::Mapped::~Mapped() { mprotect(memory_.arena_, memory_.used_, PROT_NONE); }

}  // namespace kfuse::stand_in
