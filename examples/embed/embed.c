/* Prints an embedding for each line of its input:  embed model.kfuse vocab.txt
 *
 * With EMBED_BUILT it runs the kernels of `kfuse build`. Without, it loads the file, and libkfuse
 * compiles them. Only the opening differs. */

#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier, readability-identifier-naming) */

#include "wordpiece.h"

#ifdef EMBED_BUILT
#include "encoder.h"
#else
#include <kfuse/program.h>
#endif

#include <stdio.h>
#include <stdlib.h>

enum { most_tokens = 512 };

static void check(kfuse_status status) {
  if (status == KFUSE_OK) return;
  fprintf(stderr, "%s\n", kfuse_last_error());
  exit(1);
}

static void print_embedding(const kfuse_engine* engine, const kfuse_program* program,
                            const int64_t* tokens, size_t count) {
  const int64_t shape[] = {1, (int64_t)count};
  kfuse_tensor* input = NULL;
  kfuse_tensor* embedding = NULL;
  check(kfuse_tensor_create(engine, tokens, KFUSE_INT64, shape, 2, &input));
  check(kfuse_program_run(program, &input, 1, NULL, 0, &embedding, 1));
  kfuse_view view;
  check(kfuse_tensor_memory(embedding, &view));
  if (view.dtype != KFUSE_FLOAT32 || view.ndim != 2 || view.shape[0] != 1) {
    fputs("The program gives no embedding.\n", stderr);
    exit(1);
  }
  for (int64_t i = 0; i < view.shape[1]; ++i)
    printf("%s%.8g", i > 0 ? " " : "", ((const float*)view.data)[i * view.strides[1]]);
  printf("\n");
  fflush(stdout);
  kfuse_tensor_free(embedding);
  kfuse_tensor_free(input);
}

int main(int count, char** arguments) {
  if (count != 3) {
    fputs("usage: embed MODEL VOCABULARY < SENTENCES\n", stderr);
    return 2;
  }
  kfuse_engine* engine = NULL;
  kfuse_program* program = NULL;
#ifdef EMBED_BUILT
  check(encoder_open(arguments[1], NULL, &engine, &program));
#else
  check(kfuse_engine_create(NULL, NULL, &engine));
  check(kfuse_program_load(engine, arguments[1], false, &program));
#endif
  struct Vocabulary* vocabulary = read_vocabulary(arguments[2]);
  if (vocabulary == NULL) {
    perror(arguments[2]);
    return 1;
  }
  char* line = NULL;
  size_t room = 0;
  size_t length = 1;
  while (length > 0 && getline(&line, &room, stdin) >= 0) {
    int64_t tokens[most_tokens];
    length = tokenize(vocabulary, line, tokens, most_tokens);
    if (length > 0) print_embedding(engine, program, tokens, length);
  }
  if (length == 0) fputs("A line is not UTF-8.\n", stderr);
  free(line);
  free_vocabulary(vocabulary);
  kfuse_program_free(program);
  kfuse_engine_free(engine);
  return length == 0;
}
