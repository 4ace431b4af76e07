#include "jit/cuda/driver/reach.hpp"

namespace kfuse::jit::cuda {
namespace {

constexpr std::size_t most_known_allocations = 4096;

}  // namespace

void Reach::refuse(const std::byte* data, std::string_view why) const {
  ir::fail(ErrorCode::invalid_argument, "borrow: the current device is cuda:{}, and {} {}",
           gpu_.index, fmt::ptr(data), why);
}

bool Reach::knows(std::uintptr_t address) {
  const std::lock_guard lock(mutex_);
  const auto found = allocations_.upper_bound(address);
  return found != allocations_.end() && found->second <= address;
}

void Reach::ask(const std::byte* data) {
  constexpr unsigned device_memory = 2;
  unsigned type = 0;
  int ordinal = 0;
  std::uint64_t managed = 0;
  std::uintptr_t start = 0;
  std::size_t bytes = 0;
  std::array attributes = {2, 9, 8, 11, 12};
  std::array<void*, 5> values = {&type, &ordinal, &managed, &start, &bytes};
  const Gpu::Current current(gpu_);
  gpu_.driver.check(gpu_.driver.pointer_attributes(5, attributes.data(), values.data(), data),
                    "asking about borrowed memory");
  if (type == 0) refuse(data, "is not memory that a GPU can reach. Copy it with Engine::tensor.");
  // Pinned memory is asked about each time: once freed, its address may well be the heap's.
  if (type != device_memory) return;
  if (managed == 0 && ordinal != gpu_.index) refuse(data, fmt::format("is on cuda:{}", ordinal));
  const std::lock_guard lock(mutex_);
  if (allocations_.size() == most_known_allocations) allocations_.clear();
  allocations_[start + bytes] = start;
}

void Reach::check(const std::byte* data, std::size_t element_bytes) {
  require_usable_driver();
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  if (!knows(address)) ask(data);
  if (address % element_bytes != 0)
    refuse(data, fmt::format("is not aligned for elements of {} bytes", element_bytes));
}

void Reach::forget() {
  const std::lock_guard lock(mutex_);
  allocations_.clear();
}

}  // namespace kfuse::jit::cuda
