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

TEST_F(OnTheHost, RecomputingCountsAndSavesNothing) {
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
  EXPECT_EQ(json.size(), 24);
  EXPECT_EQ(json["cache_bytes"], 12);
  EXPECT_EQ(json["fusion_rate"], 0.75);
}

}  // namespace
}  // namespace kfuse::test
