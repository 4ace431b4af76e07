#include "jit/cuda/memory.hpp"

#include "jit/host_call.hpp"

namespace kfuse::jit::cuda {
namespace {

constexpr int pool_release_threshold = 4;
constexpr int pool_reserved_bytes = 5;
constexpr int pool_used_bytes = 7;
constexpr std::size_t alignment = 16;

bool is_aligned(const std::byte* address, std::size_t to) {
  return reinterpret_cast<std::uintptr_t>(address) % to == 0;
}

/// A kernel that touches what it cannot would end all CUDA work in the process.
void check_reachable(const Gpu& gpu, const std::byte* data, std::size_t element_bytes) {
  constexpr unsigned device_memory = 2;
  unsigned type = 0;
  int ordinal = 0;
  std::uint64_t managed = 0;
  std::array attributes = {2, 9, 8};
  std::array<void*, 3> values = {&type, &ordinal, &managed};
  const Gpu::Current current(gpu);
  gpu.driver.check(gpu.driver.pointer_attributes(3, attributes.data(), values.data(), data),
                   "asking about borrowed memory");
  const auto refuse = [&](std::string_view why) {
    ir::fail(ErrorCode::invalid_argument, "borrow: the current device is cuda:{}, and {} {}",
             gpu.index, fmt::ptr(data), why);
  };
  if (type == 0) refuse("is not memory that a GPU can reach. Copy it with Engine::tensor.");
  if (type == device_memory && managed == 0 && ordinal != gpu.index)
    refuse(fmt::format("is on cuda:{}", ordinal));
  if (!is_aligned(data, element_bytes))
    refuse(fmt::format("is not aligned for elements of {} bytes", element_bytes));
}

}  // namespace

class Memory::Owned final : public DeviceBuffer {
 public:
  Owned(Memory& owner, std::size_t size, const SharedStream& stream)
      : DeviceBuffer(nullptr, size, stream), owner_(owner) {
    data = owner.spares_.take(size, stream);
    if (data == nullptr) data = owner.take(size, stream->handle);
  }
  ~Owned() override { owner_.give_back(*this); }

 private:
  Memory& owner_;
};

class Memory::Borrowed final : public DeviceBuffer {
 public:
  Borrowed(Retirement& releases, std::byte* start, Range addresses, const SharedStream& stream)
      : DeviceBuffer(start, addresses.end - addresses.begin, stream), releases_(releases) {
    range = addresses;
  }
  ~Borrowed() override {
    if (release) releases_.add(&users, std::move(release));
  }

 private:
  Retirement& releases_;
};

Memory::Memory(Gpu& gpu, Streams& streams, Retirement& releases, CudaAllocator host,
               std::size_t pool_max_bytes)
    : gpu_(gpu),
      streams_(streams),
      releases_(releases),
      host_(std::move(host)),
      max_idle_bytes_(pool_max_bytes),
      spares_(host_.allocate ? 0 : pool_max_bytes) {
  if (host_.allocate) return;
  const Driver& driver = gpu.driver;
  const Gpu::Current current(gpu);
  const PoolProperties properties{.device = gpu.index};
  driver.check(driver.pool_create(&pool_, &properties), "making a memory pool");
  // The driver's own bound counts memory in use too, so a large model would leave no room in it.
  std::uint64_t keep_all = UINT64_MAX;
  driver.check(driver.pool_set(pool_, pool_release_threshold, &keep_all), "making a memory pool");
}

Memory::~Memory() {
  if (pool_ == nullptr) return;
  gpu_.clean_up([&] {
    free_spares();
    // The driver keeps it until the frees that are still queued have happened.
    gpu_.driver.check(gpu_.driver.pool_destroy(pool_), "ending a pool");
  });
}

std::shared_ptr<Buffer> Memory::allocate(std::size_t bytes, const SharedStream& stream) {
  require_usable_driver();
  return std::make_shared<Owned>(*this, bytes, stream);
}

std::shared_ptr<Buffer> Memory::borrow(std::byte* data, const ir::Region& region,
                                       const SharedStream& stream) {
  if (data != nullptr) check_reachable(gpu_, data, static_cast<std::size_t>(region.element_bytes));
  return std::make_shared<Borrowed>(releases_, data, Range{region.begin, region.end}, stream);
}

std::byte* Memory::take(std::size_t bytes, Handle stream) {
  const Driver& driver = gpu_.driver;
  const Gpu::Current current(gpu_);
  std::byte* data = nullptr;
  if (host_.allocate) {
    data = static_cast<std::byte*>(call_host(ErrorCode::out_of_memory, "allocate", [&] {
      return host_.allocate(bytes, alignment, gpu_.index, stream);
    }));
    if (!is_aligned(data, alignment)) {
      host_.deallocate(data, bytes, gpu_.index, stream);
      ir::fail(ErrorCode::callback_failed,
               "allocate: the host's CUDA allocator gave {}, which is not aligned to {} bytes",
               fmt::ptr(data), alignment);
    }
  } else {
    Result result = driver.allocate(&data, bytes, pool_, stream);
    if (result == Result::out_of_memory) {
      // Frees that are still queued may make room.
      free_spares();
      driver.check(driver.stream_wait(stream), "waiting");
      trim();
      result = driver.allocate(&data, bytes, pool_, stream);
    }
    if (result != Result::out_of_memory) driver.check(result, "allocating");
    if (result != Result::success) data = nullptr;
  }
  if (data == nullptr) {
    ir::fail(ErrorCode::out_of_memory, "allocate: no memory for {} bytes on cuda:{}", bytes,
             gpu_.index);
  }
  return data;
}

void Memory::give_back(DeviceBuffer& buffer) noexcept {
  if (!Driver::is_usable()) return;
  Users& users = buffer.users;
  if (host_.allocate || !users.readers.empty() || !spares_.would_keep(buffer.bytes))
    return free(buffer.data, buffer.bytes, std::move(users));
  Spares::Block oldest = spares_.keep({buffer.data, buffer.bytes, std::move(users.writer)});
  if (oldest.data != nullptr) free(oldest.data, oldest.bytes, {std::move(oldest.stream)});
}

void Memory::free(std::byte* data, std::size_t bytes, Users users) noexcept {
  const auto free_on = [&](Handle stream) {
    if (host_.allocate) return host_.deallocate(data, bytes, gpu_.index, stream);
    gpu_.driver.check(gpu_.driver.free(data, stream), "freeing memory");
  };
  gpu_.clean_up([&] { streams_.after(users, std::cref(free_on)); });
}

void Memory::free_spares() {
  for (Spares::Block& block : spares_.take_all())
    free(block.data, block.bytes, {std::move(block.stream)});
}

std::size_t Memory::pool_figure(int attribute) const {
  std::uint64_t bytes = 0;
  gpu_.driver.check(gpu_.driver.pool_get(pool_, attribute, &bytes), "asking the pool's size");
  return bytes;
}

std::size_t Memory::idle_bytes() const {
  if (pool_ == nullptr || !Driver::is_usable()) return 0;
  const Gpu::Current current(gpu_);
  const std::size_t reserved = pool_figure(pool_reserved_bytes);
  return reserved - std::min(reserved, pool_figure(pool_used_bytes)) + spares_.bytes();
}

void Memory::shrink_to(std::size_t idle) const {
  if (idle_bytes() <= idle) return;
  const Gpu::Current current(gpu_);
  const std::size_t kept = pool_figure(pool_used_bytes) + idle - std::min(idle, spares_.bytes());
  gpu_.driver.check(gpu_.driver.pool_trim(pool_, kept), "trimming the pool");
}

void Memory::trim() {
  if (!Driver::is_usable()) return;
  free_spares();
  const Gpu::Current current(gpu_);
  gpu_.driver.check(gpu_.driver.stream_wait(nullptr), "waiting");
  shrink_to(0);
}

}  // namespace kfuse::jit::cuda
