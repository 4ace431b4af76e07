// A program of its own, on the shared library, since how that is linked is part of the test.

#include "tests/survival/work.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdio>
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

/// Streams are flushed last of all, after every library has destroyed its statics. A slow pipe can
/// keep a process there for long, while its other threads go on.
[[noreturn]] void work_while_streams_are_flushed(bool has_threads_already) {
  static const Engine& engine = *new Engine;
  static const auto work_until_threads_start = [] {
    for (int i = 0; i < 100; ++i) {
      if (!does_large_work(engine)) _exit(2);
    }
  };
  if (has_threads_already) work_until_threads_start();
  const auto write = [](void* /*cookie*/, const char* /*text*/, std::size_t /*size*/) -> ssize_t {
    std::thread(work_until_threads_start).join();
    _exit(does_large_work(Engine()) ? 0 : 2);
  };
  std::fputs("last words", fopencookie(nullptr, "w", {.write = write}));
  std::exit(1);
}

TEST(Exit, WorkMayGoOnAfterOtherLibrariesHaveEnded) {
  EXPECT_EXIT(work_while_streams_are_flushed(false), testing::ExitedWithCode(0), "^$");
  EXPECT_EXIT(work_while_streams_are_flushed(true), testing::ExitedWithCode(0), "^$");
}

}  // namespace
}  // namespace kfuse::test
