/* The C form of experimental.hpp. Unlike kfuse.h, it may change from one release to the next. */

#ifndef KFUSE_EXPERIMENTAL_H
#define KFUSE_EXPERIMENTAL_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming) */

#include <kfuse/kfuse.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KFUSE_EXPERIMENTAL_OP_LIST_VERSION 1

typedef struct kfuse_experimental_op {
  const char* name;
  kfuse_dtype dtype;
  const int64_t* shape;
  size_t ndim;
  const int* operands;
  size_t operand_count;
  const int64_t* axes;
  size_t axis_count;
  const int64_t* starts; /* Of the ops that have these two, one for each axis. */
  const int64_t* steps;
  double real;
  int64_t integer;
} kfuse_experimental_op;

typedef struct kfuse_experimental_op_list {
  const kfuse_experimental_op* ops;
  size_t op_count;
  const kfuse_view* inputs;
  size_t input_count;
  const int* results; /* One for each output. */
  const kfuse_view* outputs;
  size_t output_count;
} kfuse_experimental_op_list;

typedef struct kfuse_experimental_executor {
  int32_t version; /* KFUSE_EXPERIMENTAL_OP_LIST_VERSION */
  const char* name;
  const char* const* ops;
  size_t op_count;
  const kfuse_dtype* dtypes;
  size_t dtype_count;
  void* user;
  /* Returns null, or else a message that says why it failed, which kfuse copies at once. */
  const char* (*run)(void* user, const kfuse_experimental_op_list* list);
  /* These two may be null. `release` is called once, when the others can be no more, even if adding
   * the executor fails, unless that is for its version. */
  void (*memory)(void* user, int64_t* free_bytes, int64_t* total_bytes);
  void (*release)(void* user);
} kfuse_experimental_executor;

KFUSE_C_API kfuse_status kfuse_experimental_add_executor(
    const kfuse_engine* engine, const kfuse_experimental_executor* executor);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
