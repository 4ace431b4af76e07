// Against DLPack's own header. The versioned struct is newer than that, so the Python tests check
// it against NumPy and PyTorch.

#include "tests/support/streams.hpp"

#include <dlpack/dlpack.h>

namespace kfuse::test {
namespace {

struct Lent {
  std::vector<float> values = {0, 1, 2, 3, 4, 5};
  std::array<std::int64_t, 2> shape = {2, 2};
  std::array<std::int64_t, 2> strides = {-1, 2};
  int deleted = 0;
  DLManagedTensor managed = {
      {values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), strides.data(), 8},
      this,
      [](DLManagedTensor* self) { ++static_cast<Lent*>(self->manager_ctx)->deleted; }};
};

TEST_F(OnTheHost, DlpackBringsStridesAnOffsetAndOwnership) {
  Lent lent;
  Tensor y = from_dlpack(engine, &lent.managed) * 2;
  EXPECT_EQ(lent.deleted, 0);
  EXPECT_THAT(numbers(y), ElementsAre(4, 8, 2, 6));
  EXPECT_EQ(lent.deleted, 1);
  lent.managed.dl_tensor.strides = nullptr;
  y = from_dlpack(engine, &lent.managed);
  EXPECT_EQ(y.memory().data, &lent.values[2]);
  EXPECT_THAT(numbers(y), ElementsAre(2, 3, 4, 5));
}

TEST_F(OnTheHost, WhatDlpackCannotBringIsNamedAndStaysTheCallers) {
  const auto refused = [&](ErrorCode code, const char* part,
                           const std::function<void(DLTensor&)>& spoil) {
    Lent lent;
    spoil(lent.managed.dl_tensor);
    return fails(code, {part}, [&] { from_dlpack(engine, &lent.managed); }) && lent.deleted == 0;
  };
  EXPECT_TRUE(
      refused(ErrorCode::invalid_dtype, "int4", [](DLTensor& t) { t.dtype = {kDLInt, 4, 1}; }));
  EXPECT_TRUE(refused(ErrorCode::invalid_dtype, "complex32",
                      [](DLTensor& t) { t.dtype = {kDLComplex, 32, 1}; }));
  EXPECT_TRUE(
      refused(ErrorCode::invalid_dtype, "float32x4", [](DLTensor& t) { t.dtype.lanes = 4; }));
  EXPECT_TRUE(refused(ErrorCode::device_unavailable, "type 8",
                      [](DLTensor& t) { t.device.device_type = kDLMetal; }));
  EXPECT_TRUE(refused(ErrorCode::invalid_argument, "rank is -1", [](DLTensor& t) { t.ndim = -1; }));
  EXPECT_TRUE(refused(ErrorCode::invalid_argument, "null", [](DLTensor& t) { t.data = nullptr; }));
}

TEST_P(OnEveryBackend, AnExportSharesMemoryThatOutlivesItsTensor) {
  Tensor x = permute_dims(in.values({1, 2, 3, 4, 5, 6}, {2, 3}, DType::int32), {1, 0});
  const void* address = x.memory().data;
  DLManagedTensor* legacy = to_legacy_dlpack(x);
  DLManagedTensorVersioned* versioned = to_dlpack(x);
  x = {};
  const DLTensor& seen = legacy->dl_tensor;
  EXPECT_EQ(seen.data, address);
  EXPECT_EQ(seen.device.device_type, on_gpu() ? kDLCUDA : kDLCPU);
  EXPECT_THAT(seen.dtype, testing::FieldsAre(kDLInt, 32, 1));
  EXPECT_THAT((std::array{seen.shape[0], seen.shape[1], seen.strides[0], seen.strides[1]}),
              ElementsAre(3, 2, 1, 3));
  for (const Tensor& back : {from_dlpack(unfused, legacy), from_dlpack(unfused, versioned)})
    EXPECT_THAT(numbers(back + 0), ElementsAre(1, 4, 2, 5, 3, 6));
}

TEST_F(OnTheGpu, AnExportIsNotFreedOrReusedUnderTheConsumersQueuedWork) {
  const CudaHost host;
  std::byte* copy = host.allocate(8);
  for (const Engine& exporter : {engine, make_engine(Machine::cuda)}) {
    const Tensor x = exporter.tensor({1.0F, 2.0F});
    DLManagedTensor* exported = to_legacy_dlpack(x * 2);
    exporter.synchronize();
    // kfuse never hears of this stream, and it is gone before the memory comes back.
    void* consumer = host.make_stream();
    host.call("cuMemcpyDtoDAsync_v2", copy, exported->dl_tensor.data, std::size_t{8}, consumer);
    host.destroy_stream(consumer);
    exported->deleter(exported);
    EXPECT_THAT(numbers(x * 100), ElementsAre(100, 200));
    std::vector<float> seen(2);
    host.call("cuCtxSynchronize");
    host.read(seen.data(), copy, 8);
    EXPECT_THAT(seen, ElementsAre(2, 4));
  }
  host.free(copy);
}

TEST_F(OnTheStandIn, ExportsThatComeBackDoNotPileUpOrSpoilACapture) {
  const OnAStream on(engine);
  const Tensor x = in.values({1, 2});
  DLManagedTensor* exported = to_legacy_dlpack(x + 1);
  const HostGraph graph(on, [&] {
    exported->deleter(exported);
    engine.eval(x + 1);
  });
  std::ignore = driver->take_peak_bytes();
  constexpr std::size_t bound = 4000;
  const Engine pooled = make_engine(Machine::cuda, {}, {.pool_max_bytes = bound});
  for (int i = 0; i < 20; ++i) {
    exported = to_legacy_dlpack(pooled.full({250}, i));
    exported->deleter(exported);
  }
  EXPECT_LE(driver->take_peak_bytes(), 2 * bound);
  pooled.trim();
  EXPECT_EQ(pooled.stats().pool_bytes, 0);
}

TEST_F(OnTheStandIn, AnExportThatComesBackSparesACaptureThatKfuseHasNotBeenToldOf) {
  const CudaHost host;
  void* stream = host.make_stream();
  const Engine pooled = make_engine(Machine::cuda);
  const Tensor x = pooled.tensor({1.0F, 2.0F});
  DLManagedTensor* exported = to_legacy_dlpack(x + 1);
  const HostGraph graph(stream, [&] {
    exported->deleter(exported);
    EXPECT_THAT(numbers(x + 2), ElementsAre(3, 4));
    pooled.synchronize();
  });
  host.destroy_stream(stream);
}

TEST_F(OnTheHost, ReadOnlyMemoryStaysSoThroughDlpack) {
  const std::vector<float> values = {1, 2};
  const Tensor x = engine.borrow(values.data(), {2});
  EXPECT_TRUE(
      fails(ErrorCode::invalid_argument, {"read-only"}, [&] { return to_legacy_dlpack(x); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"const memory"},
                    [&] { engine.eval_into(from_dlpack(engine, to_dlpack(x)), x * 2); }));
}

}  // namespace
}  // namespace kfuse::test
