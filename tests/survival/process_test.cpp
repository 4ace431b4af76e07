// What a host process does over its life: fork, and run for long.

#include "tests/support/support.hpp"
#include "tests/survival/work.hpp"

#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

namespace kfuse::test {
namespace {

TEST(Fork, EachOfAThousandChildrenComputesStraightAfterParallelWork) {
  std::optional<Engine> engine(std::in_place, FusionConfig{}, EngineOptions{.threads = 2});
  for (int i = 0; i < 1000; ++i) {
    ASSERT_TRUE(does_large_work(*engine));
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      const bool right = does_large_work(*engine) && (i % 50 != 0 || does_large_work(Engine()));
      engine.reset();
      _exit(right ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0) << "child " << i;
  }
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
