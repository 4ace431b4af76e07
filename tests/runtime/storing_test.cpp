// What is written to memory, and what stays lazy.

#include "tests/support/support.hpp"

namespace kfuse::test {
namespace {

TEST_F(OnTheHost, AHeldIntermediateStaysLazyAndIsNoLongerPending) {
  const Tensor x = engine.tensor(std::vector<float>{1, 2});
  const Tensor held = x * 2;
  EXPECT_THAT(numbers(held + 1), ElementsAre(3, 5));
  EXPECT_FALSE(held.is_evaluated());
  EXPECT_EQ(engine.context().pending_ops(), 0);
  engine.synchronize();
  EXPECT_EQ(engine.stats().kernel_launches, 1);
  EXPECT_THAT(numbers(held), ElementsAre(2, 4));
}

TEST_F(OnTheHost, AnIntermediateThatPendingOpsNeedIsStored) {
  const Tensor shared = in.values({1, 2}) * 2;
  const Tensor later = flip(shared) - 1;
  engine.eval({shared + 1});
  EXPECT_TRUE(shared.is_evaluated());
  EXPECT_FALSE(later.is_evaluated());
  EXPECT_EQ(engine.stats().kernel_launches, 1);
}

TEST(Storing, AHeldValueIsStoredRatherThanKeepLargerOnesAlive) {
  CountingAllocator allocator;
  const Engine engine({}, allocator.options());
  const Tensor total = sum(engine.tensor(std::vector<float>(1000, 1)));
  EXPECT_EQ((total * 2).item<float>(), 2000);
  EXPECT_TRUE(total.is_evaluated());
  EXPECT_EQ(allocator.live_bytes, sizeof(float));
}

TEST_F(OnTheHost, ALoopDoesNotGrow) {
  const Tensor start = engine.tensor(std::vector<float>{0, 1});
  Tensor x = start;
  for (int i = 1; i <= 202; ++i) {
    x = x + 1;
    ASSERT_EQ(sum(x).item<float>(), 2 * i + 1);
    if (i == 2) engine.reset_stats();
  }
  EXPECT_EQ(engine.stats().compilations, 0);
  EXPECT_EQ(engine.stats().kernel_launches, 200);
}

TEST(Storing, TemporariesAreConsumedAndFreedEarly) {
  CountingAllocator allocator;
  const Engine engine(FusionConfig{}.with_max_fusion_ops(2), allocator.options());
  const auto ones = [&] { return engine.tensor(std::vector<float>(100, 1)); };
  // If the sum looked held it would be stored, since it rests on two inputs that nobody else has.
  EXPECT_EQ(((ones() + ones()) * 2).to_vector<float>()[0], 4);
  EXPECT_EQ(allocator.requests.size(), 3);

  std::int64_t live_at_the_end = 0;
  Tensor x = ones();
  for (int i = 0; i < 20; ++i) x = x + 1;
  const auto look = [&](const ExternalCall&) { live_at_the_end = allocator.live_bytes; };
  engine.eval(engine.call({"look", look}, {{std::move(x)}}, {{{100}}}));
  EXPECT_EQ(live_at_the_end, 2 * 400);
}

TEST(Storing, AnInputThatWasLetGoIsFreedAfterItsLastReadAndSurvivesAFailure) {
  CountingAllocator allocator;
  const Engine engine({}, allocator.options());
  bool is_failing = true;
  std::int64_t live_at_the_end = 0;
  const auto start = [&](const ExternalCall& call) {
    if (std::exchange(is_failing, false)) throw std::runtime_error("not yet");
    *call.outputs[0].as<float>() = 2;
  };
  const auto look = [&](const ExternalCall& call) {
    live_at_the_end = allocator.live_bytes;
    *call.outputs[0].as<float>() = *call.inputs[0].as<float>();
  };
  Tensor total = sum(engine.tensor(std::vector<float>(1000, 1)) *
                     engine.call({"start", start}, {}, {{Shape{}}})[0]);
  total = engine.call({"look", look}, {{std::move(total)}}, {{Shape{}}})[0];
  EXPECT_THROW(engine.eval(total), Error);
  EXPECT_GE(allocator.live_bytes, 4000);
  EXPECT_EQ(total.item<float>(), 2000);
  EXPECT_LT(live_at_the_end, 4000);
}

TEST_F(OnTheHost, DroppedWorkNeverRuns) {
  std::ignore = exp(in.values({1}) + 1);
  const Tensor kept = in.values({1}) * 3;
  engine.synchronize();
  EXPECT_TRUE(kept.is_evaluated());
  EXPECT_EQ(engine.stats().kernel_launches, 1);
}

TEST_F(OnTheHost, DisablingFusionRunsEachNewOpAtOnceAndLosesNothingPending) {
  const Tensor earlier = in.values({1, 2}) * 2 + 1;
  engine.set_config(FusionConfig::disabled());
  const Tensor later = earlier * 10;
  EXPECT_TRUE(later.is_evaluated());
  EXPECT_EQ(engine.stats().immediate_executions, 3);
  EXPECT_THAT(numbers(later), ElementsAre(30, 50));
}

TEST(Storing, TensorsOutliveTheirEngine) {
  const Tensor x = Engine().arange(0, 3) * 2;
  EXPECT_THAT((x + 1).to_vector<std::int64_t>(), ElementsAre(1, 3, 5));
}

TEST(Storing, PendingOpsKeepLittleAliveThatTheirUserHasLetGo) {
  constexpr std::int64_t count = 4 << 20;
  constexpr std::int64_t bytes = count * 4;
  const std::vector<std::int32_t> ones(count, 1);
  using Part = Tensor (*)(Tensor);
  for (const auto& [part, expected, most] : std::vector<std::tuple<Part, std::int64_t, int>>{
           {[](Tensor x) { return sum(std::move(x)); }, 20 * count, 7},
           {[](Tensor x) { return slice(std::move(x), {{0, 2}}); }, 40, 7},
           {[](Tensor x) { return x; }, 20 * count, 10}}) {
    CountingAllocator allocator;
    const Engine engine({}, allocator.options());
    Tensor total = engine.tensor({0});
    for (int i = 0; i < 20; ++i) {
      total = std::move(total) + part(engine.tensor(ones.data(), DType::int32, {count}));
      ASSERT_LE(allocator.live_bytes, most * bytes) << i;
    }
    EXPECT_EQ(sum(total).item<std::int64_t>(), expected);
  }
}

TEST(Storing, LargeTensorsThatAreHeldOrFewCutNothing) {
  const Engine engine;
  const std::vector<std::uint8_t> ones(40 << 20, 1);
  const auto large = [&] { return engine.tensor(ones.data(), DType::uint8, {ones.size()}); };
  const Tensors held = {large(), large(), large(), large()};
  const Tensor y = large() * large() + large() + held[0] + held[1] + held[2] + max(held[3]);
  EXPECT_EQ(engine.stats().kernel_launches, 0);
}

}  // namespace
}  // namespace kfuse::test
