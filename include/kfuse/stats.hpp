#pragma once

#include <kfuse/export.hpp>

#include <cstdint>
#include <iosfwd>
#include <string>

namespace kfuse {

/// The engine's counters at one moment. An op is one call that computes; a view is none.
struct KFUSE_API FusionStatsSnapshot {
  std::uint64_t operations_recorded = 0;
  std::uint64_t immediate_executions = 0;   ///< Ops that ran alone.
  std::uint64_t fused_executions = 0;       ///< Ops that ran in a kernel with other ops.
  std::uint64_t fusion_opportunities = 0;   ///< Fusable groups found, whatever the limits allowed.
  std::uint64_t successful_fusions = 0;     ///< Launches of fused kernels.
  std::uint64_t kernel_launches_saved = 0;  ///< Ops minus one, for each such launch.
  std::uint64_t cache_hits = 0;
  std::uint64_t cache_misses = 0;
  std::uint64_t memory_saved_bytes = 0;  ///< Bytes moved op by op, less those the kernel moved.
  std::uint64_t kernel_launches = 0;
  std::uint64_t compilations = 0;
  std::uint64_t cache_evictions = 0;
  std::uint64_t disk_cache_hits = 0;
  std::uint64_t replays = 0;  ///< Runs of a Program that recorded and planned nothing.

  /// Runs of an op after its first, because its result had not been kept. They count nowhere above.
  std::uint64_t recomputed_ops = 0;
  /// The arithmetic of all kernels: the sum of the `estimated_flops` of a profiler's records.
  std::uint64_t flops = 0;
  std::uint64_t recomputed_flops = 0;  ///< The part of that which went on `recomputed_ops`.

  std::uint64_t compile_nanoseconds = 0;
  // The calling threads' time. It is taken only while a profiler or a monitor is on.
  std::uint64_t record_nanoseconds = 0;
  std::uint64_t plan_nanoseconds = 0;
  std::uint64_t launch_nanoseconds = 0;  ///< Without what the kernels and external ops take.

  // Gauges: `reset_stats()` leaves them alone.
  std::uint64_t pool_bytes = 0;  ///< Freed memory that the engine keeps for reuse.
  std::uint64_t cache_entries = 0;
  std::uint64_t cache_bytes = 0;

  [[nodiscard]] double fusion_rate() const noexcept;
  [[nodiscard]] double cache_hit_rate() const noexcept;
  [[nodiscard]] double launch_reduction_pct() const noexcept;

  /// A table, one figure to a line.
  [[nodiscard]] std::string to_string() const;
  [[nodiscard]] std::string to_json() const;

  bool operator==(const FusionStatsSnapshot&) const = default;
};

/// What happened between two snapshots, with the gauges of the later one. Throws if a counter has
/// fallen, as it does when they are the wrong way round or the stats were reset between them.
KFUSE_API FusionStatsSnapshot operator-(const FusionStatsSnapshot& after,
                                        const FusionStatsSnapshot& before);

KFUSE_API std::ostream& operator<<(std::ostream& out, const FusionStatsSnapshot& stats);

}  // namespace kfuse
