#include "tests/support/support.hpp"

#include <cmath>

namespace kfuse::test {
namespace {

class InPlace : public testing::Test {
 protected:
  Tensor floats(const std::vector<float>& values) { return engine.tensor(values); }

  void start_counting() {
    allocator.requests.clear();
    engine.reset_stats();
  }

  CountingAllocator allocator;
  Engine engine{{}, allocator.options()};
};

TEST_F(InPlace, AnAdamWStepIsOneKernelWithNoAllocation) {
  constexpr std::size_t count = 100'003;
  Tensor p = floats(std::vector<float>(count, 1));
  Tensor m = floats(std::vector<float>(count, 0));
  Tensor v = floats(std::vector<float>(count, 0));
  const Tensor g = floats(std::vector<float>(count, 0.5F));
  const void* home = p.memory().data;
  start_counting();
  double expected = 1;
  for (int step = 1; step <= 5; ++step) {
    const double rate = 0.01 / step;
    const Tensor new_m = 0.9 * m + 0.1 * g;
    const Tensor new_v = 0.999 * v + 0.001 * g * g;
    const Tensor m_hat = new_m / (1 - std::pow(0.9, step));
    const Tensor v_hat = new_v / (1 - std::pow(0.999, step));
    const Tensor new_p = p - rate * (m_hat / (sqrt(v_hat) + 1e-8) + 0.1 * p);
    engine.eval_into({{p, new_p}, {m, new_m}, {v, new_v}});
    expected -= rate * (1 + 0.1 * expected);
  }
  EXPECT_EQ(engine.stats().kernel_launches, 5);
  EXPECT_EQ(engine.stats().compilations, 1);
  EXPECT_THAT(allocator.requests, testing::IsEmpty());
  EXPECT_EQ(p.memory().data, home);
  EXPECT_THAT(numbers(p), testing::Each(testing::DoubleNear(expected, 1e-6)));
}

TEST_F(InPlace, AppendingToAKvCacheMovesOneTokensBytes) {
  Tensor cache = astype(reshape(engine.arange(0, 4 * 1000 * 8), {4, 1000, 8}), DType::float32);
  const Tensor token = engine.tensor(std::vector<float>(32, 1), {4, 1, 8});
  engine.eval({cache});
  auto* memory = cache.memory().as<float>();
  start_counting();
  for (std::int64_t position = 0; position < 50; ++position) {
    const Tensor appended = slice_update(cache, {{}, {position, position + 1}}, token * -position);
    engine.eval_into(cache, appended);
    ASSERT_EQ(appended.memory().data, memory);
  }
  EXPECT_THAT(allocator.requests, testing::IsEmpty());
  EXPECT_EQ(engine.stats().kernel_launches, 50);
  EXPECT_EQ(engine.stats().compilations, 1);
  EXPECT_EQ(engine.context().pending_ops(), 0);
  EXPECT_EQ(memory[8000 + 49 * 8], -49);
  EXPECT_EQ(memory[8000 + 50 * 8], 8400);
}

TEST_F(InPlace, OtherReadersKeepTheOldValue) {
  Tensor x = floats({1, 2, 3});
  const Tensor pending = x * 10;
  const Tensor view = flip(x);
  const Tensor copy = x;
  const Tensor inside = x + 1;
  engine.eval_into(x, inside * 2);
  EXPECT_THAT(numbers(x), ElementsAre(4, 6, 8));
  EXPECT_THAT(numbers(pending), ElementsAre(10, 20, 30));
  EXPECT_THAT(numbers(view), ElementsAre(3, 2, 1));
  EXPECT_THAT(copy.to_vector<float>(), ElementsAre(1, 2, 3));
  EXPECT_THAT(numbers(inside), ElementsAre(2, 3, 4));
}

TEST_F(InPlace, AnAssignedValueKeepsItsOwnValueAfterwards) {
  Tensor x = floats({1, 2});
  Tensor first = x + 1;
  const Tensor second = x + 2;
  engine.eval_into(x, first);
  engine.eval_into(first, first * 100);
  EXPECT_THAT(numbers(x), ElementsAre(2, 3));
  engine.eval_into(x, second);
  engine.eval_into(x, -x);
  EXPECT_THAT(numbers(first), ElementsAre(200, 300));
  EXPECT_THAT(numbers(second), ElementsAre(3, 4));
}

TEST_F(InPlace, ValuesMayReadTheirDestinationsAnywhere) {
  Tensor a = engine.arange(0, 100'000);
  Tensor b = -a;
  engine.eval_into({{a, b}, {b, a}});
  engine.eval_into(b, flip(b) + 1);
  engine.eval_into(slice(a, {{1}}), slice(a, {{0, -1}}));
  EXPECT_TRUE(all(b == engine.arange(100'000, 0, -1)).item<bool>());
  EXPECT_TRUE(all(a == minimum(engine.arange(1, -99'999, -1), 0)).item<bool>());

  Tensor square = engine.tensor(std::vector<float>{1, 2, 3, 5}, {2, 2});
  engine.eval_into(square, permute_dims(square, {1, 0}));
  engine.eval_into(square, square - slice(square, {{0, 1}}));
  EXPECT_THAT(numbers(square), ElementsAre(0, 0, 1, 2));
}

TEST_F(InPlace, ANormalizerWorksInPlaceOnEverySchedule) {
  for (const auto& [shape, axis] :
       {std::pair(Shape{30, 50}, 1), {{30, 50}, 0}, {{1, 90000}, 1}, {{3000, 30}, 0}}) {
    Tensor x = sin(reshape(engine.arange(0, shape[0] * shape[1]), shape));
    engine.eval({x});
    const Contents expected = read(softmax(x, axis));
    engine.reset_stats();
    engine.eval_into(x, softmax(x, axis));
    EXPECT_EQ(engine.stats().kernel_launches, 1);
    EXPECT_TRUE(agree(read(x), expected));
  }
}

TEST_F(InPlace, AStridedViewWritesThroughToItsBase) {
  std::vector<float> data = {1, 2, 3, 4, 5, 6};
  const Tensor flat = engine.borrow(data.data(), {6});
  const Tensor matrix = reshape(flat, {3, 2});
  Tensor left = slice(matrix, {{}, {0, 1}});
  Tensor right = flip(slice(matrix, {{}, {1, 2}}));
  start_counting();
  engine.eval_into(left, left * 10);
  engine.eval_into({{left, left + 1}, {right, right * 2}});
  EXPECT_THAT(allocator.requests, testing::IsEmpty());
  EXPECT_THAT(data, ElementsAre(11, 4, 31, 8, 51, 12));
  EXPECT_THAT(numbers(matrix), ElementsAre(11, 4, 31, 8, 51, 12));

  // A view that has kept its old value could undo the write that it missed.
  engine.eval_into(slice(flat, {{0, 1}}), floats({0}));
  EXPECT_THAT(numbers(left), ElementsAre(11, 31, 51));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"kept its old value"},
                    [&] { engine.eval_into(left, -left); }));
  EXPECT_THAT(data, ElementsAre(0, 4, 31, 8, 51, 12));

  const Tensor zeros = engine.full({3}, 0.0);
  engine.eval_into(slice(zeros, {{1, 2}}), floats({7}));
  EXPECT_THAT(numbers(zeros), ElementsAre(0, 7, 0));
}

TEST_F(InPlace, AWriteThroughAViewDoesNotDependOnWhatWasEvaluatedWhen) {
  for (const bool fusion : {true, false}) {
    for (int origin = 0; origin < 4; ++origin) {
      for (int earlier = 0; earlier < 5; ++earlier) {
        SCOPED_TRACE(testing::Message() << fusion << origin << earlier);
        engine.set_config(FusionConfig{}.with_enabled(fusion));
        Tensor other = floats({0, 1, 2, 3});
        Tensor base = engine.arange(1.0, 5.0);
        if (origin == 1) base = astype(other += 1, DType::float32);
        if (origin > 1) base = other + 1;
        if (origin == 3) engine.eval_into(other, base);
        const std::vector<double> other_before = numbers(other);
        const Tensor matrix = reshape(base, {2, 2});
        const Tensor reader = matrix * 2;
        Tensor row = slice(matrix, {{1, 2}});
        if (earlier == 1) engine.eval(base);
        if (earlier == 2) std::ignore = row.to_vector<float>();
        if (earlier == 3) std::ignore = matrix.to_vector<float>();
        if (earlier == 4) base = {};
        engine.eval_into(row, -row);
        EXPECT_THAT(numbers(matrix), ElementsAre(1, 2, -3, -4));
        EXPECT_THAT(numbers(reader), ElementsAre(2, 4, 6, 8));
        EXPECT_TRUE(!base.defined() || numbers(base) == numbers(matrix));
        EXPECT_EQ(numbers(other), other_before);
      }
    }
  }
}

TEST_F(InPlace, AnOpThatChangesNothingStillGivesAValueOfItsOwn) {
  const Tensor x = floats({1, 2});
  Tensors same = {astype(x, DType::float32), clip(x, std::nullopt), slice_update(x, {{0, 0}}, 0)};
  engine.eval(same[0]);
  engine.eval_into(slice(x, {{0, 1}}), floats({7}));
  for (Tensor& value : same) {
    EXPECT_THAT(numbers(value), ElementsAre(1, 2));
    engine.eval_into(value, value * 0);
  }
  EXPECT_THAT(numbers(x), ElementsAre(7, 2));
}

TEST_F(InPlace, KeepingOldValuesCopiesNoMoreThanItMust) {
  const Tensor keys = floats({0, 0, 0});
  const Tensor values = floats({0, 0, 0});
  Tensor token = floats({5});
  start_counting();
  engine.eval_into({{slice(keys, {{1, 2}}), token}, {slice(values, {{1, 2}}), token}});
  EXPECT_THAT(allocator.requests, testing::IsEmpty());
  const Tensor everywhere = broadcast_to(token, {1 << 20, 1 << 20});
  engine.eval_into(token, token + 1);
  EXPECT_THAT(allocator.requests, ElementsAre(sizeof(float)));
  EXPECT_EQ(slice(everywhere, {{-1}, {-1}}).item<float>(), 5);
}

TEST_F(InPlace, AnUpdateThatOthersReadIsCountedOnce) {
  Tensor x = floats({1, 2});
  const Tensor updated = slice_update(x, {{0, 1}}, 9);
  const Tensor both = updated + x;
  engine.eval_into(x, updated);
  EXPECT_THAT(numbers(both), ElementsAre(10, 4));
  EXPECT_EQ(engine.stats().fused_executions + engine.stats().immediate_executions, 2);
}

TEST_F(InPlace, BadDestinationsAreRefusedAndNothingIsWritten) {
  const std::vector<float> constant = {1, 2};
  Tensor x = floats({1, 2});
  const Tensor matrix = engine.tensor(std::vector<float>(4), {2, 2});
  const auto refused = [&](ErrorCode code, const std::string& part, Tensor destination,
                           const Tensor& value) {
    return fails(code, {"eval_into", part},
                 [&] { engine.eval_into({{x, x * 2}, {std::move(destination), value}}); });
  };
  EXPECT_TRUE(refused(ErrorCode::invalid_shape, "[2] does not fit a destination of shape [3]",
                      floats({1, 2, 3}), x));
  EXPECT_TRUE(refused(ErrorCode::invalid_dtype, "int64", floats({1, 2}), engine.arange(0, 2)));
  EXPECT_TRUE(
      refused(ErrorCode::invalid_argument, "const memory", engine.borrow(constant.data(), {2}), x));
  EXPECT_TRUE(refused(ErrorCode::invalid_argument, "broadcast",
                      slice(broadcast_to(floats({1}), {2}), {{0, 1}}), floats({1})));
  std::vector<float> lent(4);
  EXPECT_TRUE(refused(ErrorCode::invalid_argument, "share an address",
                      engine.borrow(lent.data(), {2}, {0}), x));
  EXPECT_TRUE(refused(ErrorCode::invalid_argument, "has been copied",
                      reshape(engine.borrow(lent.data(), {2, 2}, {1, 2}), {4}),
                      floats({1, 2, 3, 4})));
  const Tensor base = engine.borrow(lent.data(), {4});
  const Tensor moved = reshape(base, {2, 2});
  engine.settle(base);
  EXPECT_TRUE(refused(ErrorCode::invalid_argument, "has been copied",
                      squeeze(slice(moved, {{0, 1}}), 0), x));
  EXPECT_TRUE(refused(ErrorCode::invalid_argument, "overlap", flip(x), x));
  EXPECT_TRUE(refused(ErrorCode::invalid_argument, "has been copied",
                      reshape(permute_dims(matrix, {1, 0}), {4}), floats({1, 2, 3, 4})));
  EXPECT_THAT(numbers(x), ElementsAre(1, 2));
}

TEST_F(InPlace, AFailureLeavesEveryDestinationAsItWas) {
  Tensor small = floats({1, 2});
  Tensor large = floats(std::vector<float>(200'000, 1));
  // The second write needs memory for a split reduction, and the first needs none.
  const auto update = [&] { engine.eval_into({{small, small + 1}, {large, large / sum(large)}}); };
  allocator.failures_after = 0;
  EXPECT_TRUE(fails(ErrorCode::out_of_memory, {"bytes"}, update));
  allocator.failures_after = -1;
  EXPECT_THAT(numbers(small), ElementsAre(1, 2));
  update();
  EXPECT_THAT(numbers(small), ElementsAre(2, 3));
  EXPECT_EQ(large.to_vector<float>().back(), 5e-6F);
}

TEST_F(OnTheHost, AnAppendTouchesNothingOutsideItsWindow) {
  // The cache claims far more memory than is mapped, so reading or writing the rest would fault.
  const Tensor page = guarded(engine, {8}, DType::float32, true);
  Tensor cache = engine.borrow(page.memory().as<float>(), {std::int64_t{1} << 30, 4});
  engine.eval_into(
      cache, slice_update(slice_update(cache, {{1, 2}}, 5), {{0, 1}}, in.values({1, 2, 3, 4}) * 2));
  EXPECT_THAT(numbers(page), ElementsAre(2, 4, 6, 8, 5, 5, 5, 5));
}

TEST_P(OnEveryBackend, AValueThatJoinsSeveralWritesReadsWhatWasThereBefore) {
  Tensor x = in.values({1, 2, 3});
  Tensor last = in.values({1, 1, 1});
  const Tensor change = x - last;
  engine.eval_into({{last, x}, {x, x * 2}});
  EXPECT_THAT(numbers(change), ElementsAre(0, 1, 2));
}

}  // namespace
}  // namespace kfuse::test
