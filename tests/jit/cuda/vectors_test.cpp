// Memory moves 128 bits at a time, wherever it starts and whatever picks it.

#include "tests/support/support.hpp"

namespace kfuse::test {
namespace {

double share_in_vectors(stand_in::Controls& driver, const Tensor& x) {
  const stand_in::Traffic traffic = driver.traffic(x.memory().data);
  return static_cast<double>(traffic.in_128_bit_accesses) /
         static_cast<double>(traffic.read + traffic.written);
}

TEST_F(OnTheStandIn, RowsOfAnOddLengthArePeeled) {
  using Record = std::function<Tensor(const Tensor&, const Tensor&)>;
  const std::vector<Record> records = {
      [](const Tensor& x, const Tensor& row) { return x + row; },
      [](const Tensor& x, const Tensor& row) { return layer_norm(x, row, row); },
      [](const Tensor& x, const Tensor&) {
        return slice(x, {{}, {.stop = 501}}) * 2 + slice(x, {{}, {.stop = 501}});
      }};
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    for (const Record& record : records) {
      const Tensor x = in.random({9, 517}, dtype);
      const Tensor y = record(x, in.random({517}, dtype));
      const Contents expected = interpret({y})[0];
      EXPECT_TRUE(agree(read(y), expected, {dtype == DType::float32 ? 8.0 : 1.0, 1}));
      EXPECT_GT(share_in_vectors(*driver, x), 0.97) << dtype;
      EXPECT_GT(share_in_vectors(*driver, y), 0.97) << dtype;
    }
  }
}

TEST_F(OnTheGpu, PeelingIsRightAtEveryLengthAndStart) {
  for (const DType dtype : {DType::uint8, DType::int32}) {
    for (std::int64_t length = 5; length < 44; ++length) {
      SCOPED_TRACE(testing::Message() << dtype << " rows of " << length);
      const Tensor x = in.random({3, 5, length}, dtype);
      const Tensor around = in.random({3, 5, length + 3}, dtype);
      const Tensor y = x + in.random({length}, dtype);
      const std::vector<Slice> window = {
          {}, {}, {.start = length % 4, .stop = length % 4 + length}};
      const Tensors values = {x - max(x, -1, keepdims), sum(x, {0, 2}),
                              slice_update(around, window, y)};
      const std::vector<Contents> expected = interpret(values);
      ASSERT_TRUE(agree(read(values[0]), expected[0]));
      ASSERT_TRUE(agree(read(values[1]), expected[1]));
      engine.eval_into(slice(around, window), y);
      ASSERT_TRUE(agree(read(around), expected[2]));
    }
  }
}

TEST_F(OnTheStandIn, PiecesOfConcatsUpdatesAndTakenRowsMoveInVectors) {
  using Record = std::function<Tensor(const Tensor&, const Tensor&)>;
  const std::vector<Record> records = {
      [](const Tensor& x, const Tensor&) { return concat({x * 2, x}, 1); },
      [](const Tensor& x, const Tensor&) { return concat({x, -x, x}, 0); },
      [](const Tensor& x, const Tensor&) {
        return x + concat({-slice(x, {{}, {.start = 32}}), slice(x, {{}, {.stop = 32}})}, 1);
      },
      [](const Tensor& x, const Tensor&) {
        return slice_update(x, {{}, {8, 24}}, slice(x, {{}, {40, 56}})) + 1;
      },
      [](const Tensor& x, const Tensor& rows) { return take(x, rows, 0); },
      [](const Tensor& x, const Tensor& rows) { return max(take(x, rows, 0), 1); }};
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    for (const Record& record : records) {
      const Tensor x = in.random({6, 64}, dtype);
      const Tensor y = record(x, in.values({5, 0, -2, 5}, DType::int64));
      const Contents expected = interpret({y})[0];
      EXPECT_TRUE(agree(read(y), expected));
      EXPECT_EQ(share_in_vectors(*driver, x), 1) << dtype << " case " << &record - records.data();
    }
  }
}

TEST_F(OnTheGpu, PiecesAreRightWhenTheyAreMisalignedOrPickedElementByElement) {
  check([](Inputs& i) {
    const Tensor x = i.random({6, 37});
    const Tensor rows = astype(abs(i.random({6, 37}, DType::int32)) % 6, DType::int64);
    const Tensor chosen = i.values({3, 1, 1}, DType::int64);
    return Tensors{concat({slice(x, {{}, {.stop = 5}}), x, slice(x, {{}, {.start = 19}})}, 1),
                   take_along_axis(x, rows, 0), take(take(x, chosen, 0), chosen - 1, 0),
                   max(take(concat({x, -x}, 1), chosen, 0), 0)};
  });
}

}  // namespace
}  // namespace kfuse::test
