/* CUDA kernels and their occupancy, in C. The rules of kfuse.h hold, and each function does what
 * its namesake in occupancy.hpp or cuda.hpp does. Only kfuse_cuda_devices needs a GPU. */

#ifndef KFUSE_CUDA_H
#define KFUSE_CUDA_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size) */

#include <kfuse/kfuse.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Devices ---- */

typedef struct kfuse_cuda_device {
  size_t struct_size;
  char name[256];
  int32_t architecture; /* 90 for sm_90. */
  int32_t sm_count;
  int32_t max_threads_per_block;
  int32_t max_threads_per_sm;
  int32_t max_blocks_per_sm;
  int32_t registers_per_sm;
  int32_t shared_bytes_per_sm;
  int32_t reserved_shared_bytes_per_block;
} kfuse_cuda_device;

/* A typical card of an architecture, such as "sm_90". */
KFUSE_C_API kfuse_status kfuse_cuda_device_of(const char* architecture, kfuse_cuda_device* device);
/* What the driver says of each GPU. It fails, with the cause, if there is none. */
KFUSE_C_API kfuse_status kfuse_cuda_devices(void (*visit)(void* user,
                                                          const kfuse_cuda_device* device),
                                            void* user);

/* ---- Occupancy and launches, for any kernel ---- */

/* What a compiled kernel needs, as ptxas reports it. */
typedef struct kfuse_cuda_resources {
  int32_t registers;
  int32_t shared_bytes;
  int32_t shared_bytes_per_thread;
  int32_t local_bytes;
  int32_t constant_bytes;
} kfuse_cuda_resources;

typedef int32_t kfuse_cuda_factor;
enum {
  KFUSE_CUDA_FACTOR_REGISTERS,
  KFUSE_CUDA_FACTOR_SHARED_MEMORY,
  KFUSE_CUDA_FACTOR_THREADS_PER_BLOCK,
  KFUSE_CUDA_FACTOR_BLOCKS_PER_SM,
  KFUSE_CUDA_FACTOR_WARP_ALLOCATION
};

/* A resource that has no room for another block. */
typedef struct kfuse_cuda_limit {
  kfuse_cuda_factor factor;
  int64_t use;
  int64_t limit;
} kfuse_cuda_limit;

typedef struct kfuse_cuda_occupancy {
  size_t struct_size;
  kfuse_cuda_resources kernel;
  int32_t threads;
  int64_t registers_per_block;
  int64_t shared_bytes_per_block;
  int32_t max_active_blocks;
  int32_t max_blocks_per_sm;
  double theoretical;
  int32_t limit_count;
  kfuse_cuda_limit limits[8];
  int32_t best_block_size;
  int64_t min_grid_size;
} kfuse_cuda_occupancy;

KFUSE_C_API kfuse_status kfuse_cuda_analyze(const kfuse_cuda_device* device,
                                            const kfuse_cuda_resources* kernel, int32_t threads,
                                            kfuse_cuda_occupancy* occupancy);

typedef struct kfuse_cuda_heuristics {
  size_t struct_size;
  double target_occupancy;
  int32_t min_block_size;
  int32_t max_block_size;
  bool prefer_high_occupancy;
  bool dynamic_block_sizing;
  double register_weight;
  double shared_memory_weight;
} kfuse_cuda_heuristics;

typedef struct kfuse_cuda_request {
  size_t struct_size;
  const char* name; /* For messages. It may be null. */
  kfuse_cuda_resources kernel;
  int64_t items;
  int32_t threads_per_item;
  int32_t items_at_once;
} kfuse_cuda_request;

typedef struct kfuse_cuda_launch {
  int32_t block;
  int64_t grid;
  int32_t shared_bytes;
  double estimated_occupancy;
} kfuse_cuda_launch;

KFUSE_C_API kfuse_status kfuse_cuda_heuristics_default(kfuse_cuda_heuristics* heuristics,
                                                       size_t size);
/* The heuristics may be null. */
KFUSE_C_API kfuse_status kfuse_cuda_optimize(const kfuse_cuda_device* device,
                                             const kfuse_cuda_heuristics* heuristics,
                                             const kfuse_cuda_request* request,
                                             kfuse_cuda_launch* launch);

/* ---- kfuse's own kernels. These need NVRTC. The tensors may be anywhere, and stay lazy. ---- */

typedef struct kfuse_cuda_kernel {
  size_t struct_size;
  const char* name;
  const char* schedule;
  const char* source;
  const char* ptx;
  const void* cubin;
  size_t cubin_bytes;
  kfuse_cuda_resources resources;
  int32_t spill_bytes;
  kfuse_cuda_launch launch;
} kfuse_cuda_kernel;

/* Shows each kernel that evaluating the tensors together would launch. It lasts until `visit`
 * returns. */
KFUSE_C_API kfuse_status
kfuse_cuda_compile(kfuse_tensor* const* tensors, size_t count, const kfuse_cuda_device* device,
                   void (*visit)(void* user, const kfuse_cuda_kernel* kernel), void* user);
/* Free the text with kfuse_string_free. */
KFUSE_C_API kfuse_status kfuse_cuda_explain(kfuse_tensor* const* tensors, size_t count,
                                            const kfuse_cuda_device* device, char** text);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif
