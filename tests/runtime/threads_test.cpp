#include "tests/support/support.hpp"

#include <atomic>
#include <future>
#include <thread>

namespace kfuse::test {
namespace {

/// Unlike TBB, plain threads are visible to ThreadSanitizer.
void on_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads(static_cast<std::size_t>(count));
  for (std::jthread& thread : threads) thread = std::jthread(body, --count);
}

TEST_F(OnTheHost, OneThreadNeverRunsOrCutsAnothersWork) {
  engine.set_config(FusionConfig{}.with_max_pending_ops(4));
  const Tensor x = in.values({1});
  const Tensor mine = x * 2 + 1;
  on_threads(1, [&](int) {
    Tensor theirs = x;
    for (int i = 0; i < 20; ++i) theirs = theirs + 1;
    engine.synchronize();
    EXPECT_EQ(theirs.item<float>(), 21);
  });
  EXPECT_FALSE(mine.is_evaluated());
  EXPECT_EQ(engine.context().pending_ops(), 2);
  on_threads(1, [&](int) {
    const Tensor theirs = mine * 2;
    EXPECT_TRUE(mine.is_evaluated());
    EXPECT_EQ(theirs.item<float>(), 6);
  });
}

TEST_F(OnTheHost, AContextCarriesWorkBetweenThreads) {
  const Context request = engine.make_context();
  Tensor x = in.values({1});
  for (int hop = 0; hop < 3; ++hop) {
    on_threads(1, [&](int) {
      const Context::Scope scope(request);
      x = x * 2;
    });
  }
  EXPECT_EQ(request.pending_ops(), 3);
  EXPECT_EQ(engine.context().pending_ops(), 0);
  EXPECT_EQ(x.item<float>(), 8);
  EXPECT_EQ(engine.stats().kernel_launches, 1);
}

TEST_F(OnTheHost, AScopeMayEndOnAnotherThreadAndOutliveItsOwn) {
  const Context own = engine.context();
  const Context request = engine.make_context();
  std::optional<Context::Scope> scope(std::in_place, request);
  EXPECT_EQ(engine.context(), request);
  on_threads(1, [&](int) { scope.reset(); });
  EXPECT_EQ(engine.context(), own);

  on_threads(1, [&](int) { scope.emplace(request); });
  const Context::Scope mine(request);
  scope.reset();
  EXPECT_EQ(engine.context(), request);
}

TEST_F(OnTheHost, ASlowCallbackHoldsUpOnlyThoseWhoNeedItsResult) {
  std::promise<void> entered;
  std::promise<void> may_return;
  const auto slow = [&](const ExternalCall& call) {
    entered.set_value();
    may_return.get_future().wait();
    *call.outputs[0].as<float>() = 5;
  };
  const Tensor result = engine.call({"slow", slow}, {}, {{{}}})[0] + 1;
  const std::jthread readers(
      [&] { on_threads(3, [&](int) { EXPECT_EQ(result.item<float>(), 6); }); });
  entered.get_future().wait();
  EXPECT_EQ((in.values({1}) * 3).item<float>(), 3);
  may_return.set_value();
}

TEST(Threads, ShareAnEngineAndTensorsWhileTheConfigChanges) {
  const FusionConfig config = FusionConfig{}.with_cache_size(2);
  const Engine engine(config, {.parallel_for = {2, on_threads}});
  constexpr int threads = 8;
  constexpr int rounds = 12;
  Tensors shared;
  for (int round = 0; round < rounds; ++round) shared.push_back(engine.full({200'000}, round) + 1);
  const std::jthread meddler([&](const std::stop_token& stop) {
    for (bool on = false; !stop.stop_requested(); on = !on) {
      engine.set_config(config.with_enabled(on));
      EXPECT_LE(engine.stats().cache_entries, 2);
      std::this_thread::yield();
    }
  });
  on_threads(threads, [&](int thread) {
    for (std::size_t round = 0; round < rounds; ++round) {
      const Tensor y = thread % 2 == 0 ? shared[round] * thread : thread * abs(shared[round] + 0);
      EXPECT_EQ(sum(y).item<std::int64_t>(),
                200'000 * static_cast<std::int64_t>(round + 1) * thread);
    }
  });
  EXPECT_EQ(engine.stats().operations_recorded, rounds * (1 + threads * 3));
}

TEST(Threads, ACopyKeepsItsValueWhileAnotherThreadOverwritesTheOriginal) {
  const Engine engine({}, {.threads = 1});
  Tensor weights = engine.tensor(std::vector<std::int32_t>(5000, 0));
  for (std::int32_t round = 0; round < 100; ++round) {
    const std::jthread reader([round, copy = weights] {
      EXPECT_THAT(copy.to_vector<std::int32_t>(), testing::Each(round));
      EXPECT_EQ(sum(flip(copy) + 1).item<std::int64_t>(), 5000 * (round + 1));
    });
    engine.eval_into(weights, weights + 1);
  }
}

TEST(Threads, TheHostsParallelForServesLargeWorkAndSmallWorkStaysPut) {
  int calls = 0;
  bool broken = false;
  const auto lend = [&](int count, const std::function<void(int)>& body) {
    ++calls;
    EXPECT_EQ(count, 3);
    if (broken) throw std::runtime_error("no threads");
    on_threads(count, body);
  };
  const Engine engine({}, {.parallel_for = {3, lend}});
  engine.eval({exp(engine.arange(0, 1024))});
  EXPECT_EQ(calls, 0);
  const Tensor total = sum(engine.arange(0, 1'000'000));
  broken = true;
  EXPECT_TRUE(fails(ErrorCode::callback_failed, {"parallel_for", "no threads"},
                    [&] { engine.eval({total}); }));
  broken = false;
  EXPECT_EQ(total.item<std::int64_t>(), 499'999'500'000);
  EXPECT_EQ(calls, 2);
}

}  // namespace
}  // namespace kfuse::test
