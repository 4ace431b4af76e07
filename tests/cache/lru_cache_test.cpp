#include "cache/lru_cache.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <thread>

namespace kfuse::cache {
namespace {

struct Blob {
  std::size_t size = 10;
  [[nodiscard]] std::size_t bytes() const { return size; }
};

class Lru : public testing::Test {
 protected:
  Lru() { cache.set_limits({2, 100}); }

  LruCache<Blob>::Found get(std::string_view key, std::size_t size = 10) {
    return cache.get_or_make(key, [&] { return std::make_shared<const Blob>(size); });
  }

  LruCache<Blob> cache;
};

TEST_F(Lru, EvictsTheLeastRecentlyUsed) {
  get("a");
  get("b");
  EXPECT_TRUE(get("a").hit);
  EXPECT_EQ(get("c").evictions, 1);
  EXPECT_TRUE(get("a").hit);
  EXPECT_FALSE(get("b").hit);
}

TEST_F(Lru, IsBoundedByBytesToo) {
  get("a", 60);
  EXPECT_EQ(get("b", 60).evictions, 1);
  EXPECT_EQ(get("too large to keep", 500).value->size, 500);
  EXPECT_EQ(cache.usage().bytes, 61);
  EXPECT_EQ(cache.set_limits({}), 1);
  EXPECT_EQ(cache.usage().entries, 0);
}

TEST_F(Lru, AnEvictedValueIsFreedWhenItsLastUserIsDone) {
  std::shared_ptr<const Blob> in_use = get("a").value;
  const std::weak_ptr<const Blob> watched = in_use;
  get("b");
  get("c");
  EXPECT_FALSE(watched.expired());
  in_use.reset();
  EXPECT_TRUE(watched.expired());
}

TEST_F(Lru, MakesAKeyOnceAndServesOthersMeanwhile) {
  std::atomic<int> calls = 0;
  std::latch started(1);
  std::latch may_finish(1);
  const auto slow = [&] {
    if (++calls == 1) started.count_down();
    may_finish.wait();
    return std::make_shared<const Blob>();
  };
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads)
    thread = std::jthread([&] { cache.get_or_make("slow", slow); });
  started.wait();
  EXPECT_FALSE(get("quick").hit);
  may_finish.count_down();
  threads.clear();
  EXPECT_EQ(calls, 1);
}

TEST_F(Lru, AFailureCanBeRetried) {
  const auto broken = []() -> std::shared_ptr<const Blob> { throw std::runtime_error("no"); };
  EXPECT_THROW(cache.get_or_make("a", broken), std::runtime_error);
  EXPECT_FALSE(get("a").hit);
  EXPECT_TRUE(get("a").hit);
}

}  // namespace
}  // namespace kfuse::cache
