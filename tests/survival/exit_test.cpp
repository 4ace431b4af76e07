// A program of its own, on the shared library, since how that is linked is part of the test.

#include "tests/survival/work.hpp"

#include <unistd.h>

#include <atomic>
#include <thread>

namespace kfuse::test {
namespace {

[[noreturn]] void exit_with_work_pending(bool from_another_thread) {
  static const Engine engine;
  static const Tensor pending = exp(engine.arange(4)) + 1;
  const Tensor on_the_stack = sum(pending);
  const bool right = does_large_work(engine);
  // Exit handlers may still compute.
  std::atexit([] {
    if (pending.to_vector<float>()[0] != 2 || !does_large_work(engine)) _exit(2);
  });
  if (from_another_thread) std::jthread([&] { std::exit(right ? 0 : 1); });
  std::exit(right ? 0 : 1);
}

TEST(Exit, WorkMayBePending) {
  EXPECT_EXIT(exit_with_work_pending(false), testing::ExitedWithCode(0), "^$");
  EXPECT_EXIT(exit_with_work_pending(true), testing::ExitedWithCode(0), "^$");
}

[[noreturn]] void exit_while_compiling(int microseconds) {
  std::atomic<bool> started = false;
  std::thread([&started] {
    const Engine engine(FusionConfig{}.with_cache_size(1));
    for (int i = 0;; ++i) {
      run_kernel(engine.tensor({3}), i);
      does_large_work(engine);
      if (i == 0) started = true;
    }
  }).detach();
  while (!started) std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::microseconds(microseconds));
  std::exit(0);
}

TEST(Exit, AnotherThreadMayBeCompilingAndLaunching) {
  // A slow handler of the host's, which runs after those that were registered later.
  const auto linger = [] { std::this_thread::sleep_for(std::chrono::milliseconds(40)); };
  for (int i = 0; i < 6; ++i) {
    EXPECT_EXIT((std::atexit(+linger), exit_while_compiling(1700 * i)), testing::ExitedWithCode(0),
                "^$");
  }
}

}  // namespace
}  // namespace kfuse::test
