// Runs a grid block by block, with a fiber for each thread, and checks each access.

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

enum class Stop : std::uint8_t { none, shuffle, barrier, end };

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

/// Who has touched a byte of shared memory. Epochs are counted in barriers, from 1.
struct Shadow {
  static constexpr unsigned several = ~0U;

  unsigned writer = 0;
  unsigned written_in = 0;
  unsigned reader = 0;
  unsigned read_in = 0;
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

class Block {
 public:
  Block(const Grid& of, Memory& memory, unsigned number)
      : grid(of),
        index(number),
        memory_(memory),
        shadows_(of.kernel->shared.size()),
        threads_(of.threads) {}

  void run() {
    for (unsigned t = 0; t < grid.threads; ++t) {
      threads_[t].fiber = {std::allocator_arg, ReusedStack{stack_of(t)},
                           [this](fibers::fiber&& from) { return run_thread(std::move(from)); }};
    }
    for (;; ++epoch_) {
      for (unsigned first = 0; first < grid.threads; first += warp_size) run_warp(first);
      require(all_alike(threads_), kernel_bug,
              "the threads of a block did not all reach a barrier");
      if (threads_[0].stop == Stop::end) return;
    }
  }

  Thread& current() { return threads_[thread]; }

  void pause(Stop stop, int line) {
    Thread& self = current();
    self.stop = stop;
    self.line = line;
    self.scheduler = std::move(self.scheduler).resume();
  }

  void access(const void* address, std::size_t bytes, bool writes, std::size_t alignment) {
    if (lies_in(address, stack_, stack_bytes)) return;
    if (!writes && lies_in(address, grid.parameters.data(), grid.parameters.size())) return;
    const std::span<std::byte> shared = grid.kernel->shared;
    require(reinterpret_cast<std::uintptr_t>(address) % alignment == 0,
            CUDA_ERROR_MISALIGNED_ADDRESS, "an access is misaligned");
    if (lies_in(address, shared.data(), shared.size())) {
      const auto offset =
          static_cast<std::size_t>(static_cast<const std::byte*>(address) - shared.data());
      for (std::size_t i = 0; i < bytes; ++i) touch(shadows_.at(offset + i), writes);
      return;
    }
    Traffic& traffic = memory_.check(address, bytes, grid.device).traffic;
    (writes ? traffic.written : traffic.read) += static_cast<std::int64_t>(bytes);
    if (alignment == 16) traffic.in_128_bit_accesses += 16;
  }

  const Grid& grid;
  const unsigned index;
  unsigned thread = 0;

 private:
  static std::byte* stack_of(unsigned t) {
    // The odd lines keep the stacks' tops from all sharing a few sets of the cache.
    constexpr std::size_t spacing = stack_bytes + 1280;
    static auto* const stacks = new std::byte[1024 * spacing];
    return stacks + t * spacing;
  }

  static bool all_alike(std::span<const Thread> threads) {
    return std::ranges::all_of(threads, [&](const Thread& each) {
      return each.stop == threads[0].stop && each.line == threads[0].line;
    });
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
        std::span(threads_).subspan(first, std::min(warp_size, grid.threads - first));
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
    const bool after_write = shadow.written_in == epoch_ && shadow.writer != thread;
    const bool after_read = shadow.read_in == epoch_ && shadow.reader != thread;
    require(!after_write && !(writes && after_read), kernel_bug,
            "two threads race on shared memory, with no barrier between them");
    if (writes) {
      shadow.writer = thread;
      shadow.written_in = epoch_;
    } else {
      require(shadow.written_in > 0, kernel_bug, "shared memory was read before it was written");
      shadow.reader = after_read ? Shadow::several : thread;
      shadow.read_in = epoch_;
    }
  }

  Memory& memory_;
  std::vector<Shadow> shadows_;
  std::exception_ptr failure_;
  std::vector<Thread> threads_;
  const std::byte* stack_ = nullptr;
  unsigned epoch_ = 1;
};

Block* block = nullptr;

}  // namespace

void run(const Grid& grid, Memory& memory) {
  // Backwards, since nothing may depend on their order.
  for (unsigned index = grid.blocks; index-- > 0;) {
    Block running(grid, memory, index);
    block = &running;
    running.run();
  }
}

// What kernels call: see host_prelude.cuh. The rest are the hooks of the compiler's
// instrumentation. NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

unsigned stand_in_index(int which) {
  switch (which) {
    case 0: return block->thread;
    case 1: return block->index;
    case 2: return block->grid.threads;
    case 3: return block->grid.blocks;
    default: return block->index % block->grid.sm_count;
  }
}

void stand_in_barrier(int line) { block->pause(Stop::barrier, line); }

std::uint64_t stand_in_shuffle(unsigned mask, std::uint64_t value, unsigned bit, int line) {
  require(mask == ~0U, kernel_bug, "a shuffle leaves some of its warp out");
  block->current().offered = value;
  block->current().bit = bit;
  block->pause(Stop::shuffle, line);
  return block->current().received;
}

long long stand_in_clock() {
  const unsigned wave = block->index / block->grid.sm_count / block->grid.blocks_per_sm;
  return cycles_per_block * (wave + (std::exchange(block->current().has_read_clock, true) ? 1 : 0));
}

float stand_in_from_float16(std::uint16_t bits) {
  return static_cast<float>(std::bit_cast<_Float16>(bits));
}
std::uint16_t stand_in_to_float16(float x) {
  return std::bit_cast<std::uint16_t>(static_cast<_Float16>(x));
}

#define KFUSE_HOOKS(size)                                                          \
  void __tsan_read##size(const void* at) { block->access(at, size, false, size); } \
  void __tsan_write##size(const void* at) { block->access(at, size, true, size); }
KFUSE_HOOKS(1)
KFUSE_HOOKS(2)
KFUSE_HOOKS(4)
KFUSE_HOOKS(8)
KFUSE_HOOKS(16)
void __tsan_read_range(const void* at, std::size_t size) { block->access(at, size, false, 1); }
void __tsan_write_range(const void* at, std::size_t size) { block->access(at, size, true, 1); }
void __tsan_init() {}

void __wrap___ubsan_handle_out_of_bounds() {
  throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "an index into a local or shared array is out of bounds");
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

}  // namespace kfuse::stand_in
