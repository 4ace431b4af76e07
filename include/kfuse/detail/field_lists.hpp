#pragma once

// The fields of public structs, for code that copies, prints or binds them all: each list calls
// X(name).

// clang-format off
#define KFUSE_STATS_FIELDS(X) \
  X(operations_recorded) X(immediate_executions) X(fused_executions) X(fusion_opportunities) \
  X(successful_fusions) X(kernel_launches_saved) X(cache_hits) X(cache_misses) \
  X(memory_saved_bytes) X(kernel_launches) X(compilations) X(cache_evictions) X(disk_cache_hits) \
  X(compile_nanoseconds) X(pool_bytes) X(cache_entries) X(cache_bytes) X(replays) \
  X(record_nanoseconds) X(plan_nanoseconds) X(launch_nanoseconds)
// clang-format on
