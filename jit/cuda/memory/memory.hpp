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
  /// Returns idle memory beyond the pool's bound to the system.
  void shrink() const { shrink_to(max_idle_bytes_); }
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
  Handle pool_ = nullptr;
  Spares spares_;  // The driver counts them as in use.
  Reach reach_{gpu_};
};

}  // namespace kfuse::jit::cuda
