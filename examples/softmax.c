/* A scaled softmax from C, as one kernel that reads and writes the program's own arrays.
 *
 *   cc softmax.c $(pkg-config --cflags --libs kfuse) */

#include <kfuse/kfuse.h>
#include <stdio.h>
#include <stdlib.h>

static void check(kfuse_status status) {
  if (status == KFUSE_OK) return;
  fprintf(stderr, "%s\n", kfuse_last_error());
  exit(1);
}

int main(void) {
  float scores[2][4] = {{8, 8, 8, 8}, {0, 8, 16, 24}};
  float weights[2][4];
  const int64_t shape[] = {2, 4};

  kfuse_engine* engine = NULL;
  kfuse_tensor* in = NULL;
  kfuse_tensor* out = NULL;
  check(kfuse_engine_create(NULL, NULL, &engine));
  check(kfuse_borrow(engine, scores, KFUSE_FLOAT32, shape, NULL, 2, true, NULL, NULL, &in));
  check(kfuse_borrow(engine, weights, KFUSE_FLOAT32, shape, NULL, 2, false, NULL, NULL, &out));

  kfuse_tensor* scaled = NULL;
  kfuse_tensor* result = NULL;
  check(kfuse_multiply(kfuse_operand_tensor(in), kfuse_operand_real(0.125), &scaled));
  check(kfuse_softmax(scaled, -1, &result));
  kfuse_tensor_free(scaled);

  char* plan = NULL;
  check(kfuse_explain(engine, &result, 1, &plan));
  printf("%s", plan);
  kfuse_string_free(plan);

  check(kfuse_eval_into(engine, &out, &result, 1));
  kfuse_stats stats = {.struct_size = sizeof stats};
  check(kfuse_engine_stats(engine, &stats));
  for (int row = 0; row < 2; ++row) {
    for (int i = 0; i < 4; ++i) printf("%.4f%c", weights[row][i], i < 3 ? ' ' : '\n');
  }

  kfuse_tensor_free(result);
  kfuse_tensor_free(out);
  kfuse_tensor_free(in);
  kfuse_engine_free(engine);
  return stats.kernel_launches == 1 && weights[0][0] == 0.25F ? 0 : 1;
}
