// KFUSE_TEST_PROGRAMS sets how many programs are run, and KFUSE_TEST_SEED the first one's seed.

#include "tests/random/slack.hpp"
#include "tests/support/replay.hpp"

#include <fmt/format.h>

namespace kfuse::test::random {
namespace {

/// One runner takes them all, so that two programs which wrongly share a cache key will show.
void run_programs(const std::function<Runner()>& make_runner, unsigned seed, unsigned count,
                  const std::function<Steps(unsigned)>& draw) {
  const unsigned first = setting("KFUSE_TEST_SEED", seed);
  const unsigned end = first + setting("KFUSE_TEST_PROGRAMS", is_exhaustive() ? count : count / 3);
  Runner runner = make_runner();
  for (seed = first; seed < end; ++seed) {
    const std::string failure = runner.run(draw(seed));
    if (failure.empty()) continue;
    // If it does not fail alone, an earlier program has a part in it.
    std::string shrunk;
    for (unsigned earlier = 0; shrunk.empty() && earlier < 4 * (seed - first) + 2 && earlier < 1000;
         earlier = 4 * earlier + 1) {
      Steps all;
      for (unsigned each = seed - std::min(earlier, seed - first); each <= seed; ++each)
        std::ranges::move(draw(each), std::back_inserter(all));
      shrunk = shrink(all, make_runner);
    }
    ADD_FAILURE() << "seed " << seed << " fails:\n"
                  << (shrunk.empty() ? to_string(draw(seed)) + failure : shrunk);
    return;
  }
  const auto [exact, bounded, unknown] = runner.coverage;
  fmt::print("{} programs: {} elements matched bit for bit, {} within a bound, and {} had none\n",
             end - first, exact, bounded, unknown);
  EXPECT_GT(exact, 4 * unknown);
  EXPECT_EQ(runner.oracle.stats().kernel_launches, 0);
}

class RandomPrograms : public OnEveryBackend {};
INSTANTIATE_TEST_SUITE_P(, RandomPrograms, all_machines,
                         [](const auto& each) { return name_of(each.param); });

TEST_P(RandomPrograms, AreRightFusedAndUnfused) {
  run_programs([] { return Runner(GetParam()); }, 1'000'000 * static_cast<unsigned>(GetParam()),
               on_gpu()                      ? 12
               : GetParam() == Machine::host ? 400
                                             : 150,
               [&](unsigned seed) { return generate(seed, !on_gpu()); });
}

TEST_P(RandomPrograms, WithConvolutionsAreRight) {
  run_programs([] { return Runner(GetParam()); },
               7'000'000 + 100'000 * static_cast<unsigned>(GetParam()), on_gpu() ? 12 : 150,
               [&](unsigned seed) { return generate_network(seed, !on_gpu()); });
}

TEST(LongRandomPrograms, AreRightFusedAndUnfused) {
  run_programs([] { return Runner(Machine::host); }, 5'000'000, 12, generate_long);
}

TEST(RandomAttention, IsRightInBlocks) {
  run_programs([] { return Runner(Machine::baseline); }, 6'000'000, 90, generate_attention);
}

TEST(RandomProgramsOnAnExecutor, AreRight) {
  int calls = 0;
  const auto prefer_it = [&](const Engine& engine) {
    add_executor(engine, replaying_executor("replay", &calls));
    engine.set_selection({Strategy::prefer, "replay", {"replay", "cpu"}});
  };
  run_programs([&] { return Runner(Machine::host, prefer_it); }, 4'000'000, 150,
               [](unsigned seed) { return generate(seed, false); });
  EXPECT_GT(calls, setting("KFUSE_TEST_PROGRAMS", is_exhaustive() ? 150 : 50));
}

TEST(RandomProgramsSlack, IsNoneForElementwiseOpsAndSmallAfterASum) {
  const Engine oracle(FusionConfig{}.with_max_pending_ops(INT64_MAX));
  const auto after = [&](const Op& op, const Known& x) {
    const Contents result = interpret(oracle, op, {x});
    return Known{result, slack_of(oracle, op, {x}, result)};
  };
  const Op root{[](const Engine&, const Tensors& in) { return sqrt(in[0]); }, Drift::smooth};
  const Op total{[](const Engine&, const Tensors& in) { return sum(in[0]); }, Drift::sum, {}, {0}};
  const Known roots = after(root, exactly({DType::float32, {3}, {2, 3, 5}}));
  EXPECT_THAT(roots.slack, ElementsAre(0, 0, 0));
  const Known result = after(root, after(total, roots));
  const double value = result.contents.reals[0];
  EXPECT_TRUE(within({DType::float32, {}, {value * (1 + 3e-7)}}, result));
  EXPECT_FALSE(within({DType::float32, {}, {value * (1 + 3e-6)}}, result));
  EXPECT_FALSE(within({DType::float32, {}, {nan}}, result));
}

}  // namespace
}  // namespace kfuse::test::random
