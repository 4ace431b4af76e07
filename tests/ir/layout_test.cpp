#include "ir/layout.hpp"

#include <gtest/gtest.h>

#include <random>
#include <set>

namespace kfuse::ir {
namespace {

std::multiset<std::uintptr_t> bytes_of(const Region& region) {
  std::multiset<std::uintptr_t> bytes;
  for (std::int64_t i = 0; i < region.shape[0]; ++i) {
    for (std::int64_t j = 0; j < region.shape[1] * region.element_bytes; ++j) {
      const std::int64_t element =
          i * region.strides[0] + j / region.element_bytes * region.strides[1];
      bytes.insert(region.first + static_cast<std::uintptr_t>(element * region.element_bytes +
                                                              j % region.element_bytes));
    }
  }
  return bytes;
}

TEST(Regions, OverlapIsExactForSmallLayouts) {
  std::vector<std::byte> memory(2000);
  std::mt19937 generator(3);
  const auto between = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(generator);
  };
  const auto random_region = [&] {
    return Region{{between(1, 4), between(1, 4)},
                  between(0, 1) == 0 ? DType::uint8 : DType::float32,
                  {memory.data() + between(980, 1020), {between(-12, 12), between(-12, 12)}}};
  };
  int overlaps = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    const Region a = random_region();
    const Region b = random_region();
    const std::multiset<std::uintptr_t> in_a = bytes_of(a);
    const bool shared =
        std::ranges::any_of(bytes_of(b), [&](std::uintptr_t byte) { return in_a.contains(byte); });
    ASSERT_EQ(may_overlap(a, b), shared) << trial;
    const bool repeats = std::ranges::adjacent_find(in_a) != in_a.end();
    ASSERT_TRUE(may_overlap_itself(a) || !repeats) << trial;
    overlaps += shared ? 1 : 0;
  }
  EXPECT_GT(overlaps, 2000);
  EXPECT_LT(overlaps, 18000);
}

}  // namespace
}  // namespace kfuse::ir
