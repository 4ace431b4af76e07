#include "tests/support/support.hpp"

#include <limits>

namespace kfuse::test {
namespace {

TEST_P(OnEveryBackend, ASortComputesItsOperandAndKeepsTiesInOrder) {
  // Rows that are counted, sorted by the library, gathered, and turned round in tiles.
  const std::vector<std::pair<Shape, std::int64_t>> rows = {
      {{7, 2}, 1}, {{3, 9}, -1}, {{2, 64}, 1},  {{2, 65}, 1},     {{3, 201}, 1},
      {{4099}, 0}, {{70, 3}, 0}, {{33, 40}, 0}, {{2, 130, 17}, 1}};
  const std::array dtypes = {DType::float32, DType::int64, DType::bfloat16, DType::float64,
                             DType::uint8,   DType::bool_, DType::int32};
  for (std::size_t place = 0; const auto& [shape, axis] : rows) {
    for (const DType dtype : dtypes) {
      if (!is_sampled(place++, 9)) continue;
      SCOPED_TRACE(testing::Message() << shape << " " << name_of(dtype));
      const auto program = [&](Inputs& i) {
        const Tensor x = i.random(shape, dtype);
        return Tensors{argsort(maximum(x, flip(x, axis)), axis)};
      };
      EXPECT_EQ(check(program).kernel_launches, 1) << explain(program);
      check([&](Inputs& i) {
        const Tensor x = i.random(shape, dtype);
        return Tensors{sort(x, axis, SortOrder::descending), top_k(x, 1, axis).indices,
                       top_k(x, shape[axis] / 20 + 2, axis, SortOrder::ascending).indices};
      });
    }
  }
}

TEST_P(OnEveryBackend, NaNSortsAboveEveryNumberAndTheZerosAreEqual) {
  constexpr double inf = std::numeric_limits<double>::infinity();
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  for (const DType dtype : {DType::float32, DType::float64, DType::float16}) {
    const Tensor x = in.values({-nan, 0.0, inf, -0.0, nan, -inf, -1}, dtype);
    EXPECT_THAT(numbers(argsort(x)), ElementsAre(5, 6, 1, 3, 2, 0, 4));
    EXPECT_THAT(numbers(argsort(x, 0, SortOrder::descending)), ElementsAre(0, 4, 2, 1, 3, 6, 5));
    EXPECT_THAT(numbers(top_k(tile(x, {100}), 3).indices), ElementsAre(0, 4, 7));
  }
}

TEST_P(OnEveryBackend, TheTopOfARowThatOnlyRisesIsItsEnd) {
  const TopK top = top_k(engine.arange(0, 70'001) * 2, 2);
  EXPECT_THAT(numbers(top.values), ElementsAre(140'000, 139'998));
  EXPECT_THAT(numbers(top.indices), ElementsAre(70'000, 69'999));
}

TEST_F(OnTheHost, ARowOfMillionsIsSortedStably) {
  constexpr std::int64_t length = 4'500'000;
  for (const auto& [dtype, values] : {std::pair(DType::int32, 1000), {DType::int64, 1}}) {
    const Tensor keys = astype(engine.arange(length) * 7 % values, dtype);
    const Tensor order = argsort(keys);
    const Tensor ranks = astype(take(keys, order), DType::int64) * length + order;
    EXPECT_TRUE(all(slice(ranks, {{1, length}}) > slice(ranks, {{0, -1}})).item<bool>());
  }
}

TEST_P(OnEveryBackend, ASortOfAReshapedViewOrIntoItsOwnOperandIsRight) {
  check([](Inputs& i) {
    return Tensors{argsort(reshape(permute_dims(i.random({5, 30}), {1, 0}), {-1}))};
  });
  Tensor x = in.values({30, 10, 20, 1, 3, 2}, {2, 3}, DType::int64);
  engine.eval_into(x, argsort(x));
  EXPECT_THAT(numbers(x), ElementsAre(1, 2, 0, 0, 2, 1));
  engine.eval_into(x, argsort(flip(x, 0)));
  EXPECT_THAT(numbers(x), ElementsAre(0, 2, 1, 2, 0, 1));
}

TEST_F(OnTheHost, SortsOfNothingAreEmptyAndBadOnesAreRefusedByName) {
  const Tensor x = in.random({4, 3});
  EXPECT_EQ(sort(in.random({2, 0})).shape(), (Shape{2, 0}));
  EXPECT_EQ(top_k(x, 0).values.shape(), (Shape{4, 0}));
  EXPECT_THAT(numbers(argsort(in.random({2, 1}))), ElementsAre(0, 0));
  EXPECT_TRUE(
      fails(ErrorCode::invalid_argument, {"top_k", "k is 4", "[4, 3]"}, [&] { top_k(x, 4); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_axis, {"sort"}, [&] { sort(x, 2); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_shape, {"argsort", "limit"},
                    [&] { argsort(engine.full({std::int64_t{1} << 31}, 0.0)); }));
}

}  // namespace
}  // namespace kfuse::test
