#include "ir/pressure.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace kfuse::ir {
namespace {

Dependencies items_using(const std::vector<Sequence>& operands) {
  Dependencies items;
  for (const Sequence& uses : operands) {
    items.add_item();
    for (const auto use : uses) items.add_use(use);
  }
  return items;
}

Sequence as_given(const Dependencies& items) {
  Sequence order(items.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

int most_live(const Dependencies& items, const Sequence& order) {
  return std::ranges::max(count_live(items, order));
}

TEST(Pressure, AValueIsLiveUntilItsLastUse) {
  const Dependencies items = items_using({{}, {0, 0}, {1}, {0, 2}});
  EXPECT_THAT(count_live(items, as_given(items)), testing::ElementsAre(0, 1, 2, 2, 0));
}

TEST(Pressure, TheTermsOfASumAreMadeAsTheyAreAdded) {
  std::vector<Sequence> operands(50);
  operands.push_back({0, 1});
  for (std::uint32_t term = 2; term < 50; ++term) operands.push_back({48 + term, term});
  const Dependencies items = items_using(operands);
  EXPECT_EQ(most_live(items, as_given(items)), 50);
  EXPECT_EQ(most_live(items, order_for_few_live(items)), 2);
}

TEST(Pressure, AnyOrderHasEachItemOnceAfterItsOperandsAndIsNoWorse) {
  std::mt19937 dice(0);
  for (int round = 0; round < 200; ++round) {
    std::vector<Sequence> operands(1 + dice() % 60);
    for (std::size_t item = 1; item < operands.size(); ++item) {
      for (auto left = dice() % 4; left > 0; --left)
        operands[item].push_back(static_cast<std::uint32_t>(dice() % item));
    }
    const Dependencies items = items_using(operands);
    const Sequence order = order_for_few_live(items);
    ASSERT_TRUE(std::ranges::is_permutation(order, as_given(items)));
    for (const auto item : order) {
      for (const auto operand : operands[item])
        EXPECT_LT(std::ranges::find(order, operand), std::ranges::find(order, item));
    }
    EXPECT_LE(most_live(items, order), most_live(items, as_given(items)));
  }
}

}  // namespace
}  // namespace kfuse::ir
