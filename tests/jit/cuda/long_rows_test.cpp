// Rows that do not fit in a block: clusters, online sums and splits.

#include "tests/support/support.hpp"

#include <cmath>

namespace kfuse::test {
namespace {

using Normalizer = std::function<Tensor(const Tensor&)>;

/// Its blocks are so small that no cluster of them holds a row of 10,000.
Engine engine_of_small_blocks() {
  return make_engine(Machine::cuda, {}, {.pool_max_bytes = 0, .cuda = {{.max_block_size = 32}}});
}

const std::vector<std::pair<const char*, Normalizer>>& normalizers() {
  static const std::vector<std::pair<const char*, Normalizer>> all = {
      {"softmax", [](const Tensor& x) { return softmax(x); }},
      {"log_softmax", [](const Tensor& x) { return log_softmax(x); }},
      {"layer_norm", [](const Tensor& x) { return layer_norm(x); }},
      {"spelled softmax",
       [](const Tensor& x) {
         const Tensor e = exp(x - max(x, -1, keepdims));
         return e / sum(e, -1, keepdims);
       }},
      {"spelled layer_norm", [](const Tensor& x) {
         const Tensor centred = x - mean(x, -1, keepdims);
         return centred * rsqrt(mean(centred * centred, -1, keepdims) + 1e-5);
       }}};
  return all;
}

TEST_F(OnTheStandIn, AStreamedRowIsReadTwiceAndAVarianceOnce) {
  const Engine small = engine_of_small_blocks();
  const auto reads_of = [&](const Normalizer& record, const Shape& shape) {
    const Tensor x = Inputs(small).random(shape);
    const Tensor y = record(x);
    const Contents expected = interpret({y})[0];
    EXPECT_TRUE(agree(read(y), expected, {24, 1e-3}));
    return static_cast<double>(driver->traffic(x.memory().data).read) / 4 /
           static_cast<double>(x.size());
  };
  for (const auto& [name, record] : normalizers())
    EXPECT_EQ(reads_of(record, {2, 10'001}), 2) << name;
  EXPECT_EQ(reads_of([](const Tensor& x) { return var(x, 1); }, {2, 10'001}), 1);
  EXPECT_EQ(reads_of([](const Tensor& x) { return softmax(x, 0); }, {300, 20}), 2);
  EXPECT_EQ(reads_of([](const Tensor& x) { return var(x, 0); }, {300, 20}), 1);
}

TEST_F(OnTheStandIn, SamplingFromALanguageModelIsOneLaunchWithClustersAndTwoWithout) {
  // The second card has no clusters, and so few SMs that only small blocks leave them idle.
  for (const auto& [on, device, rows, launches] :
       {std::tuple(engine, 0, 2, 1), std::tuple(engine_of_small_blocks(), 1, 1, 2)}) {
    const Tensor x = Inputs(on).random({rows, 128'256}).to_device(Device::cuda(device));
    const Tensor y = softmax(x);
    const Contents expected = interpret({y})[0];
    const stand_in::Census before = driver->census();
    const std::int64_t read_before = driver->traffic(x.memory().data).read;
    EXPECT_TRUE(agree(read(y), expected, {24}));
    EXPECT_EQ(driver->census().launches - before.launches, launches);
    EXPECT_EQ(driver->traffic(x.memory().data).read - read_before, x.size() * 4 * launches);
  }
  const Tensor logits = Engine().tensor(std::vector<float>(std::size_t{8} * 128'256), {8, 128'256});
  EXPECT_THAT(cuda::compile({softmax(slice(logits, {{0, 2}}))}, "sm_90")[0].schedule,
              HasSubstr("a cluster of 8"));
  // Clusters would leave half of the card idle, and there is enough work to repay a second launch.
  EXPECT_GE(cuda::compile({softmax(logits)}, "sm_90")[0].launch.grid, 132);
  EXPECT_THAT(cuda::compile({softmax(logits)}, "sm_80")[0].schedule,
              testing::ContainsRegex("split streamed row.*online"));
}

TEST_F(OnTheGpu, ClustersOfEverySizeAreRightInPlace) {
  if (cuda::devices()[0].architecture < 90) GTEST_SKIP() << "this card has no clusters";
  const Engine small =
      make_engine(Machine::cuda, {}, {.cuda = {{.min_block_size = 64, .max_block_size = 64}}});
  for (const auto& [length, blocks] : {std::pair(2100, "2"), {4099, "4"}, {16'384, "8"}}) {
    Inputs inputs(small);
    Tensor x = inputs.random({3, length}, DType::uint8);
    Tensor peak = inputs.values({1, 2, 3}, {3, 1}, DType::uint8);
    const Tensor top = max(x, 1, keepdims);
    const Tensors values = {top + peak, x - top + peak + astype(sum(x, 1, keepdims), DType::uint8)};
    EXPECT_THAT(small.explain(values), HasSubstr(std::string("a cluster of ") + blocks));
    const std::vector<Contents> expected = interpret(values);
    small.eval_into({{peak, values[0]}, {x, values[1]}});
    EXPECT_TRUE(agree(read(peak), expected[0]));
    EXPECT_TRUE(agree(read(x), expected[1]));
  }
}

TEST_F(OnTheGpu, OnlineSumsKeepTheSpecialValuesAndTheAccuracyOfTwoPasses) {
  constexpr int length = 9000;
  const std::vector<std::function<double(int)>> rows = {
      [](int i) { return i < 8000 ? -inf : i % 3; },
      [](int i) { return i == 4321 ? 0.3 : -inf; },
      [](int) { return -inf; },
      [](int i) { return i == 5000 ? inf : 1.0; },
      [](int i) { return i == 17 ? nan : 1.0; },
      [](int i) { return i * 1e-4; },  // The maximum moves at every step.
      [](int i) { return i == 0 ? 1000.0 : i % 5; },
      [](int i) { return 20'000.0 + i % 4; },
      [](int i) { return (i % 2 == 0 ? 1e30 : -1e30); },
      [](int) { return 0.5; }};
  std::vector<double> values;
  for (const auto& row : rows) {
    for (int i = 0; i < length; ++i) values.push_back(row(i));
  }
  const Engine small = engine_of_small_blocks();
  for (const DType dtype : {DType::float32, DType::float64}) {
    const Tensor x = Inputs(small).values(values, {rows.size(), length}, dtype);
    const Tensor columns = permute_dims(x, {1, 0}).copy();
    const Tensors results = {softmax(x), var(x, 1), softmax(columns, 0), var(columns, 0)};
    for (const Tensor& result : results) EXPECT_THAT(small.explain(result), HasSubstr("online"));
    const std::vector<Contents> expected = interpret(results);
    for (std::size_t i = 0; i < results.size(); ++i) {
      // In float64 the interpreter's own sum is the less exact.
      const double ulps = dtype == DType::float32 ? 8 : length / 4;
      EXPECT_TRUE(agree(read(results[i]), expected[i], {ulps})) << dtype << " result " << i;
    }
  }
  const Tensor equal = Inputs(small).values(std::vector<double>(length, 0.1));
  EXPECT_THAT(var(equal).item<float>(), testing::AllOf(testing::Ge(0), testing::Le(1e-15)));
}

TEST_F(OnTheGpu, OnlyASumAboutItsOwnMaximumOrMeanIsTakenOnline) {
  const Engine small = engine_of_small_blocks();
  const Tensor x = Inputs(small).random({10'000});
  const Tensor half = astype(x, DType::float16);
  for (const Tensor& y : {sum(exp(x - min(x))), sum(exp(x - max(-x))), sum(square(x - max(x))),
                          sum((x - mean(x)) * x), sum(exp(half - max(half)))})
    EXPECT_THAT(small.explain(y), Not(HasSubstr("online")));
}

}  // namespace
}  // namespace kfuse::test
