#include "tests/support/support.hpp"

#include <thread>

namespace kfuse::test {
namespace {

using enum ErrorCode;

struct Mistake {
  ErrorCode code;
  std::string message;
  std::function<Tensor()> make;
};

TEST_F(OnTheHost, BadInputNamesTheOpAndTheValuesAndSpoilsNothing) {
  const Tensor x = in.random({64, 1000});
  const Tensor whole = in.values({1, 2}, DType::int32);
  const Tensor pending = whole * 2 + 1;
  const Tensor foreign = unfused.arange(0, 2);
  constexpr std::int64_t huge = std::int64_t{1} << 40;
  float* const null = nullptr;
  float one = 1;
  const std::vector<Mistake> mistakes = {
      {invalid_shape,
       "add: shapes [64, 1000] and [64] do not broadcast (axis -1: 1000 against 64). To use one "
       "value per row, reshape to [64, 1].",
       [&] { return x + in.random({64}); }},
      {invalid_axis, "sum: axis 2 is out of range for shape [64, 1000]", [&] { return sum(x, 2); }},
      {invalid_axis, "max: axes [1, -1] name axis -1", [&] { return max(x, {1, -1}); }},
      {invalid_axis, "softmax: axis -1 is out of range for shape []",
       [&] { return softmax(sum(x)); }},
      {invalid_axis, "permute_dims: axes [0, 0]", [&] { return permute_dims(x, {0, 0}); }},
      {invalid_axis, "expand_dims: axis 3", [&] { return expand_dims(x, 3); }},
      {invalid_axis, "slice: 2 slices were given for shape [2]",
       [&] { return slice(pending, {{}, {}}); }},
      {invalid_shape, "min: axis 0 of shape [0, 3] is empty",
       [&] { return min(engine.full({0, 3}, 1), 0); }},
      {invalid_shape, "argmax: axis 0 of shape [0] is empty",
       [&] { return argmax(engine.full({0}, 1)); }},
      {invalid_shape, "reshape: the 64000 elements of shape [64, 1000] do not make shape [7, -1]",
       [&] { return reshape(x, {7, -1}); }},
      {invalid_shape, "reshape: in shape [-1, -1]", [&] { return reshape(x, {-1, -1}); }},
      {invalid_shape, "squeeze: axis 0 of shape [64, 1000]", [&] { return squeeze(x, 0); }},
      {invalid_shape, "broadcast_to: shape [64, 1000] does not broadcast to [1000]",
       [&] { return broadcast_to(x, {1000}); }},
      {invalid_shape, "concat: shapes [64, 1000] and [2]", [&] { return concat({x, pending}); }},
      {invalid_shape, "slice_update: shape [2] does not broadcast to [1, 1000]",
       [&] { return slice_update(x, {{0, 1}}, pending); }},
      {invalid_shape, "layer_norm: the weight has shape [64]",
       [&] { return layer_norm(x, in.random({64})); }},
      {invalid_shape, "take_along_axis: indices of shape [2]",
       [&] { return take_along_axis(x, whole); }},
      {invalid_shape, "tensor: 3 values were given, and shape [2, 2]",
       [&] { return engine.tensor(std::vector<float>(3), {2, 2}); }},
      {invalid_shape, "full: shape [-1] has a negative extent",
       [&] { return engine.full({-1}, 0); }},
      {invalid_shape, "at most 8 axes", [&] { return reshape(x, std::vector<int>(9, 1)); }},
      {invalid_shape, "full: shape [0, 1099511627776, 1099511627776] overflows",
       [&] { return engine.full({0, huge, huge}, 0); }},
      {invalid_shape, "multiply: shape [1099511627776, 1099511627776] overflows",
       [&] { return engine.full({huge, 1}, 0) * engine.full({huge}, 0); }},
      {invalid_shape, "borrow: strides [1099511627776] with shape [1099511627776] overflow",
       [&] { return engine.borrow(&one, {huge}, {huge}); }},
      {invalid_dtype, "bitwise_and: takes bools or integers, not float32", [&] { return x & 1; }},
      {invalid_dtype, "mean: takes floats, not int32", [&] { return mean(pending); }},
      {invalid_dtype, "negative: takes integers or floats, not bool", [&] { return -(x > 0); }},
      {invalid_dtype, "where: the condition is int32", [&] { return where(pending, 1, 0); }},
      {invalid_dtype, "take: indices must be integers, not float32", [&] { return take(x, x, 0); }},
      {invalid_axis, "take: shape [64, 1000] needs an axis", [&] { return take(x, whole); }},
      {invalid_dtype, "astype: 99 is not a DType",
       [&] { return astype(x, std::bit_cast<DType>(std::uint8_t{99})); }},
      {invalid_argument, "add: the int64 tensor of shape [2] belongs to another engine",
       [&] { return pending + foreign; }},
      {invalid_argument, "exp: the tensor holds nothing", [&] { return exp(Tensor{}); }},
      {invalid_argument, "add: all operands are plain numbers", [&] { return add(1, 2); }},
      {invalid_argument, "minimum: the scalar 1099511627776 does not fit int32",
       [&] { return minimum(pending, huge); }},
      {invalid_argument, "slice: the step on axis 0", [&] { return slice(x, {{0, 1, 0}}); }},
      {invalid_argument, "arange: from 0 to 1 in steps of 0",
       [&] { return engine.arange(0, 1, 0); }},
      {invalid_argument, "arange: the scalar 299 does not fit uint8",
       [&] { return engine.arange(0, 300, 1, DType::uint8); }},
      {invalid_argument, "rms_norm: eps is -1", [&] { return rms_norm(x, std::nullopt, -1); }},
      {invalid_argument, "borrow: the data pointer is null",
       [&] { return engine.borrow(null, {1}); }},
  };
  for (const Mistake& mistake : mistakes)
    EXPECT_TRUE(fails(mistake.code, {mistake.message}, mistake.make));
  EXPECT_TRUE(fails(invalid_argument, {"eval", "another engine"},
                    [&] { engine.eval({pending, foreign}); }));
  EXPECT_TRUE(fails(invalid_dtype, {"to_vector: the tensor is int32, not float32"},
                    [&] { std::ignore = pending.to_vector<float>(); }));
  EXPECT_TRUE(fails(invalid_shape, {"item: shape [2]"},
                    [&] { std::ignore = pending.item<std::int32_t>(); }));
  EXPECT_EQ(engine.context().pending_ops(), 2);
  EXPECT_THAT(numbers(pending), ElementsAre(3, 5));
}

TEST_P(OnEveryBackend, ABadIndexIsNamed) {
  const Tensor table = in.values({1, 2, 3, 4, 5, 6}, {3, 2}, DType::float32);
  for (const double bad : {3.0, -4.0, 0x1p62, -0x1p63}) {
    const Tensor indices = in.values({2, bad, -3}, DType::int64);
    for (const Tensor& result : {take(table + 1, indices, 0) * 1,
                                 take_along_axis(table + 1, expand_dims(indices, 1), 0)}) {
      engine.eval({result});
      const std::string index = "index " + std::to_string(static_cast<std::int64_t>(bad));
      EXPECT_TRUE(fails(index_out_of_range, {index, "extent 3"}, [&] { numbers(result); }));
    }
  }
}

TEST_F(OnTheHost, ABadIndexIsReportedOnlyToItsOwnContext) {
  const Tensor table = in.values({1, 2});
  engine.eval({take(table, in.values({5}, DType::int32))});
  std::jthread([&] { EXPECT_THAT(numbers(table), ElementsAre(1, 2)); }).join();
  EXPECT_TRUE(fails(index_out_of_range, {"index 5"}, [&] { engine.synchronize(); }));
  EXPECT_NO_THROW(engine.synchronize());
}

TEST_F(OnTheHost, ABadIndexIsAlsoReportedToAContextThatEvaluatesIt) {
  Tensor taken;
  std::jthread([&] { taken = take(in.values({1, 2}), in.values({5}, DType::int32)); }).join();
  EXPECT_TRUE(fails(index_out_of_range, {"index 5"}, [&] { numbers(taken + 1); }));
}

TEST(Errors, AFailedAllocationAtAnyPointLeaksNothingAndCanBeRetried) {
  for (std::int64_t successes = 0; successes < 4; ++successes) {
    CountingAllocator allocator;
    const Engine engine(FusionConfig{}.with_max_fusion_ops(2), allocator.options());
    Tensor x = engine.arange(0, 3);
    for (int i = 0; i < 8; ++i) x = x + 1;
    allocator.failures_after = successes;
    EXPECT_TRUE(fails(out_of_memory, {"24 bytes"}, [&] { engine.eval({x}); }));
    allocator.failures_after = -1;
    EXPECT_THAT(numbers(x), ElementsAre(8, 9, 10));
    EXPECT_EQ(engine.stats().fused_executions, 8);
    x = {};
    EXPECT_EQ(allocator.live_bytes, 0);
  }
  const Engine engine;
  EXPECT_TRUE(fails(out_of_memory, {"bytes"},
                    [&] { engine.eval({engine.full({std::int64_t{1} << 58}, 0)}); }));
}

}  // namespace
}  // namespace kfuse::test
