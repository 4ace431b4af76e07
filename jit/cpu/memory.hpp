#pragma once

#include "cache/fork_safe_mutex.hpp"
#include "jit/backend.hpp"

#include <kfuse/host.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>

namespace kfuse::jit::cpu {

/// What is free counts the page cache that the system could give up.
MemoryFigures system_memory();

/// The host's allocator if it has lent one, else a bounded pool. Fresh pages cost a fault each,
/// which for a large result takes longer than computing it.
class Memory {
 public:
  static constexpr std::size_t alignment = 64;

  /// While it lives, this thread's launches pass one block of the host's on from each to the next.
  /// Taking a large block for each and freeing it fragments a heap, which then grows.
  class SharedScratch {
   public:
    explicit SharedScratch(const Memory& memory)
        : memory_(memory), outer_(std::exchange(current, this)) {}
    SharedScratch(const SharedScratch&) = delete;
    SharedScratch& operator=(const SharedScratch&) = delete;
    ~SharedScratch() { current = outer_; }

   private:
    friend class Memory;
    static inline thread_local SharedScratch* current = nullptr;

    const Memory& memory_;
    SharedScratch* outer_;
    std::shared_ptr<Buffer> block_;
  };

  Memory(Allocator host, std::size_t pool_max_bytes)
      : host_(std::move(host)), max_idle_bytes_(pool_max_bytes) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() { trim(); }

  [[nodiscard]] std::shared_ptr<Buffer> allocate(std::size_t bytes);
  /// For one launch. Any idle block that is large enough will do, since it soon comes back.
  [[nodiscard]] std::shared_ptr<Buffer> allocate_scratch(std::size_t bytes);
  [[nodiscard]] std::size_t idle_bytes() const;
  void trim() { shrink_to(0); }

 private:
  class Block;
  /// An idle block starts with the address of the next of its size.
  struct Idle {
    Idle* next;
  };

  std::byte* take(std::size_t bytes);
  void give_back(std::byte* data, std::size_t bytes) noexcept;
  void shrink_to(std::size_t bytes) noexcept;

  Allocator host_;
  std::size_t max_idle_bytes_;
  // Then what the failed work gives back is the system's, until some allocation succeeds.
  std::atomic<bool> has_run_out_ = false;
  mutable cache::ForkSafeMutex mutex_;
  std::size_t idle_bytes_ = 0;
  std::array<Idle*, 256> idle_{};  // By size class.
};

}  // namespace kfuse::jit::cpu
