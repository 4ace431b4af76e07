#include "tests/support/support.hpp"

namespace kfuse::test {
namespace {

using namespace cuda;

constexpr std::int64_t plenty = 1 << 26;

LaunchConfig choose(const LaunchRequest& request, const LaunchHeuristics& heuristics = {}) {
  return LaunchOptimizer(DeviceProperties::of("sm_90"), heuristics).optimize(request);
}

int block_for(const KernelResources& kernel, const LaunchHeuristics& heuristics = {},
              std::int64_t items = plenty) {
  return choose({"", kernel, items}, heuristics).block;
}

TEST(LaunchOptimizer, FillsTheDeviceOnceAndSaysWhy) {
  const LaunchConfig launch =
      choose({"add", {.registers = 32, .shared_bytes_per_thread = 4}, plenty});
  EXPECT_THAT(launch, testing::FieldsAre(128, 16 * 132, 512, 1.0, testing::_));
  EXPECT_THAT(launch.reasons, testing::IsSupersetOf(
                                  {"theoretical occupancy 100% meets the target of 75%",
                                   "16 blocks per SM, limited by registers and warp allocation"}));
}

TEST(LaunchOptimizer, EachHeuristicChangesTheChoice) {
  const KernelResources light{32};
  EXPECT_EQ(block_for(light), 128);
  EXPECT_EQ(block_for(light, {.min_block_size = 200}), 256);
  EXPECT_EQ(block_for(light, {.max_block_size = 100}), 96);
  EXPECT_EQ(block_for(light, {.prefer_high_occupancy = false}), 160);
  EXPECT_EQ(block_for(light, {.register_weight = 0}), 1024);
  EXPECT_EQ(block_for(light, {}, 2000), 32);
  EXPECT_EQ(block_for(light, {.dynamic_block_sizing = false}, 2000), 128);

  const KernelResources staged{.registers = 16, .shared_bytes_per_thread = 96};
  EXPECT_EQ(block_for(staged, {.shared_memory_weight = 0}), 256);
  EXPECT_EQ(block_for(staged), 128);

  // Four of these blocks fit, whatever their size, so only large ones reach a high occupancy.
  const KernelResources tiled{32, 50000};
  EXPECT_EQ(block_for(tiled, {.register_weight = 10}), 384);
  EXPECT_EQ(block_for(tiled, {.target_occupancy = 0.5, .register_weight = 10}), 256);
}

TEST(LaunchOptimizer, EveryChoiceLaunchesAndCoversItsRow) {
  for (const char* architecture : {"sm_75", "sm_86", "sm_90"}) {
    const LaunchOptimizer optimizer(DeviceProperties::of(architecture));
    for (int registers = 16; registers <= 255; registers += 7) {
      for (const int row_threads : {0, 1, 33, 200, 256}) {
        for (const std::int64_t items : {std::int64_t{1}, std::int64_t{5000}, INT64_MAX}) {
          const LaunchConfig launch =
              optimizer.optimize({"", {registers, 4096}, items, row_threads});
          const double theoretical =
              occupancy(architecture, launch.block, registers, 4096).theoretical;
          ASSERT_TRUE(launch.block % 32 == 0 && launch.block >= row_threads && launch.grid >= 1 &&
                      launch.grid <= items);
          ASSERT_TRUE(launch.estimated_occupancy > 0 && launch.estimated_occupancy <= theoretical);
        }
      }
    }
  }
  EXPECT_EQ(choose({"", {40}, 10000, 200}).block, 224);
}

TEST(LaunchOptimizer, RefusesWhatCannotLaunch) {
  EXPECT_TRUE(fails(ErrorCode::invalid_argument,
                    {"launch of wide", "800 to 1024 threads", "limited by registers"},
                    [] { choose({"wide", {80}, 1, 800}); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"items is 0"}, [] { choose({"", {32}}); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_config, {"min_block_size is 70", "1 to 64"},
                    [] { block_for({}, {.min_block_size = 70, .max_block_size = 90}); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_config, {"target_occupancy is 75"},
                    [] { block_for({}, {.target_occupancy = 75}); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_config, {"register_weight is nan"},
                    [] { block_for({}, {.register_weight = nan}); }));
}

TEST(LaunchOptimizer, ReportsManyKernelsWithTheDeviceAndTheMean) {
  const std::vector<LaunchRequest> requests = {{"add", {32}, plenty}, {"heavy", {64}, plenty}};
  const std::string report = LaunchOptimizer(DeviceProperties::of("sm_80")).report(requests);
  EXPECT_THAT(report,
              testing::ContainsRegex("^sm_80 .*108 SMs\n.*\nadd +32 +128 +1728 +0 +100.0%\nheavy "
                                     ".* 50.0%\nmean estimated occupancy 75.0%\n$"));
}

}  // namespace
}  // namespace kfuse::test
