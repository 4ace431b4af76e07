// Windows, and the short dimensions that are unrolled.

#include "tests/support/support.hpp"

namespace kfuse::test {
namespace {

Tensor windows_of(Tensor x, std::int64_t size, std::int64_t step) {
  return sliding_window(sliding_window(std::move(x), size, -2, step), size, -2, step);
}

TEST_P(OnEveryBackend, APoolIsAReductionOverWindows) {
  for (const auto& [size, step] : {std::pair(2, 2), {3, 2}, {3, 1}}) {
    const auto program = [size = size, step = step](Inputs& i) {
      const Tensor x = i.random({26 * step * step / (size * size) + 2, 47, 59});
      return Tensors{max(windows_of(relu(x), size, step), {-2, -1})};
    };
    if (!on_gpu()) {
      EXPECT_THAT(explain(program), HasSubstr("schedule: unrolled"));
    }
    EXPECT_EQ(check(program).kernel_launches, 1);
  }
}

TEST_P(OnEveryBackend, ChannelsLastAndPaddedPoolsAreRight) {
  const auto program = [](Inputs& i) {
    const Tensor x = permute_dims(i.random({22, 21, 19}), {2, 0, 1});
    const Tensor padded = pad(x, {0, 1, 1}, {0, 1, 1}, PadMode::constant, -inf);
    return Tensors{max(windows_of(padded, 3, 2), {-2, -1}), mean(windows_of(x, 3, 1), {-2, -1})};
  };
  check(program, {4, 1});
}

TEST_P(OnEveryBackend, ShortRowsAreVectorisedAcrossRows) {
  for (std::size_t place = 0; const std::int64_t length : {2, 3, 4, 7, 16, 19}) {
    if (!is_sampled(place++, 6)) continue;
    SCOPED_TRACE(length);
    const DType dtype = std::array{DType::float32, DType::float16, DType::float64}[place % 3];
    const auto program = [&](Inputs& i) {
      const Tensor x = i.random({65536 / length + 5, length}, dtype);
      return Tensors{softmax(x), argmax(x, 1), x > 0};
    };
    if (!on_gpu()) {
      EXPECT_THAT(explain(program), HasSubstr("schedule: unrolled"));
    }
    check(program, {dtype == DType::float16 ? 1.0 : 24.0});
  }
}

TEST_P(OnEveryBackend, AShortLastAxisIsUpdatedInPlace) {
  for (const std::int64_t length : {3, 5}) {
    Tensor x = in.random({22001, length});
    const Tensor scale = in.random({22001, 1});
    const Contents expected = read(x * scale);
    engine.eval_into(x, x * scale);
    EXPECT_TRUE(agree(read(x), expected));
    check([&](Inputs& i) { return Tensors{repeat(i.random({22001}) + 1, length, 0)}; });
  }
}

TEST_F(OnTheHost, BadWindowsAreRefusedByName) {
  const Tensor x = in.random({4, 3});
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"sliding_window", "size is 4", "at most 3"},
                    [&] { sliding_window(x, 4); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"pad", "[1]"}, [&] { pad(x, {1}, {1}); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_shape, {"pad", "needs 4 elements"},
                    [&] { pad(x, {0, 3}, {0, 0}, PadMode::reflect); }));
  EXPECT_TRUE(
      fails(ErrorCode::invalid_shape, {"repeat", "overflows"}, [&] { repeat(x, INT64_MAX, 0); }));
  Tensor overlapping = sliding_window(x, 2);
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"eval_into"},
                    [&] { engine.eval_into(overlapping, overlapping + 1); }));
}

TEST_P(OnEveryBackend, ALongRowIsCutAtTheEdgesOfItsParts) {
  for (const std::int64_t length : {130, 20'011}) {
    const auto program = [&](Inputs& i) {
      const Tensor x = i.random({3, length}, DType::float64);
      const Tensor inside = slice(x, {{1}, {2}}) - slice(x, {{0, -1}, {0, -2}});
      return Tensors{slice_update(x, {{0, 2}, {1, -1}}, inside) + roll(x, 1, 1) * roll(x, -67, 1)};
    };
    EXPECT_EQ(check(program, {}, true).kernel_launches, 1);
  }
}

TEST_F(OnTheHost, EachStepOfAStencilIsOneKernelWithOneResult) {
  const auto program = [](Inputs& i) {
    Tensor u = i.random({40, 50});
    for (int step = 0; step < 4; ++step) u = roll(u, 1, 0) + roll(u, 1, 1) - roll(u, -1, 1) - u * 4;
    return Tensors{u};
  };
  EXPECT_EQ(check(program, {}, true).kernel_launches, 4);
  const std::string plan = explain(program);
  EXPECT_THAT(plan, Not(testing::ContainsRegex("(concat|multiply)[^\n]*, stored")));
}

}  // namespace
}  // namespace kfuse::test
