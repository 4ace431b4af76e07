#pragma once

#include "jit/backend.hpp"
#include "jit/cuda/driver/reach.hpp"
#include "jit/cuda/memory/retirement.hpp"
#include "jit/cuda/memory/spares.hpp"

#include <kfuse/host.hpp>

#include <memory>

namespace kfuse::jit::cuda {

/// Every Buffer on a GPU is one of these.
class DeviceBuffer : public Buffer {
 public:
  DeviceBuffer(std::byte* start, std::size_t size, SharedStream first_user)
      : Buffer(start, size), users{std::move(first_user)} {}

  Users users;
  Range range;  ///< If it is borrowed.
};

/// The host's allocator if it has lent one, else a stream-ordered pool of the driver's.
/// Thread-safe.
class Memory {
 public:
  Memory(Gpu& gpu, Streams& streams, Retirement& releases, CudaAllocator host,
         std::size_t pool_max_bytes);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  [[nodiscard]] std::shared_ptr<Buffer> allocate(std::size_t bytes, const SharedStream& stream);
  /// For work that is being captured. An allocation in the capture would be the graph's own, and
  /// would be made again at each launch, so this one is made outside it, and waited for.
  [[nodiscard]] std::shared_ptr<Buffer> allocate(std::size_t bytes, const SharedStream& stream,
                                                 Graph& graph);
  [[nodiscard]] std::shared_ptr<Buffer> borrow(std::byte* data, const ir::Region& region,
                                               const SharedStream& stream);

  [[nodiscard]] std::size_t idle_bytes() const;
  /// Call it at each wait. Returns idle memory beyond the pool's bound to the system, but ever more
  /// rarely while a loop takes it straight back.
  void shrink();
  /// Waits for the default stream, and returns all that is idle.
  void trim();
  /// From now on, what the host has lent is not handed back.
  void abandon_host() { abandoned_ = true; }

 private:
  class Owned;
  class Borrowed;

  std::byte* take(std::size_t bytes, Handle stream);
  std::byte* take_from_host(std::size_t bytes, Handle stream) const;
  std::byte* take_from_pool(std::size_t bytes, Handle stream);
  void give_back(DeviceBuffer& buffer) noexcept;
  void free(std::byte* data, std::size_t bytes, Users users) noexcept;
  void free_on(Handle stream, std::byte* data, std::size_t bytes) const;
  void free_spares(std::size_t larger_than = 0);
  [[nodiscard]] std::size_t pool_figure(int attribute) const;
  void shrink_to(std::size_t idle) const;

  Gpu& gpu_;
  Streams& streams_;
  Retirement& releases_;
  CudaAllocator host_;
  std::size_t max_idle_bytes_;
  bool abandoned_ = false;
  std::atomic<std::uint64_t> waits_ = 0;
  std::atomic<std::uint64_t> next_cut_ = 0;  // The first wait at which the pool may be cut back.
  std::atomic<std::uint64_t> patience_ = 0;
  Handle pool_ = nullptr;  // Null with the host's allocator, or on a device that has no pools.
  Spares spares_;          // The driver counts them as in use.
  Reach reach_{gpu_};
};

}  // namespace kfuse::jit::cuda
