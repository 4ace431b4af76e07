// Shapes, dtypes and views, against values worked out from NumPy's and PyTorch's rules. The
// interpreter shares inference with the engine, so it could not catch a mistake here.

#include "tests/support/support.hpp"

namespace kfuse::test {
namespace {

using enum DType;

TEST_F(OnTheHost, PromotionIsPyTorchs) {
  const auto of = [&](DType dtype) { return engine.full({2}, 1, dtype); };
  const auto rank_zero = [&](DType dtype) { return engine.full({}, 1, dtype); };
  for (const auto& [result, expected] :
       std::vector<std::pair<Tensor, DType>>{{of(bool_) + of(uint8), uint8},
                                             {of(uint8) + of(int32), int32},
                                             {of(int64) + of(float16), float16},
                                             {of(float16) + of(bfloat16), float32},
                                             {of(float32) + of(float64), float64},
                                             {of(int32) / of(int32), float32},
                                             {of(uint8) + 1, uint8},
                                             {of(bool_) + 1, int64},
                                             {of(bool_) + true, bool_},
                                             {of(int64) * 0.5, float32},
                                             {of(bfloat16) * 0.5, bfloat16},
                                             {of(float16) + rank_zero(float64), float16},
                                             {of(int32) + rank_zero(float64), float64},
                                             {of(uint8) + rank_zero(int64), uint8},
                                             {rank_zero(float16) + rank_zero(float32), float32},
                                             {pow(of(int32), 2), int32},
                                             {pow(of(int32), 2.0), float32},
                                             {exp(of(uint8)), float32},
                                             {sum(of(bool_)), int64},
                                             {prod(of(int32)), int64},
                                             {sum(of(float16)), float16},
                                             {max(of(uint8)), uint8},
                                             {where(of(bool_), 1, 0.5), float32},
                                             {concat({of(int32), of(float16)}), float16},
                                             {of(float64) < 1, bool_}}) {
    EXPECT_EQ(result.dtype(), expected) << engine.explain({result});
  }
}

TEST_F(OnTheHost, ScalarsKeepTheirMeaning) {
  const Tensor bytes = in.values({1, 250}, uint8);
  EXPECT_THAT(numbers(bytes < 300), ElementsAre(1, 1));
  EXPECT_THAT(numbers(bytes == -6), ElementsAre(0, 0));
  EXPECT_THAT(numbers(bytes + -2), ElementsAre(255, 248));
  EXPECT_THAT(numbers(in.values({0x1p-10}, float16) * 0x1p20), ElementsAre(1024));
  EXPECT_THAT(numbers(in.values({0.1}, float16) == 0.1), ElementsAre(1));
  EXPECT_EQ((in.values({1}, int64) + (INT64_MAX - 1)).item<std::int64_t>(), INT64_MAX);
  EXPECT_EQ((in.values({1}, float64) * 0.1).item<double>(), 0.1);
}

TEST_F(OnTheHost, SlicesArePythons) {
  const std::vector<std::pair<Slice, std::vector<double>>> cases = {
      {{1, 3}, {1, 2}},
      {{-2}, {3, 4}},
      {{-100, 100, 2}, {0, 2, 4}},
      {{.step = -2}, {4, 2, 0}},
      {{3, 0, -1}, {3, 2, 1}},
      {{100, -100, -3}, {4, 1}},
      {{3, 1}, {}},
      {{1, 3, -1}, {}},
      {{INT64_MIN, INT64_MAX, INT64_MAX}, {0}},
      {{.step = INT64_MIN}, {4}}};
  for (const Tensor& x : {in.values({0, 1, 2, 3, 4}), engine.arange(0, 5)}) {
    for (const auto& [cut, expected] : cases) EXPECT_EQ(numbers(slice(x, {cut})), expected);
  }
}

TEST_F(OnTheHost, IndexingOpsGiveNumPysValues) {
  const Tensor x = reshape(engine.arange(0, 6), {2, 3});
  EXPECT_THAT(numbers(reshape(permute_dims(x, {1, 0}), {2, 3})), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(numbers(concat({slice(x, {{}, {2}}), slice(x, {{}, {3}}), x}, -1)),
              ElementsAre(2, 0, 1, 2, 5, 3, 4, 5));
  EXPECT_THAT(numbers(slice_update(x, {{}, {.step = -2}}, in.values({7.9, 8}))),
              ElementsAre(8, 1, 7, 8, 4, 7));
  EXPECT_THAT(numbers(take(x, in.values({-1, 0}, int32), 1)), ElementsAre(2, 0, 5, 3));
  EXPECT_THAT(numbers(take_along_axis(x, in.values({2, 0}, {2, 1}, uint8))), ElementsAre(2, 3));
  EXPECT_THAT(numbers(engine.arange(1, 0, -0.25)), ElementsAre(1, 0.75, 0.5, 0.25));
  EXPECT_THAT(numbers(engine.arange(5, -1, -3)), ElementsAre(5, 2));
  EXPECT_EQ(take(x, engine.full({4, 5}, 0), 1).shape(), (Shape{2, 4, 5}));
  EXPECT_EQ(x.shape()[-1], 3);
  EXPECT_EQ(argmax(x, std::nullopt, keepdims).shape(), (Shape{1, 1}));
  EXPECT_THAT(numbers(sum(x, {})), ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_THAT(numbers(var(astype(x, float64), 1, KeepDims::no, 1)), ElementsAre(1, 1));
}

TEST_F(OnTheHost, EmptyTensorsAndRanksZeroToEightWork) {
  const Tensor none = engine.full({0, 2}, 1.0);
  EXPECT_EQ(softmax(exp(none) + in.values({1, 2})).shape(), (Shape{0, 2}));
  EXPECT_THAT(max(none, 1).to_vector<float>(), testing::IsEmpty());
  EXPECT_THAT(numbers(prod(none, 0)), ElementsAre(1, 1));
  EXPECT_THAT(numbers(mean(none)), ElementsAre(testing::IsNan()));
  EXPECT_TRUE(all(none).item<bool>());
  EXPECT_EQ(engine.stats().operations_recorded, engine.stats().immediate_executions);
  check([](Inputs& i) {
    const Tensor scalar = i.random({}, int32);
    const Tensor x =
        permute_dims(i.random({2, 3, 2, 3, 2, 3, 2, 3}, int32), {7, 0, 6, 1, 5, 2, 4, 3}) * scalar;
    return Tensors{-scalar, sum(x, {0, 2, 5}), reshape(x, {2, 2, 3, 3, 2, 2, 3, 3}) + 1};
  });
}

TEST_F(OnTheHost, ElementsGoInAndOutInEveryForm) {
  EXPECT_THAT((engine.tensor({1.F, 2.F}) + engine.tensor({10, 20}, {2, 1})).to_vector<float>(),
              ElementsAre(11, 12, 21, 22));
  EXPECT_THAT((!engine.tensor(std::vector<bool>{true, false})).to_vector<bool>(),
              ElementsAre(false, true));
  EXPECT_THAT(engine.tensor(std::array{Float16{0x3c00}, Float16{0xc000}}).to_vector<float>(),
              ElementsAre(1, -2));
  EXPECT_EQ(engine.full({}, 1, bfloat16).item<BFloat16>().bits, 0x3f80);
  EXPECT_THAT(
      permute_dims(reshape(engine.arange(0, 4) * 2, {2, 2}), {1, 0}).to_vector<std::int64_t>(),
      ElementsAre(0, 4, 2, 6));
}

}  // namespace
}  // namespace kfuse::test
