#include "runtime/lazy/handles.hpp"
#include "tests/support/support.hpp"
#include "tests/survival/work.hpp"

#include <fstream>

namespace kfuse::test {
namespace {

std::size_t executable_bytes() {
  std::ifstream maps("/proc/self/maps");
  std::size_t total = 0;
  for (std::string range, mode, rest; maps >> range >> mode && std::getline(maps, rest);) {
    if (mode[2] == 'x')
      total += std::stoul(range.substr(range.find('-') + 1), nullptr, 16) -
               std::stoul(range, nullptr, 16);
  }
  return total;
}

TEST_F(OnTheHost, EvictionUnmapsTheCode) {
  const Tensor x = engine.tensor({3});
  const std::size_t empty = executable_bytes();
  engine.set_config(FusionConfig{}.with_cache_size(4));
  for (int i = 0; i < 4; ++i) run_kernel(x, i);
  const std::size_t full = executable_bytes();
  EXPECT_GT(full, empty);
  for (int i = 4; i < 100; ++i) run_kernel(x, i);
  EXPECT_EQ(executable_bytes(), full);
  EXPECT_EQ(engine.stats().cache_entries, 4);
  EXPECT_EQ(engine.stats().cache_evictions, 96);
  engine.set_config(FusionConfig{}.with_cache(false));
  EXPECT_EQ(executable_bytes(), empty);
}

TEST_F(OnTheHost, TheCacheKeepsToItsBytesOrKeepsNothing) {
  const Tensor x = engine.tensor({3});
  run_kernel(x, 0);
  const std::uint64_t limit = engine.stats().cache_bytes * 5 / 2;
  engine.set_config(FusionConfig{}.with_cache_bytes(static_cast<std::int64_t>(limit)));
  for (int i = 0; i < 6; ++i) run_kernel(x, i);
  EXPECT_EQ(engine.stats().cache_entries, 2);
  EXPECT_LE(engine.stats().cache_bytes, limit);
  engine.set_config(FusionConfig{}.with_cache(false));
  engine.reset_stats();
  for (int i = 0; i < 3; ++i) run_kernel(x, 5);
  EXPECT_EQ(engine.stats().compilations, 3);
  EXPECT_EQ(engine.stats().cache_entries, 0);
}

TEST_F(OnTheHost, NewSizesOffsetsAndStridesReuseThePlanAndTheKernel) {
  const Tensor big = astype(reshape(engine.arange(0, 6000), {60, 100}), DType::float32);
  engine.eval({big});
  const cache::LruCache<fusion::Plan>& plans = runtime::engine_of("", big).plans;
  const std::size_t plans_before = plans.usage().entries;
  engine.reset_stats();
  for (std::int64_t i = 2; i < 12; ++i) {
    const Tensor window = slice(big, {{i, 60, i}, {i, 50 + 2 * i}});
    const Tensor first = slice(window * 2, {{}, {i, i + 31}}) + i;
    EXPECT_EQ(first.to_vector<float>()[0], 2 * (100 * i + 2 * i) + i);
  }
  EXPECT_EQ(plans.usage().entries, plans_before + 1);
  EXPECT_EQ(engine.stats().compilations, 1);
}

TEST(Pool, ReusesMemoryWithinItsBoundAndTrims) {
  const Engine engine({}, {.pool_max_bytes = 10 << 20});
  const auto make = [&](std::int64_t bytes) { return engine.full({bytes}, 1, DType::uint8); };
  const void* first = make(4 << 20).memory().data;
  EXPECT_EQ(engine.stats().pool_bytes, 4 << 20);
  EXPECT_EQ(make((4 << 20) - 100).memory().data, first);
  engine.eval({make(4 << 20), make(5 << 20), make(3 << 20), make(11 << 20)});
  EXPECT_THAT(engine.stats().pool_bytes, testing::AllOf(testing::Gt(0), testing::Le(10 << 20)));
  engine.trim();
  EXPECT_EQ(engine.stats().pool_bytes, 0);
}

}  // namespace
}  // namespace kfuse::test
