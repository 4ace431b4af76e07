/* Programs in C: a graph that is captured once, and run on inputs of any size. The rules of kfuse.h
 * hold, and each function does what its namesake in program.hpp does. */

#ifndef KFUSE_PROGRAM_H
#define KFUSE_PROGRAM_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size) */

#include <kfuse/kfuse.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Sizes ---- */

/* An integer that a program works out afresh in each run. Make one with the functions below. */
typedef struct kfuse_size {
  int64_t example; /* Its value. In a capture that is the example's. */
  uint64_t id;     /* kfuse's own. */
} kfuse_size;

KFUSE_C_API kfuse_size kfuse_size_of(int64_t value);
KFUSE_C_API kfuse_status kfuse_extent(const kfuse_tensor* x, int64_t axis, kfuse_size* out);
/* Division rounds down, and the remainder takes the divisor's sign. Overflow is an error. */
KFUSE_C_API kfuse_status kfuse_size_add(kfuse_size a, kfuse_size b, kfuse_size* out);
KFUSE_C_API kfuse_status kfuse_size_subtract(kfuse_size a, kfuse_size b, kfuse_size* out);
KFUSE_C_API kfuse_status kfuse_size_multiply(kfuse_size a, kfuse_size b, kfuse_size* out);
KFUSE_C_API kfuse_status kfuse_size_divide(kfuse_size a, kfuse_size b, kfuse_size* out);
KFUSE_C_API kfuse_status kfuse_size_remainder(kfuse_size a, kfuse_size b, kfuse_size* out);
KFUSE_C_API kfuse_status kfuse_size_larger_of(kfuse_size a, kfuse_size b, kfuse_size* out);
/* Fails unless the size is from `least` to `most`. A program checks that again in each run. */
KFUSE_C_API kfuse_status kfuse_require_size(kfuse_size size, kfuse_size least, kfuse_size most,
                                            const char* name);

/* ---- The ops that take sizes, for sizes that vary from run to run ---- */

/* As a kfuse_range. */
typedef struct kfuse_sized_range {
  kfuse_size start;
  kfuse_size stop;
  kfuse_size step;
} kfuse_sized_range;

typedef struct kfuse_sized_output {
  const kfuse_size* shape;
  size_t ndim;
  kfuse_dtype dtype;
} kfuse_sized_output;

KFUSE_C_API kfuse_status kfuse_sized_reshape(const kfuse_tensor* x, const kfuse_size* shape,
                                             size_t ndim, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_sized_broadcast_to(const kfuse_tensor* x, const kfuse_size* shape,
                                                  size_t ndim, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_sized_slice(const kfuse_tensor* x, const kfuse_sized_range* ranges,
                                           size_t count, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_sized_slice_update(const kfuse_tensor* x,
                                                  const kfuse_sized_range* ranges, size_t count,
                                                  kfuse_operand update, kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_sized_full(const kfuse_engine* engine, const kfuse_size* shape,
                                          size_t ndim, kfuse_operand value, kfuse_dtype dtype,
                                          kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_sized_arange(const kfuse_engine* engine, kfuse_size start,
                                            kfuse_size stop, kfuse_size step, kfuse_dtype dtype,
                                            kfuse_tensor** out);
/* A size as an int64 tensor of no axes, to compute with. */
KFUSE_C_API kfuse_status kfuse_sized_scalar(const kfuse_engine* engine, kfuse_size value,
                                            kfuse_tensor** out);
KFUSE_C_API kfuse_status kfuse_sized_call(const kfuse_engine* engine, const kfuse_external_op* op,
                                          const kfuse_external_input* inputs, size_t input_count,
                                          const kfuse_sized_output* outputs, size_t output_count,
                                          kfuse_tensor** results);

/* ---- Programs ---- */

typedef struct kfuse_program kfuse_program;

/* Records ops on `inputs`, and sets each of `results`. The inputs' handles are kfuse's, and last
 * until this returns. kfuse frees those in `results`, even if this fails. An input may be among
 * them. To fail, return the status of the call that failed. */
typedef kfuse_status (*kfuse_program_function)(void* user, kfuse_tensor* const* inputs,
                                               const kfuse_size* sizes, kfuse_tensor** results);

/* Calls `function` once, before it returns, on stand-ins for the examples. */
KFUSE_C_API kfuse_status kfuse_program_create(const kfuse_engine* engine,
                                              kfuse_tensor* const* examples, size_t example_count,
                                              const kfuse_size* sizes, size_t size_count,
                                              size_t result_count, kfuse_program_function function,
                                              void* user, kfuse_program** program);
KFUSE_C_API void kfuse_program_free(kfuse_program* program);
/* Gives the results evaluated. For shapes, strides and sizes that it has seen before, it replays
 * the launches and records nothing. */
KFUSE_C_API kfuse_status kfuse_program_run(const kfuse_program* program,
                                           kfuse_tensor* const* inputs, size_t input_count,
                                           const kfuse_size* sizes, size_t size_count,
                                           kfuse_tensor** results, size_t result_count);
/* Gives them lazy. */
KFUSE_C_API kfuse_status kfuse_program_record(const kfuse_program* program,
                                              kfuse_tensor* const* inputs, size_t input_count,
                                              const kfuse_size* sizes, size_t size_count,
                                              kfuse_tensor** results, size_t result_count);
/* Compiles all that such a run will need, and runs nothing. A lazy input stands for a contiguous
 * one. Call it for each size, on any thread. */
KFUSE_C_API kfuse_status kfuse_program_prepare(const kfuse_program* program,
                                               kfuse_tensor* const* inputs, size_t input_count,
                                               const kfuse_size* sizes, size_t size_count);

/* Free each text with kfuse_string_free. */
KFUSE_C_API kfuse_status kfuse_program_text(const kfuse_program* program, char** text);
/* The kernels of a run on its examples. */
KFUSE_C_API kfuse_status kfuse_program_explain(const kfuse_program* program, char** text);
/* Reads the text of a program that has no external ops. */
KFUSE_C_API kfuse_status kfuse_program_parse(const kfuse_engine* engine, const char* text,
                                             kfuse_tensor* const* constants, size_t constant_count,
                                             kfuse_program** program);

/* ---- Saving and loading. A program that calls external ops is refused. ---- */

/* Any file that was there is replaced whole, or not at all. */
KFUSE_C_API kfuse_status kfuse_program_save(const kfuse_program* program, const char* path);
/* It goes to the engine's current device. On the CPU its weights stay in the file, which is mapped.
 * With `verify` they are also read, and checked against the file's checksum. */
KFUSE_C_API kfuse_status kfuse_program_load(const kfuse_engine* engine, const char* path,
                                            bool verify, kfuse_program** program);
/* The same for a file's bytes, which it copies and verifies. */
KFUSE_C_API kfuse_status kfuse_program_from_bytes(const kfuse_engine* engine, const void* data,
                                                  size_t bytes, kfuse_program** program);

/* A tensor that a program takes or gives. The name lives as long as the program. */
typedef struct kfuse_parameter {
  size_t struct_size;
  const char* name;
  kfuse_dtype dtype;
  size_t ndim;
  int64_t example[8];
  bool is_written;
  bool is_state;
} kfuse_parameter;

/* Any of the pointers may be null. */
KFUSE_C_API kfuse_status kfuse_program_counts(const kfuse_program* program, size_t* inputs,
                                              size_t* sizes, size_t* results);
KFUSE_C_API kfuse_status kfuse_program_input(const kfuse_program* program, size_t index,
                                             kfuse_parameter* input);
KFUSE_C_API kfuse_status kfuse_program_result(const kfuse_program* program, size_t index,
                                              kfuse_parameter* result);
/* A new tensor with the first value of an input that is state, such as a KV cache. */
KFUSE_C_API kfuse_status kfuse_program_new_state(const kfuse_program* program, size_t index,
                                                 kfuse_tensor** out);

/* ---- Gradients. There is one for each of `argnums`, which are positions among the inputs. ---- */

/* Gives the gradients of the first result, which is one real number. */
KFUSE_C_API kfuse_status kfuse_program_grad(const kfuse_program* program, const size_t* argnums,
                                            size_t count, kfuse_program** out);
/* Gives all the results, and then those gradients. */
KFUSE_C_API kfuse_status kfuse_program_value_and_grad(const kfuse_program* program,
                                                      const size_t* argnums, size_t count,
                                                      kfuse_program** out);
/* The same, and after its inputs it takes a cotangent for each result. */
KFUSE_C_API kfuse_status kfuse_program_vjp(const kfuse_program* program, const size_t* argnums,
                                           size_t count, kfuse_program** out);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif
