#pragma once

// The fields of the public structs, from which the C ABI, the Python classes and the JSON follow. A
// field that they do not all hold alike, such as a list, is left out, and each adds it for itself.

namespace kfuse::detail {

template <class T>
struct Tag {};

/// Calls `visit("name", &T::name, &Mirrors::name...)` for each field of T.
template <class T, class... Mirrors>
void for_each_field(const auto& visit) {
  fields_of(Tag<T>{}, visit, Tag<T>{}, Tag<Mirrors>{}...);
}

}  // namespace kfuse::detail

// clang-format off
#define KFUSE_STATS_COUNTERS(X) \
  X(operations_recorded) X(immediate_executions) X(fused_executions) X(fusion_opportunities) \
  X(successful_fusions) X(kernel_launches_saved) X(cache_hits) X(cache_misses) \
  X(memory_saved_bytes) X(kernel_launches) X(compilations) X(cache_evictions) X(disk_cache_hits) \
  X(replays) X(recomputed_ops) X(flops) X(recomputed_flops) X(compile_nanoseconds) \
  X(record_nanoseconds) X(plan_nanoseconds) X(launch_nanoseconds)
#define KFUSE_STATS_FIELDS(X) KFUSE_STATS_COUNTERS(X) X(pool_bytes) X(cache_entries) X(cache_bytes)

// NOLINTBEGIN(bugprone-macro-parentheses)
#define X(name) visit(#name, &Structs::name...);
#define KFUSE_FIELDS(Type, list) \
  struct Type; \
  template <class... Structs> \
  void fields_of(detail::Tag<Type>, const auto& visit, detail::Tag<Structs>...) { list }
// NOLINTEND(bugprone-macro-parentheses)

namespace kfuse {
KFUSE_FIELDS(FusionStatsSnapshot, KFUSE_STATS_FIELDS(X))
KFUSE_FIELDS(FusionConfig, X(enabled) X(cache_enabled) X(detect_advanced_patterns) X(track_stats)
  X(max_pending_ops) X(min_fusion_ops) X(max_fusion_ops) X(cache_max_entries) X(cache_max_bytes)
  X(contract) X(fuse_by_cost))
KFUSE_FIELDS(DevicePeak, X(gb_per_second) X(gflop_per_second))
KFUSE_FIELDS(Throughput, X(gb_per_second) X(bandwidth_share) X(estimated_gflop_per_second)
  X(estimated_compute_share))
KFUSE_FIELDS(LaunchRecord, X(kind) X(name) X(kernel_id) X(device) X(track) X(label) X(shapes)
  X(start_seconds) X(seconds) X(elements) X(bytes) X(estimated_flops) X(throughput) X(grid) X(block)
  X(shared_bytes) X(registers) X(estimated_occupancy) X(threads) X(vector_width))
KFUSE_FIELDS(KernelProfile, X(kind) X(name) X(kernel_id) X(device) X(launches) X(total_seconds)
  X(mean_seconds) X(min_seconds) X(max_seconds) X(total_bytes) X(throughput))
KFUSE_FIELDS(DeviceProfile, X(device) X(busy_seconds) X(utilization) X(throughput))
KFUSE_FIELDS(ProfileTotals, X(wall_seconds) X(launches) X(kernel_seconds) X(external_calls)
  X(external_seconds) X(compilations) X(compile_seconds) X(bytes) X(last_kernel_seconds)
  X(dropped_records) X(untimed_launches) X(record_seconds) X(plan_seconds) X(launch_seconds))
KFUSE_FIELDS(MonitorOptions, X(window_samples) X(min_samples) X(trend_change) X(degradation_ratio)
  X(critical_ratio) X(slowdown_ratio) X(sustain_seconds) X(min_lost_share) X(min_bandwidth_share)
  X(min_occupancy) X(short_launch_seconds) X(max_variation) X(quiet_seconds))
KFUSE_FIELDS(KernelWindow, X(name) X(kernel_id) X(device) X(size_class) X(count) X(trend)
  X(mean_seconds) X(min_seconds) X(max_seconds) X(stddev_seconds) X(estimated_occupancy)
  X(throughput))
KFUSE_FIELDS(Alert, X(type) X(severity) X(name) X(kernel_id) X(device) X(elements) X(message)
  X(time_seconds))
KFUSE_FIELDS(LiveMetrics, X(operations) X(busy_seconds) X(operations_per_second) X(utilization)
  X(gb_per_second) X(estimated_gflop_per_second) X(dropped_alerts) X(untimed_launches))
KFUSE_FIELDS(WorkloadProfile, X(name) X(kernel_id) X(elements) X(bytes) X(estimated_flops_per_byte)
  X(parallelism))
KFUSE_FIELDS(DeviceScore, X(device) X(launch_seconds) X(gb_per_second) X(gflop_per_second)
  X(copy_seconds) X(copy_gb_per_second))
KFUSE_FIELDS(PerformanceEntry, X(device) X(name) X(kernel_id) X(runs) X(bytes) X(seconds))
}  // namespace kfuse

namespace kfuse::cuda {
KFUSE_FIELDS(DeviceProperties, X(name) X(architecture) X(sm_count) X(max_threads_per_block)
  X(max_threads_per_sm) X(max_blocks_per_sm) X(registers_per_sm) X(shared_bytes_per_sm)
  X(reserved_shared_bytes_per_block))
KFUSE_FIELDS(KernelResources, X(registers) X(shared_bytes) X(shared_bytes_per_thread) X(local_bytes)
  X(constant_bytes))
KFUSE_FIELDS(Limit, X(factor) X(use) X(limit))
KFUSE_FIELDS(Occupancy, X(kernel) X(threads) X(registers_per_block) X(shared_bytes_per_block)
  X(max_active_blocks) X(max_blocks_per_sm) X(theoretical) X(best_block_size) X(min_grid_size))
KFUSE_FIELDS(LaunchHeuristics, X(target_occupancy) X(min_block_size) X(max_block_size)
  X(prefer_high_occupancy) X(dynamic_block_sizing) X(register_weight) X(shared_memory_weight))
KFUSE_FIELDS(LaunchRequest, X(name) X(kernel) X(items) X(threads_per_item) X(items_at_once))
KFUSE_FIELDS(LaunchConfig, X(block) X(grid) X(shared_bytes) X(estimated_occupancy))
KFUSE_FIELDS(Measurement, X(achieved_occupancy) X(seconds) X(gb_per_second) X(bandwidth_share))
KFUSE_FIELDS(CompiledKernel, X(name) X(schedule) X(source) X(ptx) X(resources) X(spill_bytes)
  X(launch))
}  // namespace kfuse::cuda

#undef KFUSE_FIELDS
#undef X
// clang-format on
