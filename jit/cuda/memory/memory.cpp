#include "jit/cuda/memory/memory.hpp"

#include "jit/host_call.hpp"

namespace kfuse::jit::cuda {
namespace {

constexpr int pool_release_threshold = 4;
constexpr int pool_reserved_bytes = 5;
constexpr int pool_used_bytes = 7;
constexpr std::size_t alignment = 16;
constexpr std::uint64_t waits_in_a_loop = 16;
constexpr std::uint64_t most_patience = 255;
// Larger spares go back to the pool before it is asked for as much, so that they add little to the
// peak.
constexpr std::size_t small_block_bytes = std::size_t{8} << 20;

}  // namespace

class Memory::Owned final : public DeviceBuffer {
 public:
  /// Its memory comes afterwards, so that failing to make this leaks none.
  Owned(Memory& owner, std::size_t size, const SharedStream& stream)
      : DeviceBuffer(nullptr, size, stream), owner_(owner) {}
  ~Owned() override {
    if (data != nullptr) owner_.give_back(*this);
  }

 private:
  Memory& owner_;
};

class Memory::Borrowed final : public DeviceBuffer {
 public:
  Borrowed(Memory& owner, std::byte* start, Range addresses, const SharedStream& stream)
      : DeviceBuffer(start, addresses.end - addresses.begin, stream), owner_(owner) {
    range = addresses;
  }
  ~Borrowed() override {
    if (!release) return;
    owner_.releases_.add(&users, [&owner = owner_, call = std::move(release)] {
      if (!owner.abandoned_) call();
    });
  }

 private:
  Memory& owner_;
};

Memory::Memory(Gpu& gpu, Streams& streams, Retirement& releases, CudaAllocator host,
               std::size_t pool_max_bytes)
    : gpu_(gpu),
      streams_(streams),
      releases_(releases),
      host_(std::move(host)),
      max_idle_bytes_(pool_max_bytes),
      spares_(host_.allocate ? 0 : pool_max_bytes) {
  if (host_.allocate || !gpu.has_pools) return;
  const Driver& driver = gpu.driver;
  const Gpu::Relaxed relaxed(gpu);
  const PoolProperties properties{.device = gpu.index};
  driver.check(driver.pool_create(&pool_, &properties), "making a memory pool");
  // The driver's own bound counts memory in use too, so a large model would leave no room in it.
  std::uint64_t keep_all = UINT64_MAX;
  driver.check(driver.pool_set(pool_, pool_release_threshold, &keep_all), "making a memory pool");
}

Memory::~Memory() {
  if (host_.allocate) return;
  gpu_.clean_up([&] {
    free_spares();
    if (pool_ == nullptr) return;
    // The driver keeps it until the frees that are still queued have happened.
    gpu_.driver.check(gpu_.driver.pool_destroy(pool_), "ending a pool");
  });
}

std::shared_ptr<Buffer> Memory::allocate(std::size_t bytes, const SharedStream& stream) {
  require_usable_driver();
  auto buffer = std::make_shared<Owned>(*this, bytes, stream);
  buffer->data = spares_.take(bytes, stream);
  if (buffer->data == nullptr) buffer->data = take(bytes, stream->handle);
  return buffer;
}

std::shared_ptr<Buffer> Memory::allocate(std::size_t bytes, const SharedStream& stream,
                                         Graph& graph) {
  const auto fits = [&](const void* unused) {
    const auto& buffer = *static_cast<const Owned*>(unused);
    return buffer.bytes == bytes && buffer.users.allow(Use::write, stream);
  };
  if (auto unused = graph.find_unused(fits))
    return std::static_pointer_cast<Owned>(std::move(unused));
  const Gpu::Relaxed relaxed(gpu_);
  Handle outside = streams_.own();
  auto buffer = std::make_shared<Owned>(*this, bytes, stream);
  buffer->data = take(bytes, outside);
  buffer->users.write = Users::Write::in_graph;
  gpu_.driver.check(gpu_.driver.stream_wait(outside), "allocating");
  graph.hold_allocation(buffer);
  return buffer;
}

std::shared_ptr<Buffer> Memory::borrow(std::byte* data, const ir::Region& region,
                                       const SharedStream& stream) {
  if (data != nullptr) reach_.check(data, static_cast<std::size_t>(region.element_bytes));
  return std::make_shared<Borrowed>(*this, data, Range{region.begin, region.end}, stream);
}

std::byte* Memory::take_from_host(std::size_t bytes, Handle stream) const {
  const Gpu::Current current(gpu_);
  void* data = call_host(ErrorCode::out_of_memory, "allocate",
                         [&] { return host_.allocate(bytes, alignment, gpu_.index, stream); });
  if (reinterpret_cast<std::uintptr_t>(data) % alignment == 0) return static_cast<std::byte*>(data);
  host_.deallocate(data, bytes, gpu_.index, stream);
  ir::fail(ErrorCode::callback_failed,
           "allocate: the host's CUDA allocator gave {}, which is not aligned to {} bytes", data,
           alignment);
}

std::byte* Memory::take_from_pool(std::size_t bytes, Handle stream) {
  const Driver& driver = gpu_.driver;
  const Gpu::Relaxed relaxed(gpu_);
  if (bytes > small_block_bytes) free_spares(small_block_bytes);
  std::byte* data = nullptr;
  const auto ask = [&] {
    return pool_ != nullptr ? driver.allocate(&data, bytes, pool_, stream)
                            : driver.plain_allocate(&data, bytes);
  };
  Result result = ask();
  if (result == Result::out_of_memory) {
    // Frees that are still queued may make room.
    free_spares();
    driver.check(driver.stream_wait(stream), "waiting");
    if (!capture_state(gpu_, nullptr)) trim();
    result = ask();
  }
  if (result == Result::out_of_memory) return nullptr;
  driver.check(result, "allocating");
  return data;
}

std::byte* Memory::take(std::size_t bytes, Handle stream) {
  if (std::byte* data =
          host_.allocate ? take_from_host(bytes, stream) : take_from_pool(bytes, stream))
    return data;
  ir::fail(ErrorCode::out_of_memory, "allocate: no memory for {} bytes on cuda:{}", bytes,
           gpu_.index);
}

void Memory::give_back(DeviceBuffer& buffer) noexcept {
  if (!Driver::is_usable()) return;
  Users& users = buffer.users;
  if (!users.readers.empty()) return free(buffer.data, buffer.bytes, std::move(users));
  if (!host_.allocate) {
    Spares::Block left = spares_.keep({buffer.data, buffer.bytes, std::move(users.writer)});
    if (left.data != nullptr) free(left.data, left.bytes, {std::move(left.stream)});
    return;
  }
  if (users.writer->was_capturing) return free(buffer.data, buffer.bytes, std::move(users));
  // This is on the warm path, so it asks the driver nothing that the last launch found out.
  gpu_.deferring([&] {
    std::optional<Gpu::Current> current;
    if (!gpu_.was_current()) current.emplace(gpu_);
    const auto free_it = [&](Handle stream) { free_on(stream, buffer.data, buffer.bytes); };
    streams_.after(users, std::cref(free_it));
  });
}

void Memory::free_on(Handle stream, std::byte* data, std::size_t bytes) const {
  const Driver& driver = gpu_.driver;
  if (pool_ != nullptr) {
    driver.check(driver.free(data, stream), "freeing memory");
  } else if (!host_.allocate) {
    driver.check(driver.stream_wait(stream), "freeing memory");
    driver.check(driver.plain_free(data), "freeing memory");
  } else if (!abandoned_) {
    host_.deallocate(data, bytes, gpu_.index, stream);
  }
}

void Memory::free(std::byte* data, std::size_t bytes, Users users) noexcept {
  gpu_.clean_up([&] {
    const auto free_it = [&](Handle stream) { free_on(stream, data, bytes); };
    if (!streams_.any_capturing(&users)) return streams_.after(users, std::cref(free_it));
    // The free must not become part of the graph.
    releases_.add_for_later(&users, [this, data, bytes] {
      gpu_.clean_up([&] { free_on(streams_.own(), data, bytes); });
    });
  });
}

void Memory::free_spares(std::size_t larger_than) {
  for (Spares::Block& block : spares_.take_larger_than(larger_than))
    free(block.data, block.bytes, {std::move(block.stream)});
}

std::size_t Memory::pool_figure(int attribute) const {
  std::uint64_t bytes = 0;
  gpu_.driver.check(gpu_.driver.pool_get(pool_, attribute, &bytes), "asking the pool's size");
  return bytes;
}

std::size_t Memory::idle_bytes() const {
  if (!Driver::is_usable()) return 0;
  if (pool_ == nullptr) return spares_.bytes();
  const Gpu::Relaxed relaxed(gpu_);
  const std::size_t reserved = pool_figure(pool_reserved_bytes);
  return reserved - std::min(reserved, pool_figure(pool_used_bytes)) + spares_.bytes();
}

void Memory::shrink_to(std::size_t idle) const {
  if (pool_ == nullptr || idle_bytes() <= idle) return;
  const Gpu::Relaxed relaxed(gpu_);
  const std::size_t kept = pool_figure(pool_used_bytes) + idle - std::min(idle, spares_.bytes());
  gpu_.driver.check(gpu_.driver.pool_trim(pool_, kept), "trimming the pool");
}

void Memory::shrink() {
  const std::uint64_t now = ++waits_;
  if (now < next_cut_ || idle_bytes() <= max_idle_bytes_) return;
  const bool has_grown_back = now - next_cut_ < waits_in_a_loop && next_cut_ > 0;
  patience_ = has_grown_back ? std::min(2 * patience_ + 1, most_patience) : 0;
  next_cut_ = now + 1 + patience_;
  shrink_to(max_idle_bytes_);
}

void Memory::trim() {
  if (!Driver::is_usable()) return;
  reach_.forget();
  free_spares();
  const Gpu::Relaxed relaxed(gpu_);
  gpu_.driver.check(gpu_.driver.stream_wait(nullptr), "waiting");
  shrink_to(0);
}

}  // namespace kfuse::jit::cuda
