#include "tests/support/support.hpp"

#include <cstring>
#include <thread>

namespace kfuse::test {
namespace {

TEST_F(OnTheHost, BorrowTakesAnyStrides) {
  std::vector<std::int32_t> data = {0, 1, 2, 3, 4, 5};
  EXPECT_THAT(numbers(engine.borrow(data.data(), {2, 3}, {1, 2}) + 0),
              ElementsAre(0, 2, 4, 1, 3, 5));
  EXPECT_THAT(engine.borrow(&data[5], {2, 2}, {-3, -1}).to_vector<std::int32_t>(),
              ElementsAre(5, 4, 2, 1));
  EXPECT_THAT(numbers(sum(engine.borrow(data.data(), {7, 2}, {0, 5}), 0)), ElementsAre(0, 35));
  EXPECT_THAT(numbers(reshape(engine.borrow(data.data(), {3, 2}, {1, 1}), {-1})),
              ElementsAre(0, 1, 1, 2, 2, 3));
  EXPECT_EQ(engine.borrow(data.data(), {6}).memory().data, data.data());
}

TEST_F(OnTheHost, BorrowTakesUnalignedMemoryAndAnyNonZeroByteAsTrue) {
  std::vector<std::uint8_t> bytes(1 + 40 * sizeof(float), 0);
  const float value = 2.5F;
  std::memcpy(&bytes[1 + 33 * sizeof(float)], &value, sizeof value);
  EXPECT_EQ(sum(engine.borrow(&bytes[1], DType::float32, {40})).item<float>(), value);
  const Tensor flags = engine.borrow(&bytes[1 + 33 * sizeof(float)], DType::bool_, {4});
  EXPECT_THAT(numbers(flags + 0), ElementsAre(0, 0, 1, 1));
}

TEST_F(OnTheHost, ReleaseIsCalledOnceNothingCanReadTheMemory) {
  std::vector<float> data = {1, 2};
  int releases = 0;
  // The callback may use the engine: no lock is held over it.
  const auto release = [&] {
    releases += (engine.full({}, 0) + 1).item<std::int64_t>() == 1 ? 1 : 100;
  };
  Tensor view = flip(engine.borrow(data.data(), {2}, {}, release));
  const Tensor result = std::move(view) * 2;
  EXPECT_EQ(releases, 0);
  engine.eval({result});
  EXPECT_EQ(releases, 1);
  EXPECT_TRUE(fails(ErrorCode::invalid_shape, {"strides"},
                    [&] { std::ignore = engine.borrow(data.data(), {2}, {1, 1}, release); }));
  EXPECT_EQ(releases, 1);
}

TEST_F(OnTheHost, SettleCoversOverlappingBorrowsViewsAndOtherThreads) {
  std::vector<float> data = {1, 2, 3, 4, 5, 6};
  const Tensor whole = engine.borrow(data.data(), {6});
  const Tensor front = engine.borrow(data.data(), {3});
  const Tensor reader = front * 2;
  const Tensor view = flip(front);
  const Tensor recomputable = whole + 1;
  engine.eval({recomputable * 2});
  const Tensor elsewhere = engine.borrow(&data[3], {3}) * 2;
  Tensor on_another_thread;
  std::jthread([&] { on_another_thread = sum(whole * 10); }).join();

  engine.settle(&data[1], sizeof(float));
  data[1] = 100;
  EXPECT_FALSE(elsewhere.is_evaluated());
  EXPECT_THAT(numbers(reader), ElementsAre(2, 4, 6));
  EXPECT_THAT(numbers(view), ElementsAre(3, 2, 1));
  EXPECT_THAT(numbers(view + 1), ElementsAre(4, 3, 2));
  EXPECT_THAT(numbers(recomputable), ElementsAre(2, 3, 4, 5, 6, 7));
  EXPECT_THAT(numbers(on_another_thread), ElementsAre(210));
  EXPECT_THAT(numbers(front + 0), ElementsAre(1, 100, 3));
  engine.settle(whole);
  EXPECT_TRUE(elsewhere.is_evaluated());
}

}  // namespace
}  // namespace kfuse::test
