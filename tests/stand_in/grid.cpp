// Runs a grid cluster by cluster and warp by warp, and checks each access.

#include "tests/stand_in/grid.hpp"

#include "tests/stand_in/ptx/statement.hpp"

#include <map>
#include <numeric>
#include <optional>
#include <span>

namespace kfuse::stand_in {
namespace {

using ptx::Flow;
using ptx::Lanes;
using ptx::warp_size;

constexpr std::uint64_t cycles_per_block = 1000;
constexpr CUresult kernel_bug = CUDA_ERROR_LAUNCH_FAILED;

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

  void touch(Touch now, bool writes) {
    const bool after_read = read.may_race_with(now);
    require(!write.may_race_with(now) && !(writes && after_read), kernel_bug,
            "two threads race on shared memory, with no barrier between them");
    require(writes || write.epoch > 0, kernel_bug, "shared memory was read before it was written");
    if (after_read) (read.block == now.block ? now.thread : now.block) = Touch::several;
    (writes ? write : read) = now;
  }
};

struct SharedMemory {
  std::vector<std::byte> bytes;
  std::vector<Shadow> shadows;
  unsigned epoch = 1;
  std::array<unsigned, 32> released{};  ///< By warp: the cluster's epoch when it last did.
};

/// What the blocks that run side by side have in common. Without clusters, that is one block.
struct Cluster {
  const Grid& grid;
  const ptx::Program& program;
  Memory& memory;
  std::vector<SharedMemory> blocks;
  unsigned epoch = 1;
  bool has_reached_out = false;
};

/// The instruction that all of a warp is waiting at.
struct Stop {
  Flow flow = Flow::next;
  int place = 0;

  bool operator==(const Stop&) const = default;
};

class RunningWarp final : public ptx::Warp {
 public:
  RunningWarp(Cluster& cluster, unsigned block_rank, unsigned first_thread, ptx::Values* rows)
      : cluster_(cluster),
        first_thread_(first_thread),
        all_(~Lanes{0} >> (warp_size - std::min(warp_size, cluster.grid.threads - first_thread))),
        local_(cluster.program.local_bytes * warp_size) {
    registers = rows;
    literals = cluster.program.literals.data();
    rank = block_rank;
  }

  void start(unsigned block) {
    const Grid& grid = cluster_.grid;
    std::iota(registers[ptx::thread_index].begin(), registers[ptx::thread_index].end(),
              first_thread_);
    registers[ptx::block_index].fill(block);
    registers[ptx::block_size].fill(grid.threads);
    registers[ptx::grid_size].fill(grid.blocks);
    registers[ptx::sm_index].fill(block % grid.sm_count);
    wave_ = block / grid.sm_count / grid.blocks_per_sm;
    have_read_clock_ = 0;
    place_ = cluster_.program.entry;
  }

  /// Until its threads are at a barrier or have ended.
  Stop run() {
    for (;;) {
      const Stop stop = run_to_a_stop();
      place_ = stop.place + 1;
      if (stop.flow != Flow::shuffle) return stop;
      require(all_ == ~Lanes{0}, kernel_bug, "the threads of a warp did not all reach a shuffle");
      cluster_.program.code[static_cast<std::size_t>(stop.place)].action(*this, all_);
    }
  }

  std::byte* reach(std::uint64_t address, std::size_t bytes, unsigned lane, bool writes) override {
    const auto space = static_cast<ptx::Space>(address >> ptx::space_shift);
    const std::size_t offset = address & 0xffffffff;
    const auto within = [&](const std::byte* start, std::size_t length) {
      require(offset + bytes <= length, CUDA_ERROR_ILLEGAL_ADDRESS,
              "an index into a local or constant array is out of bounds");
      return const_cast<std::byte*>(start) + offset;
    };
    if (space == ptx::Space::local) {
      const std::size_t length = cluster_.program.local_bytes;
      return within(local_.data() + lane * length, length);
    }
    require(address % bytes == 0, CUDA_ERROR_MISALIGNED_ADDRESS, "an access is misaligned");
    if (space == ptx::Space::shared)
      return reach_shared(address >> ptx::rank_shift & 0xff, offset, bytes, lane, writes);
    if (!writes && (space == ptx::Space::constant || space == ptx::Space::parameter)) {
      const auto& all =
          space == ptx::Space::constant ? cluster_.program.constants : cluster_.grid.parameters;
      return within(all.data(), all.size());
    }
    auto* pointer = reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
    Traffic& traffic = cluster_.memory.check(pointer, bytes, cluster_.grid.device).traffic;
    (writes ? traffic.written : traffic.read) += static_cast<std::int64_t>(bytes);
    if (bytes == 16) traffic.in_128_bit_accesses += 16;
    return pointer;
  }

  std::uint64_t read_clock(unsigned lane) override {
    const Lanes before = std::exchange(have_read_clock_, have_read_clock_ | 1U << lane);
    return cycles_per_block * (wave_ + (before >> lane & 1));
  }

  void release() override {
    cluster_.blocks[rank].released[first_thread_ / warp_size] = cluster_.epoch;
  }

 private:
  /// Lanes that have parted go on from the earliest place, so that they meet again.
  Stop run_to_a_stop() {
    std::map<int, Lanes> parted;
    std::optional<Stop> agreed;
    Lanes lanes = all_;
    for (int place = place_;;) {
      const ptx::Instruction& instruction = cluster_.program.code[static_cast<std::size_t>(place)];
      const Lanes acting = instruction.is_guarded ? passing(instruction, lanes) : lanes;
      if (instruction.action && instruction.flow != Flow::shuffle)
        instruction.action(*this, acting);
      if (instruction.flow != Flow::next && acting != 0) {
        lanes &= ~acting;
        if (instruction.flow == Flow::jump && lanes == 0 && parted.empty()) {
          std::tie(place, lanes) = std::pair(instruction.target, acting);
          continue;
        }
        leave(instruction, place, acting, parted, agreed);
      }
      ++place;
      if (lanes != 0 && (parted.empty() || place < parted.begin()->first)) continue;
      if (lanes != 0) parted[place] |= lanes;
      if (parted.empty()) return agreed.value_or(Stop{});
      std::tie(place, lanes) = *parted.begin();
      parted.erase(parted.begin());
    }
  }

  [[nodiscard]] Lanes passing(const ptx::Instruction& instruction, Lanes lanes) const {
    Lanes set = 0;
    const ptx::Values& guard = (*this)[instruction.guard];
    for (unsigned lane = 0; lane < warp_size; ++lane)
      set |= static_cast<Lanes>(guard[lane] & 1) << lane;
    return lanes & (instruction.runs_if ? set : ~set);
  }

  void leave(const ptx::Instruction& instruction, int place, Lanes lanes,
             std::map<int, Lanes>& parted, std::optional<Stop>& agreed) const {
    if (instruction.flow == Flow::jump) {
      parted[instruction.target] |= lanes;
    } else if (instruction.flow == Flow::jump_back) {
      ptx::for_each_lane(lanes, [&](unsigned lane) {
        parted[static_cast<int>(registers[instruction.target][lane])] |= 1U << lane;
      });
    } else {
      const Stop stop{instruction.flow, instruction.flow == Flow::end ? 0 : place};
      const Stop other = agreed.value_or(stop);
      require(other == stop, kernel_bug,
              stop.flow == Flow::shuffle || other.flow == Flow::shuffle
                  ? "the threads of a warp did not all reach a shuffle"
                  : "the threads of a block did not all reach a barrier");
      agreed = stop;
    }
  }

  std::byte* reach_shared(std::size_t block, std::size_t offset, std::size_t bytes, unsigned lane,
                          bool writes) {
    require(block < cluster_.blocks.size(), kernel_bug, "the cluster has no such block");
    const auto holds = [&](const ptx::Variable& x) {
      return x.offset <= offset && offset + bytes <= x.offset + x.bytes;
    };
    require(std::ranges::any_of(cluster_.program.shared, holds), CUDA_ERROR_ILLEGAL_ADDRESS,
            "an index into a shared array is out of bounds");
    cluster_.has_reached_out |= block != rank;
    SharedMemory& shared = cluster_.blocks[block];
    const Touch now{rank, first_thread_ + lane, cluster_.blocks[rank].epoch, cluster_.epoch};
    for (Shadow& shadow : std::span(shared.shadows).subspan(offset, bytes))
      shadow.touch(now, writes);
    const Touch& last = shared.shadows[offset].write;
    require(last.block == rank ||
                cluster_.blocks[last.block].released[last.thread / warp_size] >= last.cluster_epoch,
            kernel_bug,
            "another block's write to shared memory was read, and had not been released");
    return &shared.bytes[offset];
  }

  Cluster& cluster_;
  unsigned first_thread_;
  Lanes all_;
  std::vector<std::byte> local_;
  int place_ = 0;
  std::uint64_t wave_ = 0;
  Lanes have_read_clock_ = 0;
};

/// Until its threads are at the cluster's barrier or have ended.
Stop run_block(std::span<RunningWarp> warps, SharedMemory& shared) {
  for (;;) {
    const Stop stop = warps[0].run();
    for (RunningWarp& warp : warps.subspan(1))
      require(warp.run() == stop, kernel_bug, "the threads of a block did not all reach a barrier");
    ++shared.epoch;
    if (stop.flow != Flow::barrier) return stop;
  }
}

void run_cluster(Cluster& cluster, std::span<RunningWarp> warps, unsigned first_block) {
  const std::size_t per_block = warps.size() / cluster.blocks.size();
  for (RunningWarp& warp : warps) warp.start(first_block + warp.rank);
  for (SharedMemory& shared : cluster.blocks) {
    shared.bytes.resize(cluster.program.shared_bytes());
    shared.released = {};
    shared.shadows.assign(shared.bytes.size(), {});
  }
  for (cluster.epoch = 1;; ++cluster.epoch) {
    const Stop stop = run_block(warps.first(per_block), cluster.blocks[0]);
    for (std::size_t rank = 1; rank < cluster.blocks.size(); ++rank) {
      require(run_block(warps.subspan(rank * per_block, per_block), cluster.blocks[rank]) == stop,
              kernel_bug, "the blocks of a cluster did not all reach its barrier");
    }
    require(!std::exchange(cluster.has_reached_out, false) ||
                (cluster.epoch > 1 && stop.flow != Flow::end),
            kernel_bug, "another block's shared memory was used when that might not be running");
    if (stop.flow == Flow::end) return;
  }
}

/// Nothing may depend on the order of blocks. So launches take them backwards, forwards, and from
/// both ends, in turn.
unsigned place_in_order(unsigned launch, unsigned step, unsigned count) {
  if (launch % 3 == 2) return step % 2 == 0 ? count - 1 - step / 2 : step / 2;
  return launch % 3 == 0 ? count - 1 - step : step;
}

}  // namespace

void run(const Grid& grid, Memory& memory) {
  static unsigned launches = 0;
  static auto& rows = *new std::vector<ptx::Values>;
  const ptx::Program& program = grid.kernel->program;
  Cluster cluster{grid, program, memory, std::vector<SharedMemory>(program.cluster)};
  const auto row_count = static_cast<std::size_t>(program.register_count);
  const std::size_t warp_count =
      std::size_t{program.cluster} * ((grid.threads + warp_size - 1) / warp_size);
  rows.resize(std::max(rows.size(), warp_count * row_count));
  std::vector<RunningWarp> warps;
  warps.reserve(warp_count);
  for (unsigned rank = 0; rank < program.cluster; ++rank) {
    for (unsigned first = 0; first < grid.threads; first += warp_size)
      warps.emplace_back(cluster, rank, first, &rows[warps.size() * row_count]);
  }
  const unsigned count = grid.blocks / program.cluster;
  const unsigned launch = launches++;
  for (unsigned step = 0; step < count; ++step)
    run_cluster(cluster, warps, place_in_order(launch, step, count) * program.cluster);
}

}  // namespace kfuse::stand_in
