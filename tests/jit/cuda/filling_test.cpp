// The schedules that keep a large card busy whatever the shapes, and what they launch.

#include "tests/support/support.hpp"

namespace kfuse::test {
namespace {

using stand_in::SecondCard;

/// Device 1 is another card for as long as it lives.
class OnAnotherCard {
 public:
  explicit OnAnotherCard(SecondCard card) { stand_in_controls()->set_second_card(card); }
  OnAnotherCard(const OnAnotherCard&) = delete;
  OnAnotherCard& operator=(const OnAnotherCard&) = delete;
  ~OnAnotherCard() { stand_in_controls()->set_second_card(SecondCard::sm_75); }
};

Engine second_engine(EngineOptions options = {}) {
  options.device = Device::cuda(1);
  return Engine({}, std::move(options));
}

Tensor in_memory(const Engine& engine, const Shape& shape, DType dtype = DType::float32) {
  const Tensor x = engine.full(shape, 1, dtype) * 2;
  engine.eval(x);
  return x;
}

TEST_F(OnTheStandIn, AMillionElementsFillAnH100WhateverTheirShape) {
  const OnAnotherCard card(SecondCard::counting);
  const Engine large = second_engine();
  using Op = std::function<Tensor(const Tensor&, std::int64_t)>;
  // With how many of its launches take only partial results or indices.
  const std::vector<std::pair<Op, int>> ops = {
      {[](const Tensor& x, std::int64_t axis) { return softmax(x, axis); }, 0},
      {[](const Tensor& x, std::int64_t axis) { return sum(x, axis); }, 1},
      {[](const Tensor& x, std::int64_t axis) { return cumulative_sum(x, axis); }, 1},
      {[](const Tensor& x, std::int64_t axis) { return argsort(x, axis); }, 0},
      {[](const Tensor& x, std::int64_t axis) {
         return scatter_add(x, astype(x, DType::int32), x, axis);
       },
       0}};
  const std::vector<Shape> shapes = {{1'000'000}, {2, 500'000}, {16, 62'500}, {64, 16'384},
                                     {128, 8192}, {1000, 1000}, {62'500, 16}, {333'334, 3}};
  for (std::size_t place = 0; const Shape& shape : shapes) {
    const Tensor x = in_memory(large, shape);
    for (const auto& [op, small_launches] : ops) {
      for (const std::int64_t axis : {0, -1}) {
        if (!is_exhaustive() && place++ % 3 != 0) continue;
        const Tensor y = op(x, axis);
        const std::string plan = large.explain(y);
        large.synchronize();
        large.eval(y);
        large.synchronize();
        const std::vector<std::int64_t> grids = driver->take_grids();
        ASSERT_FALSE(grids.empty());
        EXPECT_LE(std::ranges::count_if(grids, [](auto grid) { return grid < 132; }),
                  std::min<std::int64_t>(small_launches, std::ssize(grids) - 1))
            << plan;
        EXPECT_THAT(plan, HasSubstr(" 0 bytes spilled"));
      }
    }
  }
}

TEST_F(OnTheStandIn, ALongSoftmaxInFloat64SpillsNothing) {
  const OnAnotherCard card(SecondCard::counting);
  const Engine large = second_engine();
  for (const Shape& shape : {Shape{200, 32'768}, Shape{1000, 8192}, Shape{4000, 4096}}) {
    const Tensor x = astype(in_memory(large, shape), DType::float64);
    large.eval(x);
    EXPECT_THAT(large.explain(softmax(x)), HasSubstr(" 0 bytes spilled"));
  }
}

TEST_F(OnTheStandIn, ATransformerIsOneGraphThatNeedsNoMoreMemoryThanItsFirstRun) {
  const OnAnotherCard card(SecondCard::counting);
  const Engine large = second_engine();
  // cuDNN does not take this length. Its calls would lie between graphs.
  constexpr std::int64_t tokens = 1056, heads = 12, width = 768;
  const auto half = [&](const Shape& shape) { return in_memory(large, shape, DType::bfloat16); };
  const Tensors inputs = {half({tokens, width}), half({width, 3 * width}), half({width, width})};
  const kfuse::Program program(large, inputs, [](const Tensors& given) {
    Tensor x = given[0];
    for (int layer = 0; layer < 12; ++layer) {
      const Tensor all = permute_dims(
          reshape(matmul(layer_norm(x), given[1]), {tokens, 3, heads, 64}), {1, 2, 0, 3});
      const auto part = [&](std::int64_t i) { return squeeze(slice(all, {{i, i + 1}}), 0); };
      x = x + matmul(reshape(permute_dims(attention(part(0), part(1), part(2)), {1, 0, 2}),
                             {tokens, width}),
                     given[2]);
    }
    return Tensors{x};
  });
  std::vector<std::int64_t> peaks;
  stand_in::Census before;
  for (int run = 0; run < 10; ++run) {
    before = driver->census();
    large.eval(program.run(inputs));
    large.synchronize();
    peaks.push_back(driver->take_peak_bytes());
  }
  EXPECT_LE(std::ranges::max(peaks), peaks[0]);
  EXPECT_EQ(driver->census().chain_launches, before.chain_launches + 1);
  EXPECT_EQ(driver->census().products, before.products);
  EXPECT_LT(driver->census().calls, before.calls + 40);
}

TEST_F(OnTheStandIn, AttentionsMemoryIsLinearInItsLength) {
  const OnAnotherCard card(SecondCard::counting);
  for (const Causal causal : {Causal::no, Causal::yes}) {
    const Engine large = second_engine();
    const Tensor q = in_memory(large, {2, 32'768, 64}, DType::bfloat16);
    const Tensor y = attention(q, q, q, std::nullopt, causal);
    EXPECT_THAT(large.explain(y), Not(HasSubstr("cuBLASLt on float32")));
    std::ignore = driver->take_peak_bytes();
    large.eval(y);
    EXPECT_LT(driver->take_peak_bytes(), 128 << 20);  // The scores would take 8 GiB.
  }
}

TEST_F(OnTheGpu, APipelineIsRightInEveryKindOfBlockAndInAGraph) {
  // The second has odd rows and a short last block, so its blocks lie in several ways.
  for (const Shape& shape : {Shape{7, 288, 16}, Shape{1, 803, 17}}) {
    const auto attend = [](const Tensors& given) {
      return Tensors{attention(given[0], given[0] * 0.5, -given[0])};
    };
    check([&](Inputs& i) { return attend({i.random(shape)}); }, {32, 1});
    const Tensor x = in.random(shape);
    const std::vector<double> expected = numbers(attend({x})[0]);
    const kfuse::Program program(engine, {x}, attend);
    for (int run = 0; run < 3; ++run) std::ignore = program.run({x});
    EXPECT_EQ(numbers(program.run({x})[0]), expected);
  }
}

TEST_F(OnTheGpu, AScanInPartsIsRightAlongRowsAndColumns) {
  for (const Shape& shape : {Shape{1, 9001}, Shape{3, 4100}, Shape{9001, 2}, Shape{700, 36}}) {
    const std::int64_t axis = shape[0] > shape[1] ? 0 : 1;
    const auto program = [&](Inputs& i) {
      const Tensor x = i.random(shape, DType::int32);
      const Tensor twice = cumulative_sum(cumulative_sum(x, axis) - max(x, axis, keepdims), axis);
      return Tensors{twice, min(twice, axis)};
    };
    EXPECT_THAT(explain(program), HasSubstr("split"));
    check(program);
  }
}

TEST_F(OnTheGpu, APartOfARunningProductMayBeTooLargeWhereTheWholeIsNot) {
  for (const std::int64_t columns : {1, 2}) {
    std::vector<double> factors(8000, 1e200);
    std::fill_n(factors.begin(), columns, 0);
    const Tensor x = in.values(factors, {8000 / columns, columns}, DType::float64);
    EXPECT_THAT(numbers(cumulative_prod(x, 0)), testing::Each(0));
  }
}

TEST_F(OnTheGpu, ASortOfManyTilesKeepsTiesInOrderAndAnyNumberOfTheFirst) {
  for (const auto& [shape, dtype] : {std::pair(Shape{2, 9000}, DType::int8),
                                     {Shape{4097}, DType::float64},
                                     {Shape{700, 5}, DType::float32}}) {
    check([&, shape = shape, dtype = dtype](Inputs& i) {
      const Tensor x = i.random(shape, dtype);
      return Tensors{argsort(x), top_k(x, 3).indices, top_k(x, shape.back() * 2 / 3).indices};
    });
  }
}

TEST_F(OnTheGpu, AScatterBySortingHasTheBitsOfALoop) {
  // A histogram, one with a run that spans many teams, and an embedding's gradient.
  for (const auto& [shape, mask] :
       {std::pair(Shape{5000}, 1023), {Shape{5000}, 1}, {Shape{300, 40}, 31}}) {
    for (const auto op : {index_add, index_put}) {
      const auto program = [&, shape = shape, mask = mask](Inputs& i) {
        Shape target = shape;
        target[0] = 1024;
        const Tensor chosen = astype(i.random({shape[0]}) * 1000, DType::int32) & mask;
        return Tensors{op(i.random(target), chosen, i.random(shape), 0)};
      };
      EXPECT_THAT(explain(program), HasSubstr("scatter by sorting"));
      check(program, {}, true);
    }
  }
  std::vector<double> places(100, 1);
  places[77] = 9;
  EXPECT_TRUE(fails(ErrorCode::index_out_of_range, {"9"}, [&] {
    numbers(index_add(in.values({1, 2}), in.values(places, DType::int64), 1));
  }));
}

TEST_F(OnTheGpu, APaddedPoolIsOneKernelWithAThreadForEachWindow) {
  const auto pool = [](const Tensor& x) {
    const Tensor padded = pad(relu(x), {0, 1, 1}, {0, 1, 1}, PadMode::constant, -inf);
    return max(sliding_window(sliding_window(padded, 3, 1, 2), 3, 2, 2), {3, 4});
  };
  check([&](Inputs& i) { return Tensors{pool(i.random({3, 20, 21}))}; });
  const Engine cpu;
  const auto kernels = cuda::compile({pool(in_memory(cpu, {256, 112, 112}))}, "sm_90");
  ASSERT_EQ(kernels.size(), 1);
  EXPECT_EQ(kernels[0].launch.grid * kernels[0].launch.block, 256 * 56 * 56);
}

TEST_F(OnTheStandIn, AProductOfAFewRowsReadsItsWeightsOnce) {
  for (const auto& [rows, dtype] : {std::pair(3, DType::float32), {7, DType::int8}}) {
    for (const bool is_turned : {false, true}) {
      const auto product = [is_turned](const Tensor& x, const Tensor& w) {
        return relu(matmul(x, astype(is_turned ? permute_dims(w, {1, 0}) : w, DType::float32)));
      };
      check(
          [&, rows = rows, dtype = dtype](Inputs& i) {
            return Tensors{product(i.random({rows, 72}), i.random({72, 72}, dtype))};
          },
          {64, 64});
      const Tensor weights = in_memory(engine, {72, 72}, dtype);
      std::ignore = numbers(product(in.random({rows, 72}), weights));
      EXPECT_EQ(driver->traffic(weights.memory().data).read,
                weights.size() * static_cast<std::int64_t>(size_of(dtype)));
    }
  }
}

TEST_F(OnTheStandIn, ManySmallUpdatesShareTheirLaunches) {
  constexpr std::int64_t count = 150;  // More than one launch holds.
  Tensors state;
  for (std::int64_t i = 1; i <= count; ++i)
    state.insert(state.end(), {in_memory(engine, {}), in_memory(engine, {8 * i})});
  const auto step = [&](Tensors given) {
    std::vector<Assignment> writes;
    for (std::size_t i = 0; i < given.size(); i += 2) {
      const Tensor time = given[i] + 1;
      writes.emplace_back(given[i], time);
      writes.emplace_back(given[i + 1], given[i + 1] + time * time);
    }
    engine.eval_into(writes);
    return Tensors{};
  };
  const kfuse::Program program(engine, state, step);
  double expected = 2;
  for (int time = 3; time < 9; ++time) {
    const std::int64_t before = driver->census().launches;
    std::ignore = program.run(state);
    EXPECT_LE(driver->census().launches - before, 6);
    expected += time * time;
  }
  Tensors doubled;
  for (std::size_t i = 1; i < state.size(); i += 2) doubled.push_back(state[i] * 2);
  const std::int64_t before = driver->census().launches;
  engine.eval(doubled);
  EXPECT_LE(driver->census().launches - before, 2);
  for (const Tensor& each : doubled) ASSERT_THAT(numbers(each), testing::Each(2 * expected));
}

TEST_F(OnTheStandIn, ADeviceWithoutPoolsOrClustersIsAskedAndStillWorks) {
  const OnAnotherCard card(SecondCard::bare);
  const Engine bare = second_engine({.pool_max_bytes = 1000});
  const Tensor x = Inputs(bare).random({2, 40'000});
  EXPECT_THAT(bare.explain(softmax(x)), Not(HasSubstr("cluster")));
  EXPECT_NEAR(sum(softmax(x)).item<float>(), 2, 1e-5);
}

TEST_F(OnTheStandIn, ALoopThatWaitsEachStepSeldomHasItsPoolCutBack) {
  const Engine bounded = make_engine(Machine::cuda, {}, {.pool_max_bytes = 1000});
  const std::int64_t before = driver->census().trims;
  for (int step = 0; step < 100; ++step) {
    std::ignore = in_memory(bounded, {1000});
    bounded.synchronize();
  }
  EXPECT_THAT(driver->census().trims - before, testing::AllOf(testing::Gt(0), testing::Lt(10)));
}

TEST_F(OnTheStandIn, AGreenContextsStreamIsTakenOnItsOwnDevice) {
  const CudaHost host;
  void* stream = host.make_stream();
  driver->make_green(stream);
  {
    const Context::Scope scope(engine.make_context(Device::cuda(0), stream));
    EXPECT_THAT(numbers(in.values({1, 2}) + 1), ElementsAre(2, 3));
  }
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"cuda:1"},
                    [&] { return engine.make_context(Device::cuda(1), stream); }));
  host.destroy_stream(stream);
}

}  // namespace
}  // namespace kfuse::test
