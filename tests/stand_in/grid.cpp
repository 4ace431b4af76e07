// Runs a grid cluster by cluster, with a fiber for each thread, and checks each access.

#include "tests/stand_in/grid.hpp"

#include "tests/stand_in/fault.hpp"

#include <boost/context/fiber.hpp>

#include <algorithm>
#include <bit>
#include <exception>

namespace kfuse::stand_in {
namespace {

namespace fibers = boost::context;

constexpr std::size_t stack_bytes = 256 << 10;
constexpr unsigned warp_size = 32;
constexpr long long cycles_per_block = 1000;
constexpr CUresult kernel_bug = CUDA_ERROR_LAUNCH_FAILED;

enum class Stop : std::uint8_t { none, shuffle, barrier, cluster_barrier, end };

struct Thread {
  fibers::fiber fiber;
  fibers::fiber scheduler;
  Stop stop = Stop::none;
  int line = 0;
  unsigned bit = 0;
  std::uint64_t offered = 0;
  std::uint64_t received = 0;
  bool has_read_clock = false;
};

/// A touch of shared memory. Epochs are counted in barriers, from 1.
struct Touch {
  static constexpr unsigned several = ~0U;

  unsigned block = 0;
  unsigned thread = 0;
  unsigned epoch = 0;
  unsigned cluster_epoch = 0;

  [[nodiscard]] bool may_race_with(const Touch& later) const {
    return cluster_epoch == later.cluster_epoch &&
           (block != later.block || (thread != later.thread && epoch == later.epoch));
  }
};

/// The last touches of one byte.
struct Shadow {
  Touch write;
  Touch read;
};

/// The kernel's static variables are the shared memory of whichever block is running.
struct Block {
  std::vector<Thread> threads;
  std::vector<std::byte> saved;
  std::vector<Shadow> shadows;
  unsigned epoch = 1;
};

/// Each thread's stack is used again by the next block's.
struct ReusedStack {
  std::byte* bottom;

  [[nodiscard]] fibers::stack_context allocate() const {
    fibers::stack_context stack;
    stack.size = stack_bytes;
    stack.sp = bottom + stack_bytes;
    return stack;
  }
  void deallocate(fibers::stack_context& /*stack*/) const {}
};

bool lies_in(const void* address, const std::byte* start, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(start) <
         bytes;
}

/// Blocks that run side by side. Without clusters, that is one.
class Cluster {
 public:
  Cluster(const Grid& of, Memory& memory, unsigned first_block)
      : grid(of), first_(first_block), memory_(memory), blocks_(of.kernel->cluster) {}

  void run() {
    for (rank_ = 0; rank_ < blocks_.size(); ++rank_) start_block();
    for (;; ++cluster_epoch_) {
      bool reached_out = false;
      for (rank_ = 0; rank_ < blocks_.size(); ++rank_) {
        run_block();
        reached_out |= std::exchange(reached_out_, false);
      }
      const Thread& first = blocks_[0].threads[0];
      require(std::ranges::all_of(blocks_,
                                  [&](const Block& each) { return alike(each.threads[0], first); }),
              kernel_bug, "the blocks of a cluster did not all reach its barrier");
      require(!reached_out || (cluster_epoch_ > 1 && first.stop != Stop::end), kernel_bug,
              "another block's shared memory was used when that might not be running");
      if (first.stop == Stop::end) return;
    }
  }

  Thread& current() { return blocks_[rank_].threads[thread]; }
  [[nodiscard]] unsigned block_index() const { return first_ + rank_; }

  void* shared_in(void* own, unsigned rank) {
    require(rank < blocks_.size(), kernel_bug, "the cluster has no such block");
    if (rank == rank_) return own;
    return blocks_[rank].saved.data() + (static_cast<std::byte*>(own) - grid.kernel->shared.data());
  }

  void pause(Stop stop, int line) {
    Thread& self = current();
    self.stop = stop;
    self.line = line;
    self.scheduler = std::move(self.scheduler).resume();
  }

  void access(const void* address, std::size_t bytes, bool writes, std::size_t alignment) {
    if (lies_in(address, stack_, stack_bytes)) return;
    if (!writes && lies_in(address, grid.parameters.data(), grid.parameters.size())) return;
    require(reinterpret_cast<std::uintptr_t>(address) % alignment == 0,
            CUDA_ERROR_MISALIGNED_ADDRESS, "an access is misaligned");
    for (unsigned rank = 0; rank < blocks_.size(); ++rank) {
      const std::span<std::byte> shared = rank == rank_ ? grid.kernel->shared : blocks_[rank].saved;
      if (!lies_in(address, shared.data(), shared.size())) continue;
      reached_out_ |= rank != rank_;
      const auto offset =
          static_cast<std::size_t>(static_cast<const std::byte*>(address) - shared.data());
      for (std::size_t i = 0; i < bytes; ++i) touch(blocks_[rank].shadows.at(offset + i), writes);
      return;
    }
    Traffic& traffic = memory_.check(address, bytes, grid.device).traffic;
    (writes ? traffic.written : traffic.read) += static_cast<std::int64_t>(bytes);
    if (alignment == 16) traffic.in_128_bit_accesses += 16;
  }

  const Grid& grid;
  unsigned thread = 0;

 private:
  [[nodiscard]] std::byte* stack_of(unsigned t) const {
    // The odd lines keep the stacks' tops from all sharing a few sets of the cache.
    constexpr std::size_t spacing = stack_bytes + 1280;
    static std::array<std::byte*, 8> stacks{};
    if (stacks[rank_] == nullptr) stacks[rank_] = new std::byte[1024 * spacing];
    return stacks[rank_] + t * spacing;
  }

  static bool alike(const Thread& a, const Thread& b) {
    return a.stop == b.stop && a.line == b.line;
  }
  static bool all_alike(std::span<const Thread> threads) {
    return std::ranges::all_of(threads,
                               [&](const Thread& each) { return alike(each, threads[0]); });
  }

  void start_block() {
    Block& block = blocks_[rank_];
    block.threads.resize(grid.threads);
    block.shadows.resize(grid.kernel->shared.size());
    if (blocks_.size() > 1) block.saved.resize(grid.kernel->shared.size());
    for (unsigned t = 0; t < grid.threads; ++t) {
      block.threads[t].fiber = {
          std::allocator_arg, ReusedStack{stack_of(t)},
          [this](fibers::fiber&& from) { return run_thread(std::move(from)); }};
    }
  }

  /// Until its threads are at the cluster's barrier or have ended.
  void run_block() {
    Block& block = blocks_[rank_];
    std::ranges::copy(block.saved, grid.kernel->shared.begin());
    do {
      for (unsigned first = 0; first < grid.threads; first += warp_size) run_warp(first);
      require(all_alike(block.threads), kernel_bug,
              "the threads of a block did not all reach a barrier");
      ++block.epoch;
    } while (block.threads[0].stop == Stop::barrier);
    std::ranges::copy(grid.kernel->shared.first(block.saved.size()), block.saved.begin());
  }

  fibers::fiber run_thread(fibers::fiber&& from) {
    Thread& self = current();
    self.scheduler = std::move(from);
    try {
      grid.kernel->entry(grid.parameters.data());
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
    self.stop = Stop::end;
    self.line = 0;
    return std::move(self.scheduler);
  }

  /// Until its threads are at a barrier or have ended.
  void run_warp(unsigned first) {
    const std::span<Thread> warp =
        std::span(blocks_[rank_].threads).subspan(first, std::min(warp_size, grid.threads - first));
    for (;;) {
      for (thread = first; thread < first + warp.size(); ++thread) {
        stack_ = stack_of(thread);
        current().fiber = std::move(current().fiber).resume();
        if (failure_) std::rethrow_exception(failure_);
      }
      if (std::ranges::count(warp, Stop::shuffle, &Thread::stop) == 0) return;
      require(warp.size() == warp_size && all_alike(warp), kernel_bug,
              "the threads of a warp did not all reach a shuffle");
      for (unsigned lane = 0; lane < warp_size; ++lane)
        warp[lane].received = warp[(lane ^ warp[lane].bit) % warp_size].offered;
    }
  }

  void touch(Shadow& shadow, bool writes) const {
    Touch now{rank_, thread, blocks_[rank_].epoch, cluster_epoch_};
    const bool after_read = shadow.read.may_race_with(now);
    require(!shadow.write.may_race_with(now) && !(writes && after_read), kernel_bug,
            "two threads race on shared memory, with no barrier between them");
    if (writes) {
      shadow.write = now;
      return;
    }
    require(shadow.write.epoch > 0, kernel_bug, "shared memory was read before it was written");
    if (after_read) (shadow.read.block == rank_ ? now.thread : now.block) = Touch::several;
    shadow.read = now;
  }

  const unsigned first_;
  Memory& memory_;
  std::exception_ptr failure_;
  std::vector<Block> blocks_;
  unsigned rank_ = 0;
  const std::byte* stack_ = nullptr;
  unsigned cluster_epoch_ = 1;
  bool reached_out_ = false;
};

Cluster* cluster = nullptr;

}  // namespace

void run(const Grid& grid, Memory& memory) {
  // Backwards, since nothing may depend on their order.
  for (unsigned index = grid.blocks / grid.kernel->cluster; index-- > 0;) {
    Cluster running(grid, memory, index * grid.kernel->cluster);
    cluster = &running;
    running.run();
  }
}

// What kernels call: see host_prelude.cuh. The rest are the hooks of the compiler's
// instrumentation. NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

unsigned stand_in_index(int which) {
  switch (which) {
    case 0: return cluster->thread;
    case 1: return cluster->block_index();
    case 2: return cluster->grid.threads;
    case 3: return cluster->grid.blocks;
    default: return cluster->block_index() % cluster->grid.sm_count;
  }
}

void stand_in_barrier(int line) { cluster->pause(Stop::barrier, line); }
void stand_in_cluster_barrier(int line) { cluster->pause(Stop::cluster_barrier, line); }
void* stand_in_shared_in(void* own, unsigned rank) { return cluster->shared_in(own, rank); }

std::uint64_t stand_in_shuffle(unsigned mask, std::uint64_t value, unsigned bit, int line) {
  require(mask == ~0U, kernel_bug, "a shuffle leaves some of its warp out");
  cluster->current().offered = value;
  cluster->current().bit = bit;
  cluster->pause(Stop::shuffle, line);
  return cluster->current().received;
}

long long stand_in_clock() {
  const unsigned wave =
      cluster->block_index() / cluster->grid.sm_count / cluster->grid.blocks_per_sm;
  return cycles_per_block *
         (wave + (std::exchange(cluster->current().has_read_clock, true) ? 1 : 0));
}

float stand_in_from_float16(std::uint16_t bits) {
  return static_cast<float>(std::bit_cast<_Float16>(bits));
}
std::uint16_t stand_in_to_float16(float x) {
  return std::bit_cast<std::uint16_t>(static_cast<_Float16>(x));
}

#define KFUSE_HOOKS(size)                                                            \
  void __tsan_read##size(const void* at) { cluster->access(at, size, false, size); } \
  void __tsan_write##size(const void* at) { cluster->access(at, size, true, size); }
KFUSE_HOOKS(1)
KFUSE_HOOKS(2)
KFUSE_HOOKS(4)
KFUSE_HOOKS(8)
KFUSE_HOOKS(16)
void __tsan_read_range(const void* at, std::size_t size) { cluster->access(at, size, false, 1); }
void __tsan_write_range(const void* at, std::size_t size) { cluster->access(at, size, true, 1); }
void __tsan_init() {}

void __wrap___ubsan_handle_out_of_bounds() {
  throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "an index into a local or shared array is out of bounds");
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

}  // namespace kfuse::stand_in
