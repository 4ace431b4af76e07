#include "jit/cuda/driver/dnn.hpp"

#include "tests/support/scoped.hpp"
#include "tests/support/support.hpp"

#include <dlfcn.h>

namespace kfuse::test {
namespace {

Tensor twos(Inputs& i, const Shape& shape, DType dtype = DType::float32) {
  Tensor x = astype(i.random(shape, DType::int32) % 3, dtype);
  if (!i.is_lazy()) i.engine.eval({x});
  return x;
}

TEST_F(OnTheGpu, CudnnTakesAConvolutionWhereItLies) {
  const auto layer = [](Inputs& i, DType dtype) {
    return conv(twos(i, {2, 4, 6, 6}, dtype), twos(i, {8, 2, 3, 3}, dtype),
                {.padding = 1, .groups = 2});
  };
  const std::vector<std::pair<std::string, Program>> cases = {
      {"forward on float32; kernels for factors: 0, for the epilogue: 0",
       [&](Inputs& i) { return Tensors{layer(i, DType::float32)}; }},
      {"forward on bfloat16; kernels for factors: 0, for the epilogue: 1",
       [&](Inputs& i) { return Tensors{relu(layer(i, DType::bfloat16) - 20)}; }},
      {"backward for the data on float32; kernels for factors: 1", [](Inputs& i) {
         return Tensors{conv_transpose(twos(i, {2, 4, 5}) + 1, twos(i, {4, 3, 3}),
                                       {.stride = 2, .padding = 1}, 1)};
       }}};
  for (const auto& [schedule, program] : cases) {
    EXPECT_THAT(explain(program), HasSubstr("cuDNN " + schedule));
    check(program);
  }
}

TEST_F(OnTheGpu, CudnnTakesABiasOrLeavesItToAKernel) {
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    for (const std::int64_t channels : {4, 3}) {
      const auto layer = [&](Inputs& i) {
        return conv(twos(i, {2, channels, 6, 6}, dtype), twos(i, {8, channels, 3, 3}, dtype),
                    {.bias = i.values({-30, -20, nan, 0, 1, -25, 3, 4}, {8}, dtype), .padding = 1});
      };
      const Program plain = [&](Inputs& i) { return Tensors{layer(i)}; };
      const Program rectified = [&](Inputs& i) { return Tensors{relu(layer(i))}; };
      EXPECT_THAT(explain(plain), HasSubstr("cuDNN forward with a bias on"));
      EXPECT_THAT(explain(rectified), HasSubstr("for the epilogue: 1"));
      check(plain);
      check(rectified);
    }
  }
}

TEST_F(OnTheGpu, CudnnTakesLongAttentionWhole) {
  for (const Causal causal : {Causal::no, Causal::yes}) {
    Tensors given = {in.random({1, 4, 512, 9}, DType::float16),
                     in.random({1, 2, 512, 8}, DType::float16),
                     in.random({1, 2, 512, 8}, DType::float16)};
    given[0] = slice(given[0], {{}, {}, {}, {1, 9}});
    if (causal == Causal::yes) given[2] = slice_update(given[2], {{}, {}, {500, 501}, {3, 4}}, nan);
    const Tensor whole = attention(given[0], given[1], given[2], std::nullopt, causal);
    EXPECT_THAT(engine.explain({whole}), HasSubstr("cuDNN attention"));
    const Engine host = make_engine(Machine::host);
    for (Tensor& each : given)
      each =
          astype(Inputs(host).values(numbers(each), each.shape(), DType::float16), DType::float64);
    EXPECT_THAT(numbers(whole),
                testing::Pointwise(testing::NanSensitiveDoubleNear(0x1p-8),
                                   numbers(attention(given[0], given[1], given[2], {}, causal))));
  }
}

TEST_F(OnTheGpu, AProgramOfConvolutionsIsReplayedOnOtherMemory) {
  const auto layers = [](const Tensors& given) {
    Tensor x = given[0];
    for (int layer = 0; layer < 4; ++layer) x = conv(x, given[1], {.padding = 1}) % 3;
    return Tensors{x};
  };
  const auto inputs = [&] { return Tensors{twos(in, {1, 4, 4, 4}), twos(in, {4, 4, 3, 3})}; };
  const kfuse::Program program(engine, inputs(), layers);
  for (int run = 0; run < 6; ++run) {
    const Tensors given = inputs();
    EXPECT_EQ(numbers(program.run(given)[0]), numbers(layers(given)[0]));
  }
}

TEST_F(OnTheStandIn, WhatCudnnDeclinesGoesToCublasLt) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    const auto before = driver->census();
    check([&](Inputs& i) {
      return Tensors{
          conv(twos(i, {1, 4, 6, 6}, dtype), twos(i, {9, 4, 2, 2}, dtype), {.padding = 1})};
    });
    EXPECT_EQ(driver->census().dnn_calls > before.dnn_calls, dtype == DType::float32);
    EXPECT_EQ(driver->census().products > before.products, dtype == DType::float64);
  }
}

TEST_F(OnTheStandIn, ACudnnThatFailsOrIsMisnamedIsReported) {
  const Tensor x = twos(in, {1, 2, 9});
  const Tensor y = conv(x, x, {.padding = 4});
  driver->fail_next("cudnnBackendExecute", 1);
  EXPECT_TRUE(fails(ErrorCode::device_failed, {"cuDNN"}, [&] { engine.eval({y}); }));
  EXPECT_EQ(numbers(y), numbers(conv(x, x, {.padding = 4})));
  const ScopedVariable library("KFUSE_CUDNN", "/nowhere");
  const Tensor z = Inputs(make_engine(Machine::cuda)).random({1, 2, 9});
  EXPECT_TRUE(fails(ErrorCode::device_unavailable, {"KFUSE_CUDNN", "/nowhere"},
                    [&] { numbers(conv(z, z, {.padding = 4})); }));
}

/// The real library plans for a device that it is only told about, and runs nothing.
TEST(Cudnn, AcceptsOurDescriptorsForAnH100) {
  using jit::cuda::Convolution;
  const char* path = std::getenv("KFUSE_TEST_CUDNN");
  if (path == nullptr || !std::filesystem::exists(path))
    GTEST_SKIP() << "KFUSE_TEST_CUDNN names no cuDNN";
  if (const char* stub = std::getenv("KFUSE_TEST_CUDA_STUB")) dlopen(stub, RTLD_NOW | RTLD_GLOBAL);
  if (dlopen("libcuda.so.1", RTLD_NOW) == nullptr)
    GTEST_SKIP() << "cuDNN needs a driver, or its stub";
  constexpr std::string_view h100 =
      R"({"deviceVer": 900, "multiProcessorCount": 132, "warpSize": 32, "maxSharedMemoryPerBlock": 49152,
          "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
          "maxRegistersPerSM": 65536, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024,
          "maxThreadsPerSM": 2048, "regsPerBlock": 65536, "totalGlobalMem": 85029158912,
          "smClockRateKHz": 1980000, "l2CacheSize": 52428800, "maxBlockSize": [1024, 1024, 64],
          "memClockRateKHz": 2619000, "maxGridSize": [2147483647, 65535, 65535],
          "supportCoopLaunch": 1, "pciDeviceId": 0, "isTccDriver": 0, "cudaDeviceId": 0,
          "memoryBusWidth": 5120, "oversizedSharedMemoryPerBlock": 0,
          "driverVer": 13000, "deviceName": "H100"})";
  const jit::cuda::DnnLibrary library(path);
  const auto channels_last = [](std::int64_t n, std::int64_t c, std::int64_t side) {
    return Convolution::Tensor{{n, c, side, side}, {c * side * side, 1, c * side, c}};
  };
  using enum Convolution::Kind;
  for (const Convolution::Kind kind : {forward, backward_data, backward_filter}) {
    Convolution convolution{
        kind,
        DType::bfloat16,
        {channels_last(32, 64, 56), channels_last(128, 64, 3), channels_last(32, 128, 28)},
        {2, 2},
        {1, 1},
        {1, 1},
        {1, 1}};
    EXPECT_NE(library.plan(convolution, nullptr, h100), nullptr) << static_cast<int>(kind);
    convolution.dtype = DType::float32;
    EXPECT_NE(library.plan(convolution, nullptr, h100), nullptr) << static_cast<int>(kind);
    if (kind == forward) {
      Convolution fused = convolution;
      fused.dtype = DType::bfloat16;
      fused.has_bias = true;
      EXPECT_GT(library.count_engines(fused, h100), 0);
    }
    convolution.strides = {3, 3};
    EXPECT_TRUE(fails(ErrorCode::device_failed, {"BAD_PARAM"},
                      [&] { std::ignore = library.plan(convolution, nullptr, h100); }));
  }
  // As with an epilogue, building the plan would load a kernel.
  for (const bool is_causal : {false, true}) {
    jit::Attention attention{DType::bfloat16, 4, 32, 8, 4096, 4096, 128, 128, is_causal};
    EXPECT_GT(library.count_engines(attention, h100), 0) << is_causal;
    attention.width = 36;
    EXPECT_EQ(library.plan(attention, nullptr, h100), nullptr);
  }
}

}  // namespace
}  // namespace kfuse::test
