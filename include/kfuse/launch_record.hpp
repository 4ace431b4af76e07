#pragma once

// What the profiler and the monitor are fed with. A figure that is not known is absent.

#include <cstdint>
#include <optional>
#include <string>

namespace kfuse {

/// The most that a device does.
struct DevicePeak {
  double gb_per_second = 0;     ///< Read and written by a copy that is too large for the caches.
  double gflop_per_second = 0;  ///< In float32, with a fused multiply-add as two.
};

/// Work over time, and that as a share of the DevicePeak. A cache can take a share above 1.
struct Throughput {
  std::optional<double> gb_per_second;
  std::optional<double> bandwidth_share;
  std::optional<double> estimated_gflop_per_second;
  std::optional<double> estimated_compute_share;
};

enum class RecordKind : std::uint8_t { kernel, external, compilation };

/// One launch, external op or compilation.
struct LaunchRecord {
  RecordKind kind = RecordKind::kernel;
  std::string name;  ///< For people: two kernels may have the same one.
  /// The same on every device and in every process of one release. In a record that is submitted,
  /// 0 stands for a hash of the name.
  std::uint64_t kernel_id = 0;
  std::string device = "cpu";  ///< "cuda:0", say, or a host's name for a device of its own.
  std::int64_t track = 0;      ///< Its row in a trace: a number for the thread or the GPU context.
  /// The Label that its ops were recorded under, or "forward + backward" if they had several. A
  /// record that is submitted without one gets this thread's.
  std::string label;
  /// Of the tensors that it reads and writes, for people: "[64, 10], [10] -> [64, 10]".
  std::string shapes;

  /// On std::chrono::steady_clock. A record that is submitted without it has just ended.
  std::optional<double> start_seconds;
  double seconds = 0;

  std::int64_t elements = 0;          ///< Points that a kernel visits, or an external op's results.
  std::optional<std::int64_t> bytes;  ///< Read and written, counting each element once.
  /// Counted from the kernel's ops, with a typical figure for a function such as `exp`.
  std::optional<std::int64_t> estimated_flops;
  Throughput throughput;  ///< Follows from the above, so it is ignored in what is submitted.

  // On a GPU.
  std::optional<std::int64_t> grid;
  std::optional<std::int64_t> block;
  std::optional<std::int64_t> shared_bytes;
  std::optional<std::int64_t> registers;
  /// The share of the device's warps that the grid should keep resident.
  std::optional<double> estimated_occupancy;

  // On a CPU.
  std::optional<std::int64_t> threads;
  std::optional<std::int64_t> vector_width;  ///< In elements.
};

}  // namespace kfuse
