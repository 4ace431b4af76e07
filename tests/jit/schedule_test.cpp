// Each schedule is reached, and gives the right values.

#include "tests/support/support.hpp"

#include <cmath>

namespace kfuse::test {
namespace {

struct Case {
  Shape shape;
  std::int64_t axis;
  std::string on_cpu;
  std::string on_gpu;
};

const std::vector<Case> cases = {
    {{5, 4}, -1, "resident row", "resident row, 32 rows per warp"},
    {{3, 77}, -1, "resident row", "resident row, 4 rows per warp, peeled"},
    {{5, 500}, -1, "resident row", "resident row, a warp per row"},
    {{2, 2500}, -1, "resident row", "resident row, a block per row"},
    {{1, 70001}, -1, "split streamed row", "resident row, a cluster"},
    {{37, 45}, 0, "column", "column"},
    {{3, 7, 1100}, 1, "column", "column"},
    {{100, 3}, -1, "column", "resident row, 8 rows per warp"},
    {{1500, 33}, 0, "split column", "split column"},
    {{6, 1}, -1, "pointwise", "pointwise"},
};

TEST_P(OnEveryBackend, SoftmaxIsRightOnEverySchedule) {
  for (const Case& each : cases) {
    SCOPED_TRACE(each.shape);
    const auto program = [&](Inputs& i) {
      const Tensor x = i.random(each.shape) * 2;
      return Tensors{softmax(x, each.axis), max(x, each.axis)};
    };
    EXPECT_THAT(explain(program), HasSubstr("schedule: " + (on_gpu() ? each.on_gpu : each.on_cpu)));
    // x - max is rounded, which exp turns into a relative error of that size.
    EXPECT_EQ(check(program, {24}).kernel_launches, 1);
  }
}

TEST_P(OnEveryBackend, ReductionsAreRightOnEverySchedule) {
  for (std::size_t place = 0; const Case& each : cases) {
    if (!is_sampled(place++, 4)) continue;
    SCOPED_TRACE(each.shape);
    const std::int64_t axis = each.axis;
    check(
        [&](Inputs& i) {
          const Tensor x = i.random(each.shape);
          return Tensors{mean(x, axis), var(x, axis, keepdims, 1), min(x, axis), argmax(x, axis),
                         log_softmax(x, axis)};
        },
        {8, 1});
    check([&](Inputs& i) {
      const Tensor x = i.random(each.shape, DType::int32);
      return Tensors{sum(x, axis), prod(x | 1, axis), argmin(x, axis), any(x > 50, axis),
                     all(x < 50, axis)};
    });
  }
}

TEST_P(OnEveryBackend, ReductionsTakeEveryDtype) {
  for (std::size_t place = 0; const DType dtype : all_dtypes) {
    for (const std::int64_t axis : {0, 1}) {
      if (!is_sampled(place++, 7)) continue;
      SCOPED_TRACE(testing::Message() << dtype << " over " << axis);
      check(
          [&](Inputs& i) {
            const Tensor x = i.random({19, 43}, dtype);
            return Tensors{sum(x, axis),    max(x, axis), min(x, axis),
                           argmax(x, axis), any(x, axis), all(x, axis)};
          },
          {size_of(dtype) == 2 ? 1.0 : 8.0, 4});
    }
  }
}

TEST_P(OnEveryBackend, ANanAnywhereInARowReachesItsResults) {
  constexpr std::size_t length = 75;
  std::vector<double> values(length * length, 1.0);
  for (std::size_t i = 0; i < length; ++i) values[i * length + i] = nan;
  for (const std::int64_t axis : {0, 1}) {
    const Tensor x = in.values(values, {length, length}, DType::float32);
    for (const Tensor& result : {max(x, axis), min(x, axis), sum(x, axis), softmax(x, axis)}) {
      EXPECT_THAT(numbers(result), testing::Each(testing::IsNan()));
    }
    EXPECT_EQ(numbers(argmin(x, axis)), numbers(engine.arange(0, length)));
  }
}

TEST_P(OnEveryBackend, AxesThatAreNotNeighboursReduceInOneKernel) {
  for (const Axes& axes : {Axes{0, 2, 4}, Axes{1, 3}, Axes{0, 1, 4}}) {
    const auto program = [&](Inputs& i) {
      const Tensor x = i.random({3, 4, 5, 2, 21});
      return Tensors{x - mean(x, axes, keepdims), var(x, axes)};
    };
    EXPECT_EQ(check(program, {8, 1}).kernel_launches, 1);
  }
  const auto batch_statistics = [](Inputs& i) {
    return Tensors{var(i.random({40, 2, 1700}), {0, 2})};
  };
  EXPECT_THAT(explain(batch_statistics), HasSubstr(on_gpu() ? "a cluster" : "split streamed row"));
  check(batch_statistics, {8});
  const auto of_a_window = [](Inputs& i) {
    return Tensors{var(slice(i.random({160, 1800}), {{}, {.stop = 1701}}))};
  };
  EXPECT_THAT(explain(of_a_window), HasSubstr("split streamed row"));
  check(of_a_window, {8});
}

TEST_P(OnEveryBackend, TransposedOperandsGoThroughTiles) {
  for (const DType dtype : {DType::uint8, DType::float16, DType::float32, DType::float64}) {
    for (const Shape& shape : {Shape{2, 16, 17}, Shape{1, 47, 143}, Shape{3, 70, 261}}) {
      const auto program = [&](Inputs& i) {
        const Tensor x = i.random(shape, dtype);
        const Tensor y = permute_dims(i.random({shape[0], shape[2], shape[1]}, dtype), {0, 2, 1});
        const Tensor z = permute_dims(i.random({shape[2], shape[1]}, dtype), {1, 0});
        return Tensors{x + y * z};
      };
      EXPECT_THAT(explain(program), HasSubstr("tiled pointwise"));
      check(program);
    }
  }
}

TEST_P(OnEveryBackend, RowsOfTransposedOperandsGoThroughTilesToo) {
  for (const Shape& shape : {Shape{16, 21}, Shape{47, 300}}) {
    const auto program = [&](Inputs& i) {
      const Tensor x = i.random(shape);
      const Tensor y = x + permute_dims(i.random({shape[1], shape[0]}), {1, 0});
      return Tensors{softmax(y), sum(y * x, 1)};
    };
    EXPECT_THAT(explain(program), HasSubstr(on_gpu() ? "resident row" : "tiled resident row"));
    EXPECT_EQ(check(program, {16, 0.1}).kernel_launches, 1);
  }
}

TEST_P(OnEveryBackend, ANormsBackwardPassSumsRowsAndColumnsInOneKernel) {
  const std::vector<std::pair<Shape, DType>> operands = {
      {{1701, 21}, DType::float32}, {{3, 50, 257}, DType::float64}, {{131, 2052}, DType::float32}};
  for (const auto& [shape, dtype] : operands) {
    SCOPED_TRACE(shape);
    const Axes rows = shape.size() == 2 ? Axes{0} : Axes{0, 1};
    const auto gradients = [&](Inputs& i) {
      const Tensor unit = layer_norm(i.random(shape, dtype));
      const Tensor grad = i.random(shape, dtype);
      const Tensor upstream = grad * i.random({shape.back()}, dtype);
      return Tensors{upstream - unit * mean(upstream * unit, -1, keepdims), sum(grad * unit, rows),
                     sum(grad, rows, keepdims)};
    };
    // The terms of a column cancel, and its partial sums are about the root of their number.
    EXPECT_EQ(check(gradients, {16, 32}).kernel_launches, 1) << explain(gradients);
  }
}

TEST_P(OnEveryBackend, AColumnSumNeedsNoStoredRowsAndIsCompleteBeforeItIsUsed) {
  const auto alone = [](Inputs& i) {
    const Tensor x = permute_dims(i.random({190, 190}), {1, 0});
    return Tensors{sum(softmax(x), 0)};
  };
  EXPECT_EQ(check(alone, {16}).kernel_launches, 1) << explain(alone);
  const auto used = [](Inputs& i) {
    const Tensor p = cumulative_sum(softmax(i.random({200, 170})));
    return Tensors{p / sum(p, 0)};
  };
  EXPECT_EQ(check(used, {32}).kernel_launches, 2) << explain(used);
}

TEST_P(OnEveryBackend, ALongChainBesideMasksAndGathersKeepsItsBits) {
  for (const Shape& shape : {Shape{3, 150}, Shape{70, 9}, Shape{8200, 8}}) {
    check(
        [&](Inputs& i) {
          const Tensor x = roll(i.random(shape), 2, 1) + i.random({shape[0], 1});
          const Tensor y = sigmoid(erf(tanh(sigmoid(erf(x)))));
          return Tensors{where((x > 0) & (x < 1), y, y * 2), x > -1};
        },
        {8}, true);
  }
}

TEST_F(OnTheHost, ManyLongRowsAreStreamedWithoutASplit) {
  const Tensor x =
      astype(engine.arange(0, 70000) % 7 + expand_dims(engine.arange(0, 130), 1), DType::float32);
  const Tensor centred = x - mean(x, -1, keepdims);
  EXPECT_THAT(engine.explain({centred}), HasSubstr("schedule: streamed row"));
  engine.eval({centred});
  EXPECT_TRUE(all(centred == engine.arange(0, 70000) % 7 - 3).item<bool>());
}

TEST_F(OnTheHost, LongSumsDoNotDrift) {
  constexpr std::int64_t count = 20'000'000;
  const double exact = static_cast<double>(0.1F) * count;
  EXPECT_NEAR(sum(engine.full({count}, 0.1)).item<float>(), exact, exact * 1e-6);
  const Tensor column = broadcast_to(in.values(std::vector<double>(8, 0.1)), {count, 8});
  EXPECT_THAT(numbers(sum(column, 0)), testing::Each(testing::DoubleNear(exact, exact * 1e-6)));
  EXPECT_EQ(sum(engine.full({4096}, 1, DType::bfloat16)).item<float>(), 4096);
}

TEST_F(OnTheHost, OutputsLargerThanTheCacheAreRight) {
  for (const std::int64_t columns : {1024, 1021}) {
    const Tensor x =
        astype(reshape(engine.arange(0, 8000 * columns), {8000, columns}), DType::float32);
    engine.eval({x});
    const Tensor y = x - max(x, -1, keepdims);
    const Tensor z = x + 1;
    engine.eval({y});
    engine.eval({z});
    EXPECT_TRUE(all((y == engine.arange(1 - columns, 1)) & (z - x == 1)).item<bool>());
  }
}

TEST(Threads, ResultsDoNotDependOnHowManyThereAre) {
  const auto results = [](int threads) {
    // Running the calls backwards also shows that their order does not matter.
    const auto backwards = [](int count, const std::function<void(int)>& body) {
      while (count-- > 0) body(count);
    };
    Inputs in(make_engine(Machine::host, {},
                          threads > 2 ? EngineOptions{.parallel_for = {threads, backwards}}
                                      : EngineOptions{.threads = threads}));
    const Tensor x = in.random({700, 900});
    std::vector<std::vector<double>> all;
    for (const Tensor& y : {sum(x), sum(x, 0), var(x, 1), softmax(reshape(x, {-1})), softmax(x, 0),
                            sum(softmax(x), 0)})
      all.push_back(numbers(y));
    return all;
  };
  const auto expected = results(1);
  EXPECT_TRUE(results(2) == expected);
  EXPECT_TRUE(results(13) == expected);
}

}  // namespace
}  // namespace kfuse::test
