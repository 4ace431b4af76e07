/* The C ABI. Each function does what its namesake in the C++ API does. Programs are in program.h,
 * and CUDA kernels and their occupancy in cuda.h.
 *
 * A function that can fail returns a status. After a failure kfuse_last_error() has the message,
 * and a handle that the function would have made is null. No function takes over a handle that it
 * is given: free each one that you get. Lists may be null if they are empty.
 *
 * Where a struct starts with `struct_size`, the caller sets that to its sizeof, also in one that
 * kfuse is to fill. A `_default` function sets it, from its `size`. Any other size is an error. */

#ifndef KFUSE_KFUSE_H
#define KFUSE_KFUSE_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size) */

#include <kfuse/version.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KFUSE_C_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t kfuse_status;
enum {
  KFUSE_OK,
  KFUSE_INVALID_ARGUMENT,
  KFUSE_INVALID_SHAPE,
  KFUSE_INVALID_AXIS,
  KFUSE_INVALID_DTYPE,
  KFUSE_INVALID_CONFIG,
  KFUSE_INDEX_OUT_OF_RANGE,
  KFUSE_OUT_OF_MEMORY,
  KFUSE_COMPILATION_FAILED,
  KFUSE_CALLBACK_FAILED,
  KFUSE_DEVICE_UNAVAILABLE,
  KFUSE_DEVICE_FAILED,
  KFUSE_IO_FAILED,
  KFUSE_INTERNAL
};

/* This thread's latest failure. The text is good until its next one. */
KFUSE_C_API const char* kfuse_last_error(void);
/* Such as "0.1.0". */
KFUSE_C_API const char* kfuse_version(void);
KFUSE_C_API void kfuse_string_free(char* text);

typedef struct kfuse_engine kfuse_engine;
typedef struct kfuse_context kfuse_context;
typedef struct kfuse_tensor kfuse_tensor;
struct DLManagedTensor;
struct DLManagedTensorVersioned;

typedef int32_t kfuse_dtype;
enum {
  KFUSE_BOOL,
  KFUSE_UINT8,
  KFUSE_INT32,
  KFUSE_INT64,
  KFUSE_FLOAT16,
  KFUSE_BFLOAT16,
  KFUSE_FLOAT32,
  KFUSE_FLOAT64,
  KFUSE_INT8,
  KFUSE_INT16,
  KFUSE_UINT16,
  KFUSE_UINT32,
  KFUSE_UINT64,
  KFUSE_COMPLEX64,
  KFUSE_COMPLEX128
};

enum { KFUSE_CPU, KFUSE_CUDA };
typedef struct kfuse_device {
  int32_t kind;
  int32_t index;
} kfuse_device;

/* ---- Config and stats ---- */

typedef struct kfuse_config {
  size_t struct_size;
  bool enabled;
  bool cache_enabled;
  bool detect_advanced_patterns;
  bool track_stats;
  int64_t max_pending_ops;
  int64_t min_fusion_ops;
  int64_t max_fusion_ops;
  int64_t cache_max_entries;
  int64_t cache_max_bytes;
  bool contract;
  bool fuse_by_cost;
} kfuse_config;

KFUSE_C_API kfuse_status kfuse_config_default(kfuse_config* config, size_t size);
/* The same, with 64 pending ops and 16 to a kernel, whatever they cost. */
KFUSE_C_API kfuse_status kfuse_config_fixed_limits(kfuse_config* config, size_t size);
KFUSE_C_API kfuse_status kfuse_config_from_json(const char* json, kfuse_config* config);
KFUSE_C_API kfuse_status kfuse_config_to_json(const kfuse_config* config, char** json);

typedef struct kfuse_stats {
  size_t struct_size;
  uint64_t operations_recorded;
  uint64_t immediate_executions;
  uint64_t fused_executions;
  uint64_t fusion_opportunities;
  uint64_t successful_fusions;
  uint64_t kernel_launches_saved;
  uint64_t cache_hits;
  uint64_t cache_misses;
  uint64_t memory_saved_bytes;
  uint64_t kernel_launches;
  uint64_t compilations;
  uint64_t cache_evictions;
  uint64_t disk_cache_hits;
  uint64_t replays;
  uint64_t recomputed_ops;
  uint64_t flops;
  uint64_t recomputed_flops;
  uint64_t compile_nanoseconds;
  uint64_t record_nanoseconds;
  uint64_t plan_nanoseconds;
  uint64_t launch_nanoseconds;
  uint64_t pool_bytes;
  uint64_t cache_entries;
  uint64_t cache_bytes;
} kfuse_stats;

/* What happened between two snapshots, with the gauges of the later one. */
KFUSE_C_API kfuse_status kfuse_stats_subtract(const kfuse_stats* after, const kfuse_stats* before,
                                              kfuse_stats* difference);

/* ---- Engines and contexts ---- */

/* Zero in any field means its default. Each callback gets `user` first, which must outlive the
 * engine and all its tensors. */
typedef struct kfuse_engine_options {
  size_t struct_size;
  kfuse_device device;
  size_t pool_max_bytes; /* For no pool, give 1. */
  int32_t threads;       /* The engine's own, or with `parallel_for` the host's. */
  void* user;
  /* Calls body(work, i) for each i below count, and returns when all those calls have. */
  void (*parallel_for)(void* user, int32_t count, void (*body)(const void* work, int32_t i),
                       const void* work);
  void* (*allocate)(void* user, size_t bytes, size_t alignment);
  void (*deallocate)(void* user, void* memory, size_t bytes);
  void* (*cuda_allocate)(void* user, size_t bytes, size_t alignment, int32_t device, void* stream);
  void (*cuda_deallocate)(void* user, void* memory, size_t bytes, int32_t device, void* stream);
} kfuse_engine_options;

/* The config and the options may be null. */
KFUSE_C_API kfuse_status kfuse_engine_create(const kfuse_config* config,
                                             const kfuse_engine_options* options,
                                             kfuse_engine** engine);
/* Tensors and contexts may outlive it. Like the other free functions, it takes null. */
KFUSE_C_API void kfuse_engine_free(kfuse_engine* engine);
KFUSE_C_API kfuse_status kfuse_engine_config(const kfuse_engine* engine, kfuse_config* config);
KFUSE_C_API kfuse_status kfuse_engine_set_config(const kfuse_engine* engine,
                                                 const kfuse_config* config);
KFUSE_C_API kfuse_status kfuse_engine_stats(const kfuse_engine* engine, kfuse_stats* stats);
KFUSE_C_API kfuse_status kfuse_engine_reset_stats(const kfuse_engine* engine);
KFUSE_C_API kfuse_status kfuse_engine_trim(const kfuse_engine* engine);

KFUSE_C_API kfuse_status kfuse_context_create(const kfuse_engine* engine, kfuse_device device,
                                              void* stream, kfuse_context** context);
KFUSE_C_API void kfuse_context_free(kfuse_context* context);
/* This thread records into the context until it calls kfuse_context_leave. The pairs nest. */
KFUSE_C_API kfuse_status kfuse_context_enter(const kfuse_context* context);
KFUSE_C_API kfuse_status kfuse_context_leave(void);

/* ---- Tensors ---- */

enum {
  KFUSE_OPERAND_NONE,
  KFUSE_OPERAND_TENSOR,
  KFUSE_OPERAND_REAL,
  KFUSE_OPERAND_INTEGER,
  KFUSE_OPERAND_BOOL
};

/* A tensor or a plain number. Make one with the functions below. */
typedef struct kfuse_operand {
  int32_t kind;
  const kfuse_tensor* tensor;
  double real;
  int64_t integer;
} kfuse_operand;

KFUSE_C_API kfuse_operand kfuse_operand_tensor(const kfuse_tensor* tensor);
KFUSE_C_API kfuse_operand kfuse_operand_real(double value);
KFUSE_C_API kfuse_operand kfuse_operand_integer(int64_t value);
KFUSE_C_API kfuse_operand kfuse_operand_bool(bool value);
KFUSE_C_API kfuse_operand kfuse_operand_none(void);

/* Where a tensor's elements lie. Strides are in elements. */
typedef struct kfuse_view {
  void* data;
  kfuse_dtype dtype;
  kfuse_device device;
  int32_t ndim;
  int64_t shape[8];
  int64_t strides[8];
} kfuse_view;

/* Copies row-major elements from the CPU's memory. */
KFUSE_C_API kfuse_status kfuse_tensor_create(const kfuse_engine* engine, const void* data,
                                             kfuse_dtype dtype, const int64_t* shape, size_t ndim,
                                             kfuse_tensor** out);
/* Null strides mean row-major. `release` may be null, and is not called if this fails. */
KFUSE_C_API kfuse_status kfuse_borrow(const kfuse_engine* engine, void* data, kfuse_dtype dtype,
                                      const int64_t* shape, const int64_t* strides, size_t ndim,
                                      bool read_only, void (*release)(void* user), void* user,
                                      kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_full(const kfuse_engine* engine, const int64_t* shape, size_t ndim,
                                    kfuse_operand value, kfuse_dtype dtype, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_arange(const kfuse_engine* engine, kfuse_operand start,
                                      kfuse_operand stop, kfuse_operand step, kfuse_dtype dtype,
                                      kfuse_tensor** out);
/* Another handle to the same value. */
KFUSE_C_API kfuse_status kfuse_tensor_share(const kfuse_tensor* tensor, kfuse_tensor** out);
KFUSE_C_API void kfuse_tensor_free(kfuse_tensor* tensor);

/* It evaluates nothing, and leaves `data` and the strides zero. */
KFUSE_C_API kfuse_status kfuse_tensor_describe(const kfuse_tensor* tensor, kfuse_view* view);
KFUSE_C_API kfuse_status kfuse_tensor_memory(const kfuse_tensor* tensor, kfuse_view* view);
/* Evaluates, and copies the elements out in row-major order. `bytes` must be their size. */
KFUSE_C_API kfuse_status kfuse_tensor_read(const kfuse_tensor* tensor, void* destination,
                                           size_t bytes);
/* Evaluates, and gives the elements as NumPy prints them. Free the text with kfuse_string_free. */
KFUSE_C_API kfuse_status kfuse_tensor_to_string(const kfuse_tensor* tensor, char** text);
KFUSE_C_API kfuse_status kfuse_tensor_to_device(const kfuse_tensor* tensor, kfuse_device device,
                                                kfuse_tensor** out);

/* On success these two take over `managed`. */
KFUSE_C_API kfuse_status kfuse_from_dlpack(const kfuse_engine* engine,
                                           struct DLManagedTensorVersioned* managed,
                                           kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_from_legacy_dlpack(const kfuse_engine* engine,
                                                  struct DLManagedTensor* managed,
                                                  kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_to_dlpack(const kfuse_tensor* tensor,
                                         struct DLManagedTensorVersioned** out);
KFUSE_C_API kfuse_status kfuse_to_legacy_dlpack(const kfuse_tensor* tensor,
                                                struct DLManagedTensor** out);

/* ---- Evaluation ---- */

KFUSE_C_API kfuse_status kfuse_eval(const kfuse_engine* engine, kfuse_tensor* const* tensors,
                                    size_t count);
KFUSE_C_API kfuse_status kfuse_eval_into(const kfuse_engine* engine,
                                         kfuse_tensor* const* destinations,
                                         kfuse_tensor* const* values, size_t count);
KFUSE_C_API kfuse_status kfuse_settle(const kfuse_engine* engine, const void* data, size_t bytes);
KFUSE_C_API kfuse_status kfuse_synchronize(const kfuse_engine* engine);
/* Free the text with kfuse_string_free. */
KFUSE_C_API kfuse_status kfuse_explain(const kfuse_engine* engine, kfuse_tensor* const* tensors,
                                       size_t count, char** text);
KFUSE_C_API kfuse_status kfuse_explain_dot(const kfuse_engine* engine, kfuse_tensor* const* tensors,
                                           size_t count, char** text);
/* The same for kfuse_eval_into. */
KFUSE_C_API kfuse_status kfuse_explain_into(const kfuse_engine* engine,
                                            kfuse_tensor* const* destinations,
                                            kfuse_tensor* const* values, size_t count, char** text);
KFUSE_C_API kfuse_status kfuse_explain_into_dot(const kfuse_engine* engine,
                                                kfuse_tensor* const* destinations,
                                                kfuse_tensor* const* values, size_t count,
                                                char** text);

/* ---- External ops ---- */

typedef struct kfuse_external_call {
  size_t struct_size;
  const kfuse_view* inputs;
  size_t input_count;
  const kfuse_view* outputs;
  size_t output_count;
  void* stream;
} kfuse_external_call;

/* Returns null, or else a message that says why it failed, which kfuse copies at once. */
typedef const char* (*kfuse_external_function)(void* user, const kfuse_external_call* call);

/* Records the gradient of each input in `results`, or leaves it null for zero. `gradients` are the
 * outputs'. The handles that it is given are kfuse's, and kfuse frees those in `results`. */
typedef kfuse_status (*kfuse_gradient_function)(void* user, kfuse_tensor* const* inputs,
                                                kfuse_tensor* const* outputs,
                                                kfuse_tensor* const* gradients,
                                                kfuse_tensor** results);

typedef struct kfuse_external_op {
  size_t struct_size;
  const char* name;
  kfuse_external_function cpu;
  kfuse_external_function cuda;
  void* user;
  /* May be null. Called once, when no function can be any more, even if kfuse_call fails. */
  void (*release)(void* user);
  kfuse_gradient_function gradient; /* May be null. */
} kfuse_external_op;

typedef int32_t kfuse_layout;
enum { KFUSE_LAYOUT_CONTIGUOUS, KFUSE_LAYOUT_STRIDED };

typedef struct kfuse_external_input {
  const kfuse_tensor* tensor;
  kfuse_layout layout;
} kfuse_external_input;

typedef struct kfuse_external_output {
  const int64_t* shape;
  size_t ndim;
  kfuse_dtype dtype;
} kfuse_external_output;

/* `results` has room for `output_count` handles. */
KFUSE_C_API kfuse_status kfuse_call(const kfuse_engine* engine, const kfuse_external_op* op,
                                    const kfuse_external_input* inputs, size_t input_count,
                                    const kfuse_external_output* outputs, size_t output_count,
                                    kfuse_tensor** results);

/* ---- Records of launches ----
 *
 * From here to the ops, a figure that is absent is NaN if it is a double, and -1 if an integer. A
 * list comes through a function of yours, one item to a call, with no lock held. The item and its
 * strings last until that returns. */

typedef struct kfuse_throughput {
  double gb_per_second;
  double bandwidth_share;
  double estimated_gflop_per_second;
  double estimated_compute_share;
} kfuse_throughput;

typedef int32_t kfuse_record_kind;
enum { KFUSE_RECORD_KERNEL, KFUSE_RECORD_EXTERNAL, KFUSE_RECORD_COMPILATION };

typedef struct kfuse_launch_record {
  size_t struct_size;
  kfuse_record_kind kind;
  const char* name;
  uint64_t kernel_id;
  const char* device;
  int64_t track;
  const char* label; /* This and the shapes may be null in a record that is submitted. */
  const char* shapes;
  double start_seconds;
  double seconds;
  int64_t elements;
  int64_t bytes;
  int64_t estimated_flops;
  kfuse_throughput throughput;
  int64_t grid;
  int64_t block;
  int64_t shared_bytes;
  int64_t registers;
  double estimated_occupancy;
  int64_t threads;
  int64_t vector_width;
} kfuse_launch_record;

/* A kernel on "cpu" with every figure absent that can be. Start from it, since 0 is a figure. */
KFUSE_C_API kfuse_status kfuse_launch_record_default(kfuse_launch_record* record, size_t size);
KFUSE_C_API kfuse_status kfuse_engine_submit(const kfuse_engine* engine,
                                             const kfuse_launch_record* record);
KFUSE_C_API kfuse_status kfuse_engine_peak(const kfuse_engine* engine, kfuse_device device,
                                           double* gb_per_second, double* gflop_per_second);
KFUSE_C_API kfuse_status kfuse_engine_set_peak(const kfuse_engine* engine, const char* device,
                                               double gb_per_second, double gflop_per_second);

/* ---- Profiler and timer ---- */

typedef struct kfuse_profiler kfuse_profiler;
typedef struct kfuse_timer kfuse_timer;

typedef struct kfuse_kernel_profile {
  size_t struct_size;
  kfuse_record_kind kind;
  const char* name;
  uint64_t kernel_id;
  const char* device;
  int64_t launches;
  double total_seconds;
  double mean_seconds;
  double min_seconds;
  double max_seconds;
  int64_t total_bytes;
  kfuse_throughput throughput;
} kfuse_kernel_profile;

typedef struct kfuse_device_profile {
  size_t struct_size;
  const char* device;
  double busy_seconds;
  double utilization;
  kfuse_throughput throughput;
  double peak_gb_per_second;
  double peak_gflop_per_second;
} kfuse_device_profile;

typedef struct kfuse_profile_totals {
  size_t struct_size;
  double wall_seconds;
  int64_t launches;
  double kernel_seconds;
  int64_t external_calls;
  double external_seconds;
  int64_t compilations;
  double compile_seconds;
  int64_t bytes;
  double last_kernel_seconds;
  int64_t dropped_records;
  int64_t untimed_launches;
  double record_seconds;
  double plan_seconds;
  double launch_seconds;
} kfuse_profile_totals;

/* The ops that this thread records carry the name until it calls kfuse_label_leave. The pairs nest.
 */
KFUSE_C_API kfuse_status kfuse_label_enter(const char* name);
KFUSE_C_API kfuse_status kfuse_label_leave(void);

#define KFUSE_DEFAULT_MAX_RECORDS 100000
/* It is not started. It may outlive the engine's handle, and stops when it is freed. */
KFUSE_C_API kfuse_status kfuse_profiler_create(const kfuse_engine* engine, int64_t max_records,
                                               kfuse_profiler** profiler);
KFUSE_C_API void kfuse_profiler_free(kfuse_profiler* profiler);
KFUSE_C_API kfuse_status kfuse_profiler_add_engine(const kfuse_profiler* profiler,
                                                   const kfuse_engine* engine);
KFUSE_C_API kfuse_status kfuse_profiler_start(const kfuse_profiler* profiler);
KFUSE_C_API kfuse_status kfuse_profiler_stop(const kfuse_profiler* profiler);
KFUSE_C_API kfuse_status kfuse_profiler_is_running(const kfuse_profiler* profiler, bool* running);
KFUSE_C_API kfuse_status kfuse_profiler_clear(const kfuse_profiler* profiler);
KFUSE_C_API kfuse_status kfuse_profiler_records(const kfuse_profiler* profiler,
                                                void (*visit)(void* user,
                                                              const kfuse_launch_record* record),
                                                void* user);
KFUSE_C_API kfuse_status kfuse_profiler_kernels(const kfuse_profiler* profiler,
                                                void (*visit)(void* user,
                                                              const kfuse_kernel_profile* kernel),
                                                void* user);
KFUSE_C_API kfuse_status kfuse_profiler_devices(const kfuse_profiler* profiler,
                                                void (*visit)(void* user,
                                                              const kfuse_device_profile* device),
                                                void* user);
KFUSE_C_API kfuse_status kfuse_profiler_totals(const kfuse_profiler* profiler,
                                               kfuse_profile_totals* totals);
/* Free the text with kfuse_string_free. */
KFUSE_C_API kfuse_status kfuse_profiler_summary(const kfuse_profiler* profiler, char** text);
KFUSE_C_API kfuse_status kfuse_profiler_save_trace(const kfuse_profiler* profiler,
                                                   const char* path);

/* A null context means the one that this thread records into. */
KFUSE_C_API kfuse_status kfuse_timer_create(const kfuse_engine* engine,
                                            const kfuse_context* context, kfuse_timer** timer);
KFUSE_C_API void kfuse_timer_free(kfuse_timer* timer);
KFUSE_C_API kfuse_status kfuse_timer_start(kfuse_timer* timer);
KFUSE_C_API kfuse_status kfuse_timer_stop(kfuse_timer* timer);
KFUSE_C_API kfuse_status kfuse_timer_is_ready(const kfuse_timer* timer, bool* ready);
KFUSE_C_API kfuse_status kfuse_timer_seconds(kfuse_timer* timer, double* seconds);

/* ---- Monitor ---- */

typedef struct kfuse_monitor kfuse_monitor;

typedef struct kfuse_monitor_options {
  size_t struct_size;
  int64_t window_samples;
  int64_t min_samples;
  double trend_change;
  double degradation_ratio;
  double critical_ratio;
  double slowdown_ratio;
  double sustain_seconds;
  double min_lost_share;
  double min_bandwidth_share;
  double min_occupancy;
  double short_launch_seconds;
  double max_variation;
  double quiet_seconds;
} kfuse_monitor_options;

typedef int32_t kfuse_trend;
enum { KFUSE_TREND_INSUFFICIENT, KFUSE_TREND_STABLE, KFUSE_TREND_IMPROVING, KFUSE_TREND_DEGRADING };

typedef struct kfuse_kernel_window {
  size_t struct_size;
  const char* name;
  uint64_t kernel_id;
  const char* device;
  int64_t size_class;
  int64_t count;
  kfuse_trend trend;
  double mean_seconds;
  double min_seconds;
  double max_seconds;
  double stddev_seconds;
  double estimated_occupancy;
  kfuse_throughput throughput;
} kfuse_kernel_window;

typedef int32_t kfuse_alert_type;
enum {
  KFUSE_ALERT_DEGRADATION,
  KFUSE_ALERT_LOW_BANDWIDTH,
  KFUSE_ALERT_LOW_OCCUPANCY,
  KFUSE_ALERT_HIGH_VARIATION,
  KFUSE_ALERT_UNEXPECTED_SLOWDOWN,
  KFUSE_ALERT_CALLBACK_FAILED
};

typedef int32_t kfuse_severity;
enum { KFUSE_SEVERITY_INFO, KFUSE_SEVERITY_WARNING, KFUSE_SEVERITY_CRITICAL };

typedef struct kfuse_alert {
  size_t struct_size;
  kfuse_alert_type type;
  kfuse_severity severity;
  const char* name;
  uint64_t kernel_id;
  const char* device;
  int64_t elements;
  const char* message;
  double time_seconds;
} kfuse_alert;

typedef struct kfuse_live_metrics {
  size_t struct_size;
  int64_t operations;
  double busy_seconds;
  double operations_per_second;
  double utilization;
  double gb_per_second;
  double estimated_gflop_per_second;
  int64_t dropped_alerts;
  int64_t untimed_launches;
} kfuse_live_metrics;

typedef void (*kfuse_alert_function)(void* user, const kfuse_alert* alert);

KFUSE_C_API kfuse_status kfuse_monitor_options_default(kfuse_monitor_options* options, size_t size);
/* The options may be null. It is not started, and stops when it is freed. */
KFUSE_C_API kfuse_status kfuse_monitor_create(const kfuse_engine* engine,
                                              const kfuse_monitor_options* options,
                                              kfuse_monitor** monitor);
KFUSE_C_API void kfuse_monitor_free(kfuse_monitor* monitor);
KFUSE_C_API kfuse_status kfuse_monitor_add_engine(const kfuse_monitor* monitor,
                                                  const kfuse_engine* engine);
KFUSE_C_API kfuse_status kfuse_monitor_start(const kfuse_monitor* monitor);
KFUSE_C_API kfuse_status kfuse_monitor_stop(const kfuse_monitor* monitor);
KFUSE_C_API kfuse_status kfuse_monitor_is_running(const kfuse_monitor* monitor, bool* running);
KFUSE_C_API kfuse_status kfuse_monitor_clear(const kfuse_monitor* monitor);
KFUSE_C_API kfuse_status kfuse_monitor_get_options(const kfuse_monitor* monitor,
                                                   kfuse_monitor_options* options);
KFUSE_C_API kfuse_status kfuse_monitor_set_options(const kfuse_monitor* monitor,
                                                   const kfuse_monitor_options* options);
/* Either function may be null. `release` is called once, when the callback can be called no more
 * and no call of it is in progress, even if this fails. */
KFUSE_C_API kfuse_status kfuse_monitor_on_alert(const kfuse_monitor* monitor,
                                                kfuse_alert_function callback,
                                                void (*release)(void* user), void* user);
KFUSE_C_API kfuse_status kfuse_monitor_take_alerts(const kfuse_monitor* monitor,
                                                   kfuse_alert_function visit, void* user);
KFUSE_C_API kfuse_status kfuse_monitor_windows(const kfuse_monitor* monitor,
                                               void (*visit)(void* user,
                                                             const kfuse_kernel_window* window),
                                               void* user);
KFUSE_C_API kfuse_status kfuse_monitor_metrics(const kfuse_monitor* monitor,
                                               kfuse_live_metrics* metrics);
KFUSE_C_API kfuse_status kfuse_monitor_predicted_seconds(const kfuse_monitor* monitor,
                                                         const char* name, const char* device,
                                                         int64_t elements, uint64_t kernel_id,
                                                         double* seconds);
KFUSE_C_API kfuse_status kfuse_monitor_to_json(const kfuse_monitor* monitor, char** json);

/* ---- Device selection. Lists and absent figures are as for the profiler. ---- */

typedef int32_t kfuse_strategy;
enum {
  KFUSE_STRATEGY_OFF,
  KFUSE_STRATEGY_FASTEST,
  KFUSE_STRATEGY_BALANCED,
  KFUSE_STRATEGY_ENERGY_EFFICIENT,
  KFUSE_STRATEGY_PREFER
};

typedef struct kfuse_device_watts {
  const char* device;
  double watts;
} kfuse_device_watts;

/* Zero in any field means its default. */
typedef struct kfuse_selection_config {
  size_t struct_size;
  kfuse_strategy strategy;
  const char* preferred;
  const char* const* devices;
  size_t device_count;
  const kfuse_device_watts* watts;
  size_t watts_count;
} kfuse_selection_config;

typedef struct kfuse_workload_profile {
  size_t struct_size;
  const char* name;
  uint64_t kernel_id;
  int64_t elements;
  int64_t bytes;
  double estimated_flops_per_byte;
  int64_t parallelism;
} kfuse_workload_profile;

typedef struct kfuse_device_score {
  size_t struct_size;
  const char* device;
  double launch_seconds;
  double gb_per_second;
  double gflop_per_second;
  double copy_seconds;
  double copy_gb_per_second;
  double score;
} kfuse_device_score;

typedef struct kfuse_performance_entry {
  size_t struct_size;
  const char* device;
  const char* name;
  uint64_t kernel_id;
  int64_t runs;
  int64_t bytes;
  double seconds;
} kfuse_performance_entry;

typedef void (*kfuse_performance_visitor)(void* user, const kfuse_performance_entry* entry);

KFUSE_C_API kfuse_status kfuse_engine_selection(const kfuse_engine* engine,
                                                void (*visit)(void* user,
                                                              const kfuse_selection_config* config),
                                                void* user);
KFUSE_C_API kfuse_status kfuse_engine_set_selection(const kfuse_engine* engine,
                                                    const kfuse_selection_config* config);
KFUSE_C_API kfuse_status kfuse_engine_calibrate(const kfuse_engine* engine,
                                                void (*visit)(void* user,
                                                              const kfuse_device_score* score),
                                                void* user);
KFUSE_C_API kfuse_status kfuse_engine_workloads(
    const kfuse_engine* engine, kfuse_tensor* const* tensors, size_t count,
    void (*visit)(void* user, const kfuse_workload_profile* workload), void* user);

KFUSE_C_API kfuse_status kfuse_database_entries(const kfuse_engine* engine,
                                                kfuse_performance_visitor visit, void* user);
/* For a workload's `kernel_id` and `bytes`. A null device means the best one. If there is no such
 * entry, `visit` is not called. */
KFUSE_C_API kfuse_status kfuse_database_find(const kfuse_engine* engine, uint64_t kernel_id,
                                             int64_t bytes, const char* device,
                                             kfuse_performance_visitor visit, void* user);
KFUSE_C_API kfuse_status kfuse_database_save(const kfuse_engine* engine, const char* path);
KFUSE_C_API kfuse_status kfuse_database_load(const kfuse_engine* engine, const char* path);
KFUSE_C_API kfuse_status kfuse_database_clear(const kfuse_engine* engine);

/* ---- Ops ---- */

/* Written from detail/op_lists.hpp: begin. */
KFUSE_C_API kfuse_status kfuse_negative(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_abs(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_sign(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_square(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_reciprocal(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_floor(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_ceil(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_trunc(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_round(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_logical_not(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_bitwise_invert(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_isnan(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_isinf(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_isfinite(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_exp(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_expm1(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_log(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_log1p(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_sqrt(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_rsqrt(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_sin(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_cos(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_tanh(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_erf(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_sigmoid(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_relu(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_silu(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_softplus(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_tan(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_asin(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_acos(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_atan(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_sinh(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_cosh(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_asinh(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_acosh(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_atanh(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_log2(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_log10(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_signbit(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_real(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_imag(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_conj(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_add(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_subtract(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_multiply(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_divide(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_floor_divide(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_remainder(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_pow(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_minimum(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_maximum(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_equal(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_not_equal(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_less(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_less_equal(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_greater(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_greater_equal(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_logical_and(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_logical_or(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_logical_xor(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_bitwise_and(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_bitwise_or(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_bitwise_xor(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_bitwise_left_shift(kfuse_operand a, kfuse_operand b,
                                                  kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_bitwise_right_shift(kfuse_operand a, kfuse_operand b,
                                                   kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_atan2(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_logaddexp(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_hypot(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_copysign(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_nextafter(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_make_complex(kfuse_operand a, kfuse_operand b, kfuse_tensor** out);
/* Written from detail/op_lists.hpp: end. */

/* Either bound may be kfuse_operand_none(). */
KFUSE_C_API kfuse_status kfuse_clip(const kfuse_tensor* x, kfuse_operand min, kfuse_operand max,
                                    kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_where(const kfuse_tensor* condition, kfuse_operand a,
                                     kfuse_operand b, kfuse_tensor** out);
/* The same value, through which no gradient passes. */
KFUSE_C_API kfuse_status kfuse_stop_gradient(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_astype(const kfuse_tensor* x, kfuse_dtype dtype, kfuse_tensor** out);
typedef int32_t kfuse_approximate;
enum { KFUSE_APPROXIMATE_NONE, KFUSE_APPROXIMATE_TANH };
KFUSE_C_API kfuse_status kfuse_gelu(const kfuse_tensor* x, kfuse_approximate approximate,
                                    kfuse_tensor** out);

/* As a count of axes, this means all of them. */
#define KFUSE_ALL_AXES SIZE_MAX
KFUSE_C_API kfuse_status kfuse_sum(const kfuse_tensor* x, const int64_t* axes, size_t count,
                                   bool keepdims, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_mean(const kfuse_tensor* x, const int64_t* axes, size_t count,
                                    bool keepdims, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_prod(const kfuse_tensor* x, const int64_t* axes, size_t count,
                                    bool keepdims, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_max(const kfuse_tensor* x, const int64_t* axes, size_t count,
                                   bool keepdims, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_min(const kfuse_tensor* x, const int64_t* axes, size_t count,
                                   bool keepdims, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_any(const kfuse_tensor* x, const int64_t* axes, size_t count,
                                   bool keepdims, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_all(const kfuse_tensor* x, const int64_t* axes, size_t count,
                                   bool keepdims, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_var(const kfuse_tensor* x, const int64_t* axes, size_t count,
                                   bool keepdims, double correction, kfuse_tensor** out);
/* A null axis means the flattened tensor. */
KFUSE_C_API kfuse_status kfuse_argmax(const kfuse_tensor* x, const int64_t* axis, bool keepdims,
                                      kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_argmin(const kfuse_tensor* x, const int64_t* axis, bool keepdims,
                                      kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_softmax(const kfuse_tensor* x, int64_t axis, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_log_softmax(const kfuse_tensor* x, int64_t axis, kfuse_tensor** out);
/* The weight and the bias may be null. */
KFUSE_C_API kfuse_status kfuse_layer_norm(const kfuse_tensor* x, const kfuse_tensor* weight,
                                          const kfuse_tensor* bias, double eps, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_rms_norm(const kfuse_tensor* x, const kfuse_tensor* weight,
                                        double eps, kfuse_tensor** out);

/* Python's start:stop:step. INT64_MIN and INT64_MAX reach past either end. */
typedef struct kfuse_range {
  int64_t start;
  int64_t stop;
  int64_t step;
} kfuse_range;

KFUSE_C_API kfuse_status kfuse_reshape(const kfuse_tensor* x, const int64_t* shape, size_t ndim,
                                       kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_broadcast_to(const kfuse_tensor* x, const int64_t* shape,
                                            size_t ndim, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_permute_dims(const kfuse_tensor* x, const int64_t* axes,
                                            size_t count, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_matrix_transpose(const kfuse_tensor* x, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_squeeze(const kfuse_tensor* x, const int64_t* axes, size_t count,
                                       kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_flip(const kfuse_tensor* x, const int64_t* axes, size_t count,
                                    kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_expand_dims(const kfuse_tensor* x, int64_t axis, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_slice(const kfuse_tensor* x, const kfuse_range* ranges, size_t count,
                                     kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_slice_update(const kfuse_tensor* x, const kfuse_range* ranges,
                                            size_t count, kfuse_operand update, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_concat(kfuse_tensor* const* tensors, size_t count, int64_t axis,
                                      kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_stack(kfuse_tensor* const* tensors, size_t count, int64_t axis,
                                     kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_take(const kfuse_tensor* x, const kfuse_tensor* indices,
                                    int64_t axis, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_take_along_axis(const kfuse_tensor* x, const kfuse_tensor* indices,
                                               int64_t axis, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_sliding_window(const kfuse_tensor* x, int64_t size, int64_t axis,
                                              int64_t step, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_repeat(const kfuse_tensor* x, int64_t count, int64_t axis,
                                      kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_tile(const kfuse_tensor* x, const int64_t* counts, size_t ndim,
                                    kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_roll(const kfuse_tensor* x, int64_t shift, int64_t axis,
                                    kfuse_tensor** out);
typedef int32_t kfuse_pad_mode;
enum { KFUSE_PAD_CONSTANT, KFUSE_PAD_EDGE, KFUSE_PAD_REFLECT, KFUSE_PAD_SYMMETRIC, KFUSE_PAD_WRAP };
/* `value` is a number, or none for 0. */
KFUSE_C_API kfuse_status kfuse_pad(const kfuse_tensor* x, const int64_t* before,
                                   const int64_t* after, size_t ndim, kfuse_pad_mode mode,
                                   kfuse_operand value, kfuse_tensor** out);

KFUSE_C_API kfuse_status kfuse_cumulative_sum(const kfuse_tensor* x, int64_t axis, bool backward,
                                              kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_cumulative_prod(const kfuse_tensor* x, int64_t axis, bool backward,
                                               kfuse_tensor** out);

KFUSE_C_API kfuse_status kfuse_matmul(const kfuse_tensor* a, const kfuse_tensor* b,
                                      kfuse_tensor** out);

/* Each list has ndim - 2 numbers, one for each axis of the image, or is NULL for the default. So
   may bias be. padding_after is by default the same as padding. */
KFUSE_C_API kfuse_status kfuse_conv(const kfuse_tensor* x, const kfuse_tensor* weight,
                                    const kfuse_tensor* bias, const int64_t* stride,
                                    const int64_t* padding, const int64_t* padding_after,
                                    const int64_t* dilation, int64_t groups, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_conv_transpose(const kfuse_tensor* x, const kfuse_tensor* weight,
                                              const kfuse_tensor* bias, const int64_t* stride,
                                              const int64_t* padding, const int64_t* padding_after,
                                              const int64_t* dilation, int64_t groups,
                                              const int64_t* output_padding, kfuse_tensor** out);

/* See Quantized in ops.hpp. offsets may be NULL. With `halves`, each byte of 4-bit values has one
   from each half of its group, and otherwise two neighbours. A group_size of 0 is a whole row, and
   out has room for the values and the scales. */
KFUSE_C_API kfuse_status kfuse_quantize(const kfuse_tensor* x, int32_t bits, int64_t group_size,
                                        bool halves, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_dequantize(const kfuse_tensor* values, const kfuse_tensor* scales,
                                          const kfuse_tensor* offsets, int32_t bits, bool halves,
                                          kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_quantized_matmul(const kfuse_tensor* x, const kfuse_tensor* values,
                                                const kfuse_tensor* scales,
                                                const kfuse_tensor* offsets, int32_t bits,
                                                bool halves, kfuse_tensor** out);

/* mask and scale may be NULL. */
KFUSE_C_API kfuse_status kfuse_attention(const kfuse_tensor* q, const kfuse_tensor* k,
                                         const kfuse_tensor* v, const kfuse_tensor* mask,
                                         bool causal, const double* scale, kfuse_tensor** out);

KFUSE_C_API kfuse_status kfuse_sort(const kfuse_tensor* x, int64_t axis, bool descending,
                                    kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_argsort(const kfuse_tensor* x, int64_t axis, bool descending,
                                       kfuse_tensor** out);
/* `out` has room for two: the values, and then their positions. */
KFUSE_C_API kfuse_status kfuse_top_k(const kfuse_tensor* x, int64_t k, int64_t axis, bool largest,
                                     kfuse_tensor** out);

KFUSE_C_API kfuse_status kfuse_scatter(const kfuse_tensor* x, const kfuse_tensor* indices,
                                       kfuse_operand values, int64_t axis, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_scatter_add(const kfuse_tensor* x, const kfuse_tensor* indices,
                                           kfuse_operand values, int64_t axis, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_index_put(const kfuse_tensor* x, const kfuse_tensor* indices,
                                         kfuse_operand values, int64_t axis, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_index_add(const kfuse_tensor* x, const kfuse_tensor* indices,
                                         kfuse_operand values, int64_t axis, kfuse_tensor** out);

KFUSE_C_API kfuse_status kfuse_random_uniform(const kfuse_tensor* key, const int64_t* shape,
                                              size_t ndim, kfuse_dtype dtype, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_random_normal(const kfuse_tensor* key, const int64_t* shape,
                                             size_t ndim, kfuse_dtype dtype, kfuse_tensor** out);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif
