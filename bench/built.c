/* Times a built program for the race, and answers each line of its input with figures, as JSON. */

#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier, readability-identifier-naming) */

#include <kfuse/built.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { most_results = 8 };

extern const kfuse_built model_kfuse_built;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void check(kfuse_status status) {
  if (status == KFUSE_OK) return;
  fprintf(stderr, "%s\n", kfuse_last_error());
  exit(1);
}

static void* read_whole(const char* path) {
  FILE* file = fopen(path, "rb");
  const long bytes = file != NULL && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : 0;
  void* data = bytes > 0 && fseek(file, 0, SEEK_SET) == 0 ? malloc((size_t)bytes) : NULL;
  if (data == NULL || fread(data, (size_t)bytes, 1, file) != 1) exit(1);
  fclose(file);
  return data;
}

/* Returns the first number of the first result. */
static float run(const kfuse_program* program, kfuse_tensor* input) {
  size_t count = 0;
  kfuse_tensor* results[most_results] = {NULL};
  kfuse_view view;
  check(kfuse_program_counts(program, NULL, NULL, &count));
  check(kfuse_program_run(program, &input, 1, NULL, 0, results,
                          count < most_results ? count : most_results));
  check(kfuse_tensor_memory(results[0], &view));
  const float first = *(const float*)view.data;
  for (size_t i = 0; i < most_results; ++i) kfuse_tensor_free(results[i]);
  return first;
}

/* The arguments are the saved program, and a file with its input's elements. */
int main(int count, char** arguments) {
  char line[256];
  if (count != 3 || fgets(line, sizeof line, stdin) == NULL) return 1;
  void* data = read_whole(arguments[2]);
  double start = now();
  kfuse_engine* engine = NULL;
  kfuse_program* program = NULL;
  kfuse_parameter like = {.struct_size = sizeof like};
  kfuse_tensor* input = NULL;
  check(kfuse_built_open(&model_kfuse_built, arguments[1], NULL, &engine, &program));
  check(kfuse_program_input(program, 0, &like));
  check(kfuse_borrow(engine, data, like.dtype, like.example, NULL, like.ndim, true, free, data,
                     &input));
  const float first = run(program, input);
  printf("{\"first_seconds\": %g, \"value\": %.9g}\n", now() - start, first);
  while (fflush(stdout) == 0 && fgets(line, sizeof line, stdin) != NULL) {
    run(program, input);
    start = now();
    run(program, input);
    printf("%g\n", now() - start);
  }
  return 0;
}
