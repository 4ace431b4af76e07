// A program that keeps being replayed on a GPU becomes a CUDA graph.

#include "tests/support/streams.hpp"

namespace kfuse::test {
namespace {

constexpr int runs_to_a_graph = 4;

/// Five kernels that cannot fuse, the last of which splits its sum into phases.
Tensors five_kernels(const Tensors& in) {
  Tensor x = in[0];
  for (int i = 0; i < 2; ++i) x = x + max(x - min(x, 1, keepdims), 0, keepdims);
  return {x, sum(broadcast_to(reshape(x, {4, 1}), {4, 20'000}))};
}

Tensor square_of(const Engine& engine, float scale) {
  return engine.tensor(std::vector<float>{scale, 2 * scale, 4 * scale, 3 * scale}.data(),
                       DType::float32, {2, 2});
}

TEST_F(OnTheGpu, ReplaysAsAGraphGiveEachRunItsOwnResults) {
  const kfuse::Program program(engine, {square_of(engine, 1)}, five_kernels);
  const Tensors once = five_kernels({square_of(engine, 1)});
  const std::vector<double> unit = numbers(once[0]);
  // They are all made first, so that no copy waits for a run, and runs pile up on the stream.
  Tensors inputs;
  for (int run = 1; run <= 2 * runs_to_a_graph; ++run)
    inputs.push_back(square_of(engine, static_cast<float>(run)));
  std::vector<Tensors> results(inputs.size());
  for (std::size_t run = 0; run < inputs.size(); ++run) results[run] = program.run({inputs[run]});
  double scale = 0;
  for (const Tensors& each : results) {
    ++scale;
    EXPECT_THAT(numbers(each[0]),
                ElementsAre(scale * unit[0], scale * unit[1], scale * unit[2], scale * unit[3]));
    EXPECT_EQ(each[1].item<float>(), scale * once[1].item<float>());
  }
}

TEST_F(OnTheGpu, AGraphWritesInPlaceAndReportsABadIndex) {
  const auto step = [&](const Tensors& given) {
    Tensor total = given[0];
    engine.eval_into(total, total + sum(take(five_kernels({given[1]})[0], given[2], 0)) * 0 + 1);
    return Tensors{};
  };
  const Tensor total = in.values({0});
  const Tensor x = square_of(engine, 1);
  const auto index = [&](std::int64_t at) { return engine.tensor(std::vector{at}); };
  const kfuse::Program program(engine, {total, x, index(0)}, step);
  for (int run = 0; run < 2 * runs_to_a_graph; ++run)
    std::ignore = program.run({total, x, index(1)});
  EXPECT_THAT(numbers(total), ElementsAre(2 * runs_to_a_graph));
  EXPECT_TRUE(fails(ErrorCode::index_out_of_range, {"9"}, [&] {
    std::ignore = program.run({total, x, index(9)});
    std::ignore = numbers(total);
  }));
}

TEST_F(OnTheStandIn, AHotProgramIsOneLaunchOfAGraphThatGoesWithIt) {
  const std::int64_t chains = driver->census().chains;
  {
    const Engine own = make_engine(Machine::cuda);
    const Tensor x = square_of(own, 1);
    const kfuse::Program program(own, {x}, five_kernels);
    const auto run = [&] {
      const stand_in::Census before = driver->census();
      own.reset_stats();
      std::ignore = program.run({x});
      const stand_in::Census after = driver->census();
      return std::array{after.chain_launches - before.chain_launches,
                        after.launches - before.launches,
                        static_cast<std::int64_t>(own.stats().kernel_launches)};
    };
    const auto [graphs, launches, kernels] = run();
    EXPECT_EQ(graphs, 0);
    EXPECT_GT(launches, kernels);
    for (int i = 2; i < runs_to_a_graph; ++i) EXPECT_THAT(run(), ElementsAre(0, launches, kernels));
    for (int i = 0; i < 2; ++i) EXPECT_THAT(run(), ElementsAre(1, launches, kernels));

    const Profiler profiler(own);
    const Profiler::Scope profiling(profiler);
    EXPECT_THAT(run(), ElementsAre(0, launches, kernels));
    EXPECT_EQ(profiler.totals().launches, kernels);
  }
  EXPECT_EQ(driver->census().chains, chains);
}

TEST_F(OnTheStandIn, AGraphThatFailsToBeMadeOrUpdatedIsTriedAgain) {
  const Tensors inputs = {square_of(engine, 1), square_of(engine, 2)};
  const kfuse::Program program(engine, {inputs[0]}, five_kernels);
  const auto unit = program.run({inputs[0]})[1].item<float>();
  for (int run = 2; run < runs_to_a_graph; ++run) std::ignore = program.run({inputs[0]});
  const auto fails_once = [&](const char* function, std::size_t input) {
    driver->fail_next(function, 2);
    EXPECT_TRUE(fails(ErrorCode::out_of_memory, {"CUDA graph"}, [&] {
      std::ignore = program.run({inputs[input]});
    })) << function;
  };
  for (const char* function :
       {"cuGraphCreate", "cuGraphAddKernelNode_v2", "cuGraphInstantiateWithFlags", "cuGraphLaunch"})
    fails_once(function, 0);
  fails_once("cuGraphExecKernelNodeSetParams_v2", 1);
  EXPECT_EQ(program.run({inputs[1]})[1].item<float>(), 2 * unit);
}

TEST_F(OnTheGpu, AHotProgramCanStillBeCapturedByTheHost) {
  const OnAStream on(engine);
  const Tensor x = on([&] { return square_of(engine, 1); });
  const kfuse::Program program(engine, {x}, five_kernels);
  Tensor y;
  const auto run = [&] { y = program.run({x})[1]; };
  for (int i = 0; i <= runs_to_a_graph; ++i) on(run);
  const auto expected = y.item<float>();
  const HostGraph graph(on, run);
  graph.launch();
  EXPECT_EQ(y.item<float>(), expected);
}

}  // namespace
}  // namespace kfuse::test
