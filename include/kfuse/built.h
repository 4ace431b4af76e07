/* The runtime for programs that `kfuse build` has compiled: libkfuse_runtime.a. It makes no code.
 * Link it in place of libkfuse.so, and not beside it.
 *
 * Of kfuse.h and program.h, it has the functions that running a program needs:
 *
 *   kfuse_last_error      kfuse_version          kfuse_engine_free      kfuse_engine_trim
 *   kfuse_tensor_create   kfuse_borrow           kfuse_tensor_share     kfuse_tensor_free
 *   kfuse_tensor_describe kfuse_tensor_memory    kfuse_tensor_read      kfuse_size_of
 *   kfuse_program_run     kfuse_program_counts   kfuse_program_input    kfuse_program_result
 *   kfuse_program_new_state                      kfuse_program_free */

#ifndef KFUSE_BUILT_H
#define KFUSE_BUILT_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming) */

#include <kfuse/program.h>

#define KFUSE_RUNTIME_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* The contents of an object file. Its header names it, and has a NAME_open that passes it on. */
typedef struct kfuse_built kfuse_built;

/* Gives an engine for the best target that this processor has, and the program on it. `path` is the
 * file that it was built from, or one that differs only in its weights' values. Null stands for one
 * that is embedded. The options may be null. */
KFUSE_RUNTIME_API kfuse_status kfuse_built_open(const kfuse_built* built, const char* path,
                                                const kfuse_engine_options* options,
                                                kfuse_engine** engine, kfuse_program** program);
/* The name of that target. The variable KFUSE_TARGET can choose another. */
KFUSE_RUNTIME_API kfuse_status kfuse_built_target(const kfuse_built* built, const char** name);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
