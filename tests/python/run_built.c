/* Runs the built program `model` for the tests:  run_built FILE THREADS RUN...
 *
 * A RUN is a file with, for each input that is no state, its extents as int64s and its elements,
 * and then the integers. The results' elements go to the standard output. It makes no memory
 * executable, and the system is told to see to that. */

#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier, readability-identifier-naming) */

#include <kfuse/built.h>

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum { most_tensors = 256 };

extern const kfuse_built model_kfuse_built;

static long held_bytes, allocations, parallel_loops;

static void check(kfuse_status status) {
  if (status == KFUSE_OK) return;
  fprintf(stderr, "%s\n", kfuse_last_error());
  exit(1);
}

static void forbid_new_code(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 1, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const struct sock_fprog filter = {sizeof rules / sizeof rules[0], rules};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
  if (mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
    fputs("new code is denied\n", stderr);
}

static void* allocate(void* user, size_t bytes, size_t alignment) {
  (void)user;
  held_bytes += (long)bytes;
  ++allocations;
  return aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
}

static void deallocate(void* user, void* memory, size_t bytes) {
  (void)user;
  held_bytes -= (long)bytes;
  free(memory);
}

static void backwards(void* user, int32_t count, void (*body)(const void*, int32_t),
                      const void* work) {
  (void)user;
  ++parallel_loops;
  while (count-- > 0) body(work, count);
}

static size_t bytes_of(kfuse_dtype dtype, const int64_t* shape, size_t ndim) {
  static const size_t sizes[] = {1, 1, 4, 8, 2, 2, 4, 8, 1, 2, 2, 4, 8, 8, 16};
  size_t bytes = sizes[dtype];
  while (ndim-- > 0) bytes *= (size_t)shape[ndim];
  return bytes;
}

static void take(FILE* file, void* data, size_t bytes) {
  if (fread(data, 1, bytes, file) != bytes) exit(2);
}

static void run(const kfuse_engine* engine, const kfuse_program* program, FILE* file,
                kfuse_tensor** inputs) {
  size_t input_count = 0;
  size_t size_count = 0;
  size_t result_count = 0;
  check(kfuse_program_counts(program, &input_count, &size_count, &result_count));
  for (size_t i = 0; i < input_count; ++i) {
    kfuse_parameter input = {.struct_size = sizeof input};
    check(kfuse_program_input(program, i, &input));
    if (input.is_state && inputs[i] == NULL) check(kfuse_program_new_state(program, i, &inputs[i]));
    if (input.is_state) continue;
    take(file, input.example, input.ndim * sizeof(int64_t));
    const size_t bytes = bytes_of(input.dtype, input.example, input.ndim);
    void* data = malloc(bytes + 1);
    take(file, data, bytes);
    kfuse_tensor_free(inputs[i]);
    check(kfuse_borrow(engine, data, input.dtype, input.example, NULL, input.ndim, true, free, data,
                       &inputs[i]));
  }
  kfuse_size sizes[most_tensors];
  for (size_t i = 0; i < size_count; ++i) {
    int64_t value = 0;
    take(file, &value, sizeof value);
    sizes[i] = kfuse_size_of(value);
  }
  kfuse_tensor* results[most_tensors];
  check(kfuse_program_run(program, inputs, input_count, sizes, size_count, results, result_count));
  for (size_t i = 0; i < result_count; ++i) {
    kfuse_view view;
    check(kfuse_tensor_describe(results[i], &view));
    const size_t bytes = bytes_of(view.dtype, view.shape, (size_t)view.ndim);
    void* data = malloc(bytes + 1);
    check(kfuse_tensor_read(results[i], data, bytes));
    fwrite(data, 1, bytes, stdout);
    free(data);
    kfuse_tensor_free(results[i]);
  }
}

int main(int count, char** arguments) {
  forbid_new_code();
  const kfuse_engine_options lent = {.struct_size = sizeof lent,
                                     .threads = (int32_t)strtol(arguments[2], NULL, 10),
                                     .parallel_for = backwards,
                                     .allocate = allocate,
                                     .deallocate = deallocate};
  kfuse_engine* engine = NULL;
  kfuse_program* program = NULL;
  const char* target = NULL;
  check(kfuse_built_open(&model_kfuse_built, strcmp(arguments[1], "-") != 0 ? arguments[1] : NULL,
                         lent.threads > 0 ? &lent : NULL, &engine, &program));
  check(kfuse_built_target(&model_kfuse_built, &target));
  kfuse_tensor* inputs[most_tensors] = {NULL};
  for (int i = 3; i < count; ++i) {
    FILE* file = fopen(arguments[i], "rb");
    if (file == NULL) return 2;
    run(engine, program, file, inputs);
    fclose(file);
  }
  for (size_t i = 0; i < most_tensors; ++i) kfuse_tensor_free(inputs[i]);
  kfuse_program_free(program);
  kfuse_engine_free(engine);
  fprintf(stderr, "target %s, %ld loops, %ld allocations, %ld bytes held\n", target, parallel_loops,
          allocations, held_bytes);
  return 0;
}
