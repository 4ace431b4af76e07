// Scans and scatters, whose points are taken in order.

#include "tests/support/support.hpp"

namespace kfuse::test {
namespace {

struct Along {
  Shape shape;
  std::int64_t axis;
};

const std::vector<Along> every_nest = {{{5, 300}, -1}, {{70001}, 0},    {{37, 45}, 0},
                                       {{100, 3}, -1}, {{1500, 33}, 0}, {{3, 7, 1100}, 1},
                                       {{6, 1}, -1}};

/// Many meet, and some count from the end.
Tensor indices_below_nine(Inputs& i, const Shape& shape) {
  return (i.random(shape, DType::int32) & 15) - 7;
}

TEST_P(OnEveryBackend, AScanAndTheWorkAroundItAreOneKernel) {
  for (std::size_t place = 0; const Along& each : every_nest) {
    if (!is_sampled(place++, 2)) continue;
    SCOPED_TRACE(each.shape);
    const auto program = [&](Inputs& i) {
      const Tensor x = i.random(each.shape);
      const Tensor total = cumulative_sum(x * x, each.axis);
      return Tensors{total / max(total, each.axis, keepdims),
                     cumulative_prod(x * 1e-3 + 1, each.axis)};
    };
    EXPECT_EQ(check(program, {8}).kernel_launches, 1) << explain(program);
    check([&](Inputs& i) {
      const Tensor x = i.random(each.shape, DType::int32);
      return Tensors{
          cumulative_sum(cumulative_sum(x, each.axis), each.axis, ScanDirection::backward),
          cumulative_prod(x | 1, each.axis)};
    });
  }
}

TEST_P(OnEveryBackend, ALongRunningSumNeitherDriftsNorFalls) {
  const Tensor tenths = in.values(std::vector<double>(200'000, 0.1));
  EXPECT_NEAR(numbers(cumulative_sum(tenths)).back(), 20'000, 0.01);
  EXPECT_TRUE(std::ranges::is_sorted(numbers(cumulative_sum(exp(in.random({5000}) * 8)))));
}

TEST_P(OnEveryBackend, AZeroCancelsAllOfARunningProductAfterIt) {
  std::vector<double> factors(100, 100);
  factors[0] = 0;
  EXPECT_THAT(numbers(cumulative_prod(in.values(factors))), testing::Each(0));
}

TEST_P(OnEveryBackend, AScatterKeepsItsOrderAndComputesItsValuesAsItGoes) {
  for (std::size_t place = 0; const Along& each : every_nest) {
    if (!is_sampled(place++, 2)) continue;
    SCOPED_TRACE(each.shape);
    const DType dtype = std::array{DType::float32, DType::bfloat16, DType::int64}[place % 3];
    Shape target = each.shape;
    target[each.axis] = 9;
    for (const auto op : {scatter, scatter_add, index_put, index_add}) {
      const auto program = [&](Inputs& i) {
        const bool by_element = op == scatter || op == scatter_add;
        const Tensor chosen =
            indices_below_nine(i, by_element ? each.shape : Shape{each.shape[each.axis]});
        const Tensor x = i.random(target, dtype);
        return Tensors{op(x + 1, chosen, i.random(each.shape, dtype) * 3, each.axis)};
      };
      const bool rounds_sums = dtype == DType::bfloat16 && (op == scatter_add || op == index_add);
      EXPECT_EQ(check(program, {}, true).kernel_launches, rounds_sums ? 3 : 2) << explain(program);
    }
  }
}

TEST_P(OnEveryBackend, IndicesOfSeveralAxesAreTakenInRowMajorOrder) {
  check(
      [](Inputs& i) {
        const Tensor chosen = permute_dims(indices_below_nine(i, {30, 40}), {1, 0});
        const Tensor values = permute_dims(i.random({30, 40}), {1, 0});
        return Tensors{index_put(i.random({9}), chosen, values)};
      },
      {}, true);
}

TEST_P(OnEveryBackend, AScatterOf16BitFloatsRoundsOnlyItsTotals) {
  const Tensor places = in.values(std::vector<double>(3072, 1), DType::int64);
  for (const DType dtype : {DType::bfloat16, DType::float16})
    EXPECT_THAT(numbers(index_add(in.values({5, 0}, dtype), places, 1)), ElementsAre(5, 3072));
}

TEST_P(OnEveryBackend, ABadIndexInAScatterRaisesAndChangesNothing) {
  for (const double bad : {3.0, -4.0, 0x1p40}) {
    for (const Shape& shape : {Shape{3}, Shape{3, 20}}) {
      Tensor x = guarded(engine, shape, DType::float32, bad > 0);
      engine.eval_into(x, engine.full(shape, 0.0));
      EXPECT_TRUE(fails(ErrorCode::index_out_of_range, {}, [&] {
        engine.eval_into(x, index_add(x, in.values({1, bad, 1}, DType::int64), 1));
      }));
      EXPECT_THAT(numbers(max(reshape(x, {3, -1}), 1)), ElementsAre(0, 0, 0));
      EXPECT_TRUE(fails(ErrorCode::index_out_of_range, {},
                        [&] { numbers(index_add(x, in.values({1, bad, 1}, DType::int64), 1)); }));
    }
  }
}

TEST_P(OnEveryBackend, AScatterIntoItsOwnOperandCopiesNothing) {
  Tensor cache = in.values({1, 2, 3, 4, 5, 6}, {3, 2}, DType::float32);
  const Tensor position = in.values({2}, DType::int64);
  const Tensor row = in.values({7, 8});
  engine.eval({cache, position, row});
  engine.reset_stats();
  engine.eval_into(cache, index_put(cache, position, row * 2));
  EXPECT_EQ(engine.stats().kernel_launches, 2);  // The first checks the position.
  EXPECT_THAT(numbers(cache), ElementsAre(1, 2, 3, 4, 14, 16));
  // Its values are read before any is overwritten.
  engine.eval_into(cache, index_put(cache, in.values({1, 2, 0}, DType::int64), cache));
  EXPECT_THAT(numbers(cache), ElementsAre(14, 16, 1, 2, 3, 4));
}

TEST_F(OnTheHost, BadScattersAreRefusedByName) {
  const Tensor x = in.random({4, 3});
  const Tensor chosen = in.values({0, 1}, DType::int64);
  EXPECT_TRUE(
      fails(ErrorCode::invalid_shape, {"scatter", "as many axes"}, [&] { scatter(x, chosen, 1); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_shape, {"index_add", "[4, 3]", "[2, 3]"},
                    [&] { index_add(x, chosen, x); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_dtype, {"index_put", "integers"},
                    [&] { index_put(x, in.random({2}), 1); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_shape, {"no index is valid"},
                    [&] { index_put(in.random({0}), chosen, 1); }));
}

}  // namespace
}  // namespace kfuse::test
