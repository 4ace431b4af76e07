// What a host process does over its life: fork, and run for long.

#include "tests/support/support.hpp"
#include "tests/survival/work.hpp"

#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <future>
#include <thread>

namespace kfuse::test {
namespace {

int status_of_child(const std::function<bool()>& is_right) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(is_right() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

TEST(Fork, EachOfAThousandChildrenComputesStraightAfterParallelWork) {
  std::optional<Engine> engine(std::in_place, FusionConfig{}, EngineOptions{.threads = 2});
  for (int i = 0; i < 1000; ++i) {
    ASSERT_TRUE(does_large_work(*engine));
    const auto is_right = [&] {
      const bool right = does_large_work(*engine) && (i % 50 != 0 || does_large_work(Engine()));
      engine.reset();
      return right;
    };
    ASSERT_EQ(status_of_child(is_right), 0) << "child " << i;
  }
}

TEST(Fork, AChildComputesWhatAnotherThreadWasComputing) {
  const Engine engine;
  std::promise<void> started;
  std::promise<void> forked;
  const auto seven = [&, parent = getpid()](const ExternalCall& call) {
    if (getpid() == parent) {
      started.set_value();
      forked.get_future().wait();
    }
    *call.outputs[0].as<float>() = 7;
  };
  const Tensor y = engine.call({"seven", seven}, {}, {{{}, DType::float32}})[0] + 1;
  const auto is_right = [&] { return y.item<float>() == 8; };
  auto runner = std::async(std::launch::async, is_right);
  started.get_future().wait();
  auto waiter = std::async(std::launch::async, is_right);
  EXPECT_EQ(status_of_child(is_right), 0);
  forked.set_value();
  EXPECT_TRUE(runner.get() && waiter.get());
}

TEST(Fork, AChildWorksWhateverOtherThreadsWereIn) {
  // With so small a cache, one thread is nearly always compiling what the child needs.
  const Engine engine(FusionConfig{}.with_cache_size(2));
  const Tensor x = engine.tensor({3});
  const auto work = [&](int kinds) {
    return std::jthread([&, kinds](const std::stop_token& token) {
      for (int i = 0; !token.stop_requested(); ++i) run_kernel(x, i % kinds);
    });
  };
  const std::array threads = {work(1), work(4)};
  const auto is_right = [&] {
    for (int which = 0; which < 4; ++which) run_kernel(x, which);
    engine.set_config({});
    engine.settle(x);
    return !testing::Test::HasFailure();
  };
  for (int i = 0; i < (is_exhaustive() ? 1000 : 40); ++i)
    ASSERT_EQ(status_of_child(is_right), 0) << "child " << i;
}

struct Footprint {
  std::int64_t mappings = 0;
  std::int64_t resident_bytes = 0;
  std::int64_t heap_bytes = 0;
};

Footprint footprint() {
  Footprint now{.heap_bytes = static_cast<std::int64_t>(mallinfo2().uordblks)};
  std::ifstream maps("/proc/self/maps");
  now.mappings = std::count(std::istreambuf_iterator(maps), {}, '\n');
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  now.resident_bytes = pages * getpagesize();
  return now;
}

TEST(LongRun, ThousandsOfKernelsPassThroughASmallCacheAndLeaveNothing) {
  const int count = is_exhaustive() ? 20'000 : 2500;
  const int first = count / 5;
  const Engine engine(FusionConfig{}.with_cache_size(64));
  const Tensor x = engine.tensor({3});
  for (int i = 0; i < first; ++i) run_kernel(x, i);
  const Footprint early = footprint();
  for (int i = first; i < count; ++i) run_kernel(x, i);
  const Footprint late = footprint();
  EXPECT_EQ(engine.stats().compilations, count);
  EXPECT_EQ(engine.stats().cache_entries, 64);
  EXPECT_LE(late.mappings, early.mappings + 8);
  // That is under the smallest allocation for each kernel.
  EXPECT_LE(late.heap_bytes, early.heap_bytes + std::int64_t{13} * (count - first));
  EXPECT_LE(late.resident_bytes, early.resident_bytes + (4 << 20));
  std::cout << "mappings " << early.mappings << " to " << late.mappings << ", heap "
            << early.heap_bytes << " to " << late.heap_bytes << ", resident "
            << early.resident_bytes << " to " << late.resident_bytes << '\n';
}

}  // namespace
}  // namespace kfuse::test
