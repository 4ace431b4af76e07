#pragma once

// How many blocks of a CUDA kernel a GPU runs at once, and how to launch it. This is arithmetic on
// a kernel's figures: it works for any kernel, and needs no GPU, driver or toolkit.

#include <kfuse/export.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kfuse::cuda {

struct KFUSE_API DeviceProperties {
  std::string name;
  int architecture = 0;  ///< 90 for sm_90.
  int sm_count = 0;
  int max_threads_per_block = 1024;
  int max_threads_per_sm = 0;
  int max_blocks_per_sm = 0;
  int registers_per_sm = 65536;
  int shared_bytes_per_sm = 0;
  int reserved_shared_bytes_per_block = 0;  ///< What the system takes for each block.

  /// A typical card of an architecture: any from "sm_30" to "sm_121". Among cards of one
  /// architecture only `sm_count` differs.
  [[nodiscard]] static DeviceProperties of(std::string_view architecture);
};

/// What a compiled kernel needs, as ptxas or cuFuncGetAttribute reports it.
struct KernelResources {
  int registers = 0;                ///< Per thread.
  int shared_bytes = 0;             ///< Per block, static and dynamic together.
  int shared_bytes_per_thread = 0;  ///< Further dynamic shared memory that grows with the block.
  int local_bytes = 0;              ///< Per thread. It does not limit occupancy.
  int constant_bytes = 0;           ///< Nor does this.
};

enum class Factor : std::uint8_t {
  registers,          ///< In registers per SM.
  shared_memory,      ///< In bytes per SM.
  threads_per_block,  ///< The block is larger than the device allows.
  blocks_per_sm,
  warp_allocation,  ///< In warps per SM.
};

/// A resource that has no room for another block. If no block fits, `use` is what one would need.
struct Limit {
  Factor factor = Factor::registers;
  std::int64_t use = 0;
  std::int64_t limit = 0;
};

struct KFUSE_API Occupancy {
  KernelResources kernel;
  int threads = 0;
  /// What one block is granted, which is more than it asks for.
  std::int64_t registers_per_block = 0;
  std::int64_t shared_bytes_per_block = 0;

  int max_active_blocks = 0;  ///< Of this kernel on one SM. 0 if it cannot launch.
  int max_blocks_per_sm = 0;  ///< Of any kernel.
  double theoretical = 0;     ///< Active warps over the most that an SM holds.
  std::vector<Limit> limits;

  /// The largest of those with the highest occupancy. 0 if none launches.
  int best_block_size = 0;
  std::int64_t min_grid_size = 0;  ///< The fewest blocks of that size that fill the device.

  [[nodiscard]] std::string to_string() const;
};

/// Analyses kernels for one device, and remembers the last 4096 answers. Thread-safe. Copies share
/// their memory of answers.
class KFUSE_API OccupancyAnalyzer {
 public:
  explicit OccupancyAnalyzer(DeviceProperties device);
  OccupancyAnalyzer(const OccupancyAnalyzer&) = default;
  OccupancyAnalyzer& operator=(const OccupancyAnalyzer&) = default;
  ~OccupancyAnalyzer() = default;

  [[nodiscard]] const DeviceProperties& device() const;
  [[nodiscard]] Occupancy analyze(const KernelResources& kernel, int threads) const;

  [[nodiscard]] std::size_t cache_size() const;
  void clear_cache() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// One answer, for a typical card of an architecture.
KFUSE_API Occupancy occupancy(std::string_view architecture, int threads, int registers,
                              int shared_bytes = 0);

struct LaunchHeuristics {
  /// Block sizes that reach this are chosen over all that do not.
  double target_occupancy = 0.75;
  int min_block_size = 32;
  int max_block_size = 1024;
  /// Off: occupancy above the target counts for nothing.
  bool prefer_high_occupancy = true;
  /// Off: the block size follows from the kernel alone, whatever the amount of work.
  bool dynamic_block_sizing = true;
  /// These penalise the share of an SM's registers and shared memory that one block takes.
  double register_weight = 0.6;
  double shared_memory_weight = 0.4;
};

/// A kernel with a grid-stride loop, and the work for it.
struct LaunchRequest {
  std::string name;
  KernelResources kernel;
  /// Pieces of work that each take one thread, or one block if `threads_per_item` is set.
  std::int64_t items = 0;
  /// The threads that a block needs to cover one item, such as a row held in registers.
  int threads_per_item = 0;
  /// If set, the grid gives each thread, or block, about this many items, and runs in many waves.
  /// The device then deals out blocks as SMs fall idle, and none is left to finish a long tail.
  int items_at_once = 0;
};

struct LaunchConfig {
  int block = 0;
  std::int64_t grid = 0;
  int shared_bytes = 0;
  /// Worked out, not measured: the share of the device's warps that this grid should keep resident.
  double estimated_occupancy = 0;
  std::vector<std::string> reasons;
};

/// What a run on a device showed.
struct Measurement {
  /// The mean share of an SM's warps that were resident while it had any, from the start and end
  /// clocks that each warp of an instrumented build recorded.
  double achieved_occupancy = 0;
  double seconds = 0;  ///< Of the plain build.
  double gb_per_second = 0;
  double bandwidth_share = 0;  ///< Of what a large copy on the device reached.
};

/// One of kfuse's own kernels. See kfuse/cuda.hpp.
struct CompiledKernel {
  std::string name;  ///< Its ops.
  std::string schedule;
  std::string source;
  std::string ptx;
  std::string cubin;
  KernelResources resources;
  int spill_bytes = 0;
  LaunchConfig launch;
  std::optional<Measurement> measured;  ///< Absent unless it was measured.
};

class KFUSE_API LaunchOptimizer {
 public:
  explicit LaunchOptimizer(const DeviceProperties& device, const LaunchHeuristics& heuristics = {});

  [[nodiscard]] const LaunchHeuristics& heuristics() const { return heuristics_; }
  void set_heuristics(const LaunchHeuristics& heuristics);

  /// Throws if no allowed block size can launch.
  [[nodiscard]] LaunchConfig optimize(const LaunchRequest& request) const;
  /// A table of the choices, with the device and the mean estimated occupancy.
  [[nodiscard]] std::string report(std::span<const LaunchRequest> requests) const;

 private:
  OccupancyAnalyzer analyzer_;
  LaunchHeuristics heuristics_;
};

}  // namespace kfuse::cuda
