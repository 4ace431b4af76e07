// The system fails the library.

#include "runtime/lazy/handles.hpp"
#include "tests/support/support.hpp"
#include "tests/support/system_faults.hpp"

#include <pthread.h>

#include <thread>

namespace kfuse::test {
namespace {

/// Does one step of a program again if it runs out of memory.
auto persistently(const auto& step) {
  try {
    return step();
  } catch (const std::bad_alloc&) {
    return step();
  } catch (const Error& error) {
    EXPECT_THAT(error.code(), testing::AnyOf(ErrorCode::out_of_memory, ErrorCode::callback_failed))
        << error.what();
    return step();
  }
}

TEST(Failures, AnyOneAllocationMayFailAndTheCallCanBeRetried) {
  CountingAllocator allocator;
  std::weak_ptr<runtime::EngineState> state;
  std::int64_t attempts = 0;
  {
    const Engine engine = make_engine(Machine::host, {}, allocator.options());
    state = runtime::Handles::state(engine).weak_from_this();
    const auto negate = [](const ExternalCall& call) {
      *call.outputs[0].as<std::int64_t>() = -*call.inputs[0].as<std::int64_t>();
    };
    std::vector<Context> contexts;  // Each round's is new, so it has no spare nodes or workspace.
    // The first round compiles, since LLVM is not built to run out of memory. The last has no
    // failure.
    for (std::int64_t fails_at = -1; fails_at == attempts - 1; ++fails_at) {
      SCOPED_TRACE(fails_at);
      runtime::Handles::state(engine).plans.clear();
      const Context::Scope scope(contexts.emplace_back(engine.make_context()));
      allocations_that_succeed = fails_at;
      Tensor x = persistently([&] { return engine.tensor({1, 2, 3, 4}, {2, 2}); });
      const Tensor view = persistently([&] { return flip(x, 0); });
      const Tensor doubled = persistently([&] { return x * 2; });
      const Tensor total = persistently([&] { return sum(concat({doubled, view + 1})); });
      const Tensor result = persistently(
          [&] { return engine.call({"negate", negate}, {{total}}, {{{}, DType::int64}})[0]; });
      persistently([&] { engine.eval(result); });
      persistently([&] { engine.eval_into(x, flip(x, 1) + 10); });
      if (std::exchange(allocations_that_succeed, -1) < 0) ++attempts;
      EXPECT_THAT(numbers(result), ElementsAre(-34));
      EXPECT_THAT(numbers(x), ElementsAre(12, 11, 14, 13));
      EXPECT_THAT(numbers(view), ElementsAre(3, 4, 1, 2));
      EXPECT_THAT(numbers(doubled), ElementsAre(2, 4, 6, 8));
      ASSERT_FALSE(HasFailure());
    }
  }
  EXPECT_GT(attempts, 300);
  EXPECT_EQ(allocator.live_bytes, 0);
  EXPECT_TRUE(state.expired()) << "a node has leaked";
}

TEST_F(OnTheHost, AnEvaluationInsideAnotherEndsWellWhenMemoryHasRunOut) {
  const Tensor two = in.values({2});
  const auto nested = [&](const ExternalCall& call) {
    *call.outputs[0].as<float>() = (two * 3).item<float>();
  };
  std::vector<Context> contexts;  // One that was dropped would be used again, with its workspaces.
  bool failed = true;
  for (std::int64_t fails_at = -1; failed; ++fails_at) {
    const Context::Scope scope(contexts.emplace_back(engine.make_context()));
    const Tensor y = engine.call({"nested", nested}, {}, {{{}}})[0];
    allocations_that_succeed = fails_at;
    persistently([&] { engine.eval(y); });
    failed = std::exchange(allocations_that_succeed, -1) < 0;
    ASSERT_EQ(y.item<float>(), 6) << fails_at;
  }
}

TEST_F(OnTheHost, AThreadMayBeEndedInsideACallback) {
  bool ends = true;
  const auto five = [&](const ExternalCall& call) {
    if (std::exchange(ends, false)) pthread_exit(nullptr);
    *call.outputs[0].as<float>() = 5;
  };
  const Tensor y = engine.call({"five", five}, {}, {{{}}})[0] + 1;
  std::jthread([&] { engine.eval(y); }).join();
  EXPECT_FALSE(y.is_evaluated());
  EXPECT_EQ(y.item<float>(), 6);
}

TEST_F(OnTheHost, CodeThatTheSystemWillNotRunIsAnErrorAndARetryWorks) {
  const Tensor x = in.values({1, 2});
  const Tensor earlier = x + 1;
  engine.eval(earlier);
  const Tensor y = sum(x * 2) + earlier;
  may_execute = false;
  EXPECT_TRUE(fails(ErrorCode::compilation_failed, {"could not be loaded", "Permission denied"},
                    [&] { engine.eval(y); }));
  EXPECT_THAT(numbers(earlier + 1), ElementsAre(3, 4));
  may_execute = true;
  EXPECT_EQ(engine.stats().cache_entries, 1);
  EXPECT_THAT(numbers(y), ElementsAre(8, 9));
}

}  // namespace
}  // namespace kfuse::test
