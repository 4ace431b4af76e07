#include "tests/support/support.hpp"

#include <nlohmann/json.hpp>

namespace kfuse::test {
namespace {

TEST_F(OnTheHost, AFusedKernelIsCountedExactly) {
  const Tensor x = in.random({10, 100});
  const Tensor y = relu(reshape(x * x, {-1}) + 1);
  std::ignore = engine.explain({y});
  EXPECT_EQ(engine.stats(), FusionStatsSnapshot{.operations_recorded = 3});
  engine.eval({y});
  const FusionStatsSnapshot stats = engine.stats();
  EXPECT_GT(stats.compile_nanoseconds, 0);
  EXPECT_GT(stats.cache_bytes, 0);
  EXPECT_EQ(stats, (FusionStatsSnapshot{.operations_recorded = 3,
                                        .fused_executions = 3,
                                        .fusion_opportunities = 1,
                                        .successful_fusions = 1,
                                        .kernel_launches_saved = 2,
                                        .cache_misses = 1,
                                        .memory_saved_bytes = 16000,
                                        .kernel_launches = 1,
                                        .compilations = 1,
                                        .flops = 3000,
                                        .compile_nanoseconds = stats.compile_nanoseconds,
                                        .cache_entries = 1,
                                        .cache_bytes = stats.cache_bytes}));
  engine.eval({x + x});
  engine.eval({x + x});
  EXPECT_EQ(engine.stats().immediate_executions, 2);
  EXPECT_DOUBLE_EQ(engine.stats().fusion_rate(), 0.6);
  EXPECT_DOUBLE_EQ(engine.stats().cache_hit_rate(), 1.0 / 3);
  EXPECT_DOUBLE_EQ(engine.stats().launch_reduction_pct(), 40);
}

TEST_F(OnTheHost, RecomputingIsCountedApartAndSavesNothing) {
  const Tensor x = in.random({100});
  const Tensor held = x * 2 + 1;
  engine.eval({held * 3});
  engine.reset_stats();
  engine.eval({held});
  const FusionStatsSnapshot stats = engine.stats();
  EXPECT_EQ(stats.kernel_launches, 1);
  EXPECT_EQ(stats.fused_executions + stats.immediate_executions + stats.kernel_launches_saved +
                stats.memory_saved_bytes,
            0);
  EXPECT_EQ(stats.recomputed_ops, 2);
  EXPECT_EQ(stats.flops, 200);
  EXPECT_EQ(stats.recomputed_flops, 200);
}

TEST_F(OnTheHost, AKernelsFlopsAreSharedBetweenItsFreshAndRecomputedOps) {
  const Tensor x = in.random({100});
  const Tensor held = x * 2;
  engine.eval(held + 1);
  const FusionStatsSnapshot before = engine.stats();
  EXPECT_EQ(before.recomputed_ops + before.recomputed_flops, 0);
  engine.eval((held - 3) * 5 + 7);
  const FusionStatsSnapshot since = engine.stats() - before;
  EXPECT_EQ(since.fused_executions, 3);
  EXPECT_EQ(since.recomputed_ops, 1);
  EXPECT_EQ(since.flops, 400);
  EXPECT_EQ(since.recomputed_flops, 100);
}

TEST_F(OnTheHost, FlopsAreTheSameFusedAndNotAndAreThoseOfAProfile) {
  for (const Engine& each : {engine, unfused}) {
    Inputs inputs(each);
    const Tensor x = inputs.random({8, 32});
    const Tensor weight = inputs.random({32, 16});
    const Tensor bias = inputs.random({16});
    const Profiler profiler(each);
    profiler.start();
    each.eval(matmul(x * 2, weight) + bias);
    each.eval(each.arange(100) * 3);  // Integers have none.
    EXPECT_EQ(each.stats().flops, 8 * 32 + 2 * 8 * 32 * 16 + 8 * 16);
    std::int64_t profiled = 0;
    for (const LaunchRecord& record : profiler.records())
      profiled += record.estimated_flops.value_or(0);
    EXPECT_EQ(profiled, each.stats().flops);
  }
}

TEST_F(OnTheHost, AReplayCountsItsFlops) {
  const Tensor x = in.random({100});
  const kfuse::Program program(engine, {x},
                               [](const Tensors& inputs) { return Tensors{inputs[0] * 2 + 1}; });
  for (int run = 0; run < 4; ++run) std::ignore = program.run({x});
  EXPECT_GT(engine.stats().replays, 0);
  EXPECT_EQ(engine.stats().flops, 4 * 200);
  EXPECT_EQ(engine.stats().recomputed_ops, 0);
}

TEST(Stats, SubtractingGivesTheCountersBetweenAndTheLaterGauges) {
  const FusionStatsSnapshot before{.operations_recorded = 3, .flops = 10, .pool_bytes = 900};
  const FusionStatsSnapshot after{.operations_recorded = 8, .flops = 70, .pool_bytes = 64};
  EXPECT_EQ(after - before,
            (FusionStatsSnapshot{.operations_recorded = 5, .flops = 60, .pool_bytes = 64}));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"operations_recorded fell from 8 to 3"},
                    [&] { std::ignore = before - after; }));
}

TEST_F(OnTheHost, ResettingAndNotTrackingLeaveOnlyTheGauges) {
  const Tensor x = in.random({100});
  engine.eval({x + 1});
  engine.reset_stats();
  engine.set_config(FusionConfig{}.with_stats(false));
  engine.eval({x * 2 - 1});
  const FusionStatsSnapshot stats = engine.stats();
  EXPECT_EQ(stats, (FusionStatsSnapshot{
                       .pool_bytes = 448, .cache_entries = 2, .cache_bytes = stats.cache_bytes}));
  EXPECT_EQ(stats.fusion_rate() + stats.cache_hit_rate() + stats.launch_reduction_pct(), 0);
}

TEST(Stats, PrintAsATableAndAsJson) {
  const FusionStatsSnapshot stats{
      .operations_recorded = 8, .fused_executions = 6, .cache_bytes = 12};
  EXPECT_THAT(testing::PrintToString(stats),
              testing::ContainsRegex("fused_executions +6\n(.|\n)*fusion_rate +0.750\n"));
  const auto json = nlohmann::json::parse(stats.to_json());
  EXPECT_EQ(json.size(), 27);
  EXPECT_EQ(json["cache_bytes"], 12);
  EXPECT_EQ(json["fusion_rate"], 0.75);
}

}  // namespace
}  // namespace kfuse::test
