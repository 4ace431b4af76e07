// A bad index belongs to the results that rest on it, as an exception does to a future.

#include "tests/support/support.hpp"

#include <thread>

namespace kfuse::test {
namespace {

testing::AssertionResult is_failed(const Tensor& tensor, const std::string& index = "index 5") {
  return fails(ErrorCode::index_out_of_range, {index}, [&] { numbers(tensor); });
}

class BadIndex : public testing::TestWithParam<std::tuple<Machine, bool>> {
 protected:
  void SetUp() override {
    if (is_on_gpu) need_gpu();
    if (IsSkipped() || HasFailure()) return;
    engine = Engine(FusionConfig{}.with_enabled(std::get<1>(GetParam())),
                    {.device = is_on_gpu ? Device::cuda() : Device::cpu()});
    table = engine.tensor({1.0f, 2.0f, 3.0f});
    good = engine.tensor({2, 0, 1});
    bad = engine.tensor({2, 5, 1});
  }

  bool is_on_gpu = std::get<0>(GetParam()) == Machine::cuda;
  Engine engine;
  Tensor table;
  Tensor good;
  Tensor bad;
};
INSTANTIATE_TEST_SUITE_P(
    , BadIndex, testing::Combine(testing::Values(Machine::host, Machine::cuda), testing::Bool()),
    [](const auto& each) {
      return (std::get<1>(each.param) ? "fused_" : "unfused_") + name_of(std::get<0>(each.param));
    });

TEST_P(BadIndex, EveryReadRaisesOnAnyThread) {
  const Tensor result = take(table, bad) * 2;
  std::jthread([&] { engine.eval(result); }).join();
  for (int read = 0; read < 2; ++read) {
    EXPECT_TRUE(is_failed(result));
    std::jthread([&] { EXPECT_TRUE(is_failed(result)); }).join();
  }
}

TEST_P(BadIndex, WhatRestsOnItRaisesToo) {
  const Tensor result = index_add(table, bad, 1);
  EXPECT_TRUE(is_failed(result));
  int calls = 0;
  const auto count = [&](const ExternalCall&) { ++calls; };
  for (const Tensor& later :
       {result + 1, sum(result), flip(result, 0), result.copy(), concat({table, result}),
        engine.call({"count", count, count}, {{result}}, {{{1}}})[0]})
    EXPECT_TRUE(is_failed(later));
  EXPECT_EQ(calls, 0);
}

TEST_P(BadIndex, WhatWasEvaluatedBeforeAnyReadRaisesToo) {
  const Tensor right = take(table, good);
  EXPECT_THAT(numbers(right), ElementsAre(3, 1, 2));
  Tensor later = take(table, bad);
  for (int step = 0; step < 3; ++step) {
    std::jthread([&] { engine.eval(later); }).join();
    later = later + take(table, good);
  }
  EXPECT_TRUE(is_failed(later));
  EXPECT_THAT(numbers(right), ElementsAre(3, 1, 2));
}

TEST_P(BadIndex, OtherResultsOfTheEvaluationAreRight) {
  const Tensor doubled = table * 2;
  const Tensor failed = take(table, bad) + doubled;
  const Tensor picked = take(table, good);
  engine.eval({doubled, failed, picked});
  EXPECT_THAT(numbers(doubled), ElementsAre(2, 4, 6));
  if (!is_on_gpu) {
    EXPECT_THAT(numbers(picked), ElementsAre(3, 1, 2));
  }
  EXPECT_TRUE(is_failed(failed));
  EXPECT_NO_THROW(engine.synchronize());
  EXPECT_THAT(numbers(take(table, good)), ElementsAre(3, 1, 2));
}

TEST_P(BadIndex, AWriteThatRestsOnItChangesNoDestination) {
  Tensor other = engine.tensor({7.0f});
  const Tensor earlier = take(table, bad);
  engine.eval(earlier);
  const std::vector<std::function<Tensor()>> values = {
      [&] { return index_put(table, bad, 9); }, [&] { return index_add(table, bad, table); },
      [&] { return table + take(engine.arange(3.0), bad); }, [&] { return earlier + 1; },
      [&] { return take(sort(table), argmax(table, 0) + bad - 2); }};
  for (const auto& value : values) {
    EXPECT_TRUE(fails(ErrorCode::index_out_of_range, {"index 5"},
                      [&] { engine.eval_into({{other, other + 1}, {table, value()}}); }));
    EXPECT_THAT(numbers(table), ElementsAre(1, 2, 3));
    EXPECT_THAT(numbers(other), ElementsAre(7));
  }
  engine.eval_into(table, index_add(table, good, 1));
  EXPECT_THAT(numbers(table), ElementsAre(2, 3, 4));
}

TEST_P(BadIndex, AReplayFailsTheSameResults) {
  const kfuse::Program program(engine, {table, good}, [](const Tensors& x) {
    return Tensors{sum(sort(take(x[0], x[1]))), x[0] + 1};
  });
  const Tensor failed = take(table, bad);
  engine.eval(failed);
  for (int run = 0; run < 3; ++run) {
    const Tensors results = program.run({table, bad});
    EXPECT_TRUE(is_failed(results[0]));
    EXPECT_THAT(numbers(results[1]), ElementsAre(2, 3, 4));
    EXPECT_THAT(numbers(program.run({table, good})[0]), ElementsAre(6));
    EXPECT_TRUE(is_failed(program.run({failed, good})[1]));
  }
  EXPECT_GT(engine.stats().replays, 0);
}

}  // namespace
}  // namespace kfuse::test
