#include "jit/cuda/driver/blas.hpp"

#include "tests/support/scoped.hpp"
#include "tests/support/support.hpp"

#if __has_include(<cublasLt.h>)
#include <cublasLt.h>
#endif

namespace kfuse::test {
namespace {

#if __has_include(<cublasLt.h>)
TEST(CublasLt, TheNumbersAreThoseOfItsHeader) {
  namespace lt = jit::cuda::lt;
  const std::vector<std::pair<std::int64_t, std::int64_t>> pairs = {
      {lt::alloc_failed, CUBLAS_STATUS_ALLOC_FAILED},
      {lt::arch_mismatch, CUBLAS_STATUS_ARCH_MISMATCH},
      {lt::not_supported, CUBLAS_STATUS_NOT_SUPPORTED},
      {lt::r_32f, CUDA_R_32F},
      {lt::r_64f, CUDA_R_64F},
      {lt::r_16f, CUDA_R_16F},
      {lt::r_16bf, CUDA_R_16BF},
      {lt::compute_32f, CUBLAS_COMPUTE_32F},
      {lt::compute_64f, CUBLAS_COMPUTE_64F},
      {lt::batch_count, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT},
      {lt::batch_offset, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET},
      {lt::transpose_a, CUBLASLT_MATMUL_DESC_TRANSA},
      {lt::transpose_b, CUBLASLT_MATMUL_DESC_TRANSB},
      {1, CUBLAS_OP_T},
      {lt::epilogue, CUBLASLT_MATMUL_DESC_EPILOGUE},
      {lt::bias_pointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER},
      {lt::most_workspace, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES},
      {lt::reduction_schemes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK},
      {lt::alignment_a, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES},
      {lt::alignment_a + 3, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES},
      {lt::epilogue_bias, CUBLASLT_EPILOGUE_BIAS},
      {lt::reduce_in_compute_type, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
      {sizeof(lt::Heuristic), sizeof(cublasLtMatmulHeuristicResult_t)},
      {offsetof(lt::Heuristic, workspace_bytes),
       offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize)},
      {offsetof(lt::Heuristic, state), offsetof(cublasLtMatmulHeuristicResult_t, state)}};
  for (const auto& [ours, theirs] : pairs) EXPECT_EQ(ours, theirs);
}
#endif

/// Any order of summing them gives the same bits.
Tensor small_integers(Inputs& i, const Shape& shape, DType dtype = DType::float32) {
  Tensor x = astype(i.random(shape, DType::int32) % 3, dtype);
  if (!i.is_lazy()) i.engine.eval({x});
  return x;
}

TEST_F(OnTheGpu, CublasLtTakesWhatItCanAndKernelsDoTheRest) {
  const auto linear = [](Inputs& i, DType dtype, DType of_weights) {
    return matmul(small_integers(i, {3, 7, 17}, dtype),
                  permute_dims(small_integers(i, {19, 17}, of_weights), {1, 0}));
  };
  constexpr DType single = DType::float32;
  const std::string none = "factors: 0, for the epilogue: 0";
  const std::vector<std::pair<std::string, Program>> cases = {
      {"float32, 1 of 21 x 19 with a bias; kernels for " + none,
       [&](Inputs& i) { return Tensors{linear(i, single, single) + small_integers(i, {19})}; }},
      {"bfloat16, 1 of 21 x 19; kernels for " + none,
       [&](Inputs& i) { return Tensors{linear(i, DType::bfloat16, DType::bfloat16)}; }},
      {"bfloat16, 1 of 21 x 19 with a bias; kernels for " + none,
       [&](Inputs& i) {
         return Tensors{linear(i, DType::bfloat16, DType::bfloat16) +
                        small_integers(i, {19}, DType::bfloat16)};
       }},
      {"float16, 1 of 21 x 19; kernels for factors: 0, for the epilogue: 1",
       [&](Inputs& i) { return Tensors{linear(i, DType::float16, DType::float16) * 3}; }},
      {"float64, 1 of 21 x 19; kernels for factors: 1, for the epilogue: 1",
       [&](Inputs& i) {
         return Tensors{linear(i, DType::float64, DType::uint8) + small_integers(i, {7, 1})};
       }},
      {"5 of 16 x 9; kernels for " + none,
       [](Inputs& i) {
         const Tensor heads = permute_dims(small_integers(i, {18, 5, 17}), {1, 2, 0});
         return Tensors{matmul(slice(heads, {{}, {1}}), small_integers(i, {5, 18, 9}))};
       }},
      {"4 of 16 x 9; kernels for factors: 2, for the epilogue: 1", [](Inputs& i) {
         const Tensor x = flip(small_integers(i, {2, 16, 18}), 0);
         const Tensor gate = matmul(x, small_integers(i, {2, 18, 9}));
         return Tensors{gate *
                        matmul(x, slice(small_integers(i, {2, 18, 18}), {{}, {}, {0, 18, 2}}))};
       }}};
  for (const auto& [schedule, program] : cases) {
    EXPECT_THAT(explain(program), HasSubstr(schedule));
    check(program);
  }
}

TEST_F(OnTheGpu, AnEpilogueWorksWhereTheProductLiesUnlessItNeedsWhatWasThere) {
  Tensor x = small_integers(in, {32, 32}, DType::bfloat16);
  const Tensor w = small_integers(in, {32, 32}, DType::bfloat16);
  const Tensor expected = x.copy() + matmul(w, w);
  engine.eval(expected);
  engine.eval_into(x, x + matmul(w, w));
  EXPECT_EQ(numbers(x), numbers(expected));
}

TEST_F(OnTheGpu, AProgramOfProductsIsReplayedOnOtherMemory) {
  const auto layers = [](const Tensors& given) {
    Tensor x = given[0];
    for (int layer = 0; layer < 2; ++layer)
      x = matmul(matmul(x, given[1]) + given[2], given[1]) % 3;
    return Tensors{x};
  };
  const auto inputs = [&] {
    return Tensors{small_integers(in, {5, 16}), small_integers(in, {16, 16}),
                   small_integers(in, {16})};
  };
  const kfuse::Program program(engine, inputs(), layers);
  for (int run = 0; run < 6; ++run) {
    const Tensors given = inputs();
    EXPECT_EQ(numbers(program.run(given)[0]), numbers(layers(given)[0]));
  }
  EXPECT_EQ(engine.stats().replays, 5);
}

TEST_F(OnTheStandIn, AnOlderCardMultipliesBfloat16AsFloat32) {
  const Context::Scope scope(engine.context(Device::cuda(1)));
  const Tensor ones = engine.full({16, 512}, 1, DType::bfloat16);
  engine.eval(ones);
  const std::int64_t before = driver->census().products;
  EXPECT_THAT(numbers(matmul(ones, permute_dims(ones, {1, 0}))), testing::Each(512));
  EXPECT_EQ(driver->census().products, before + 1);
}

TEST_F(OnTheStandIn, ACublasLtThatFailsOrIsMissingIsReported) {
  const Tensor x = in.random({16, 16});
  const Tensor square = matmul(x, x);
  driver->fail_next("cublasLtMatmul", 1);
  EXPECT_TRUE(fails(ErrorCode::device_failed, {"cuBLASLt"}, [&] { engine.eval({square}); }));
  EXPECT_EQ(numbers(square), numbers(matmul(x, x)));
  const ScopedVariable library("KFUSE_CUBLASLT", "/nowhere");
  const Tensor y = Inputs(make_engine(Machine::cuda)).random({16, 16});
  EXPECT_TRUE(fails(ErrorCode::device_unavailable, {"KFUSE_CUBLASLT", "/nowhere"},
                    [&] { numbers(matmul(y, y)); }));
}

}  // namespace
}  // namespace kfuse::test
