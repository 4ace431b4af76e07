#include "tests/support/support.hpp"

#include <cmath>

namespace kfuse::test {
namespace {

/// In plain loops, on [heads, positions, width]. `bias` has the scores' shape.
std::vector<double> attended(const Tensors& qkv, const std::vector<double>& bias, bool is_causal) {
  const auto extent = [&](std::size_t tensor, std::size_t axis) {
    return static_cast<std::size_t>(qkv[tensor].shape()[axis]);
  };
  const std::size_t queries = extent(0, 1);
  const std::size_t keys = extent(1, 1);
  const std::size_t width = extent(0, 2);
  const std::size_t out_width = extent(2, 2);
  const std::array all = {numbers(qkv[0]), numbers(qkv[1]), numbers(qkv[2])};
  std::vector<double> result(extent(0, 0) * queries * out_width);
  for (std::size_t row = 0; row < extent(0, 0) * queries; ++row) {
    const std::size_t first_key = row / queries / (extent(0, 0) / extent(1, 0)) * keys;
    const std::span mixed = std::span(result).subspan(row * out_width, out_width);
    double total = 0;
    for (std::size_t key = 0; key < keys && (!is_causal || key + queries <= row % queries + keys);
         ++key) {
      double score = 0;
      for (std::size_t i = 0; i < width; ++i)
        score += all[0][row * width + i] * all[1][(first_key + key) * width + i];
      const double weight =
          std::exp(score / std::sqrt(width) + (bias.empty() ? 0 : bias[row * keys + key]));
      total += weight;
      for (std::size_t i = 0; i < out_width; ++i)
        mixed[i] += weight * all[2][(first_key + key) * out_width + i];
    }
    for (double& each : mixed) each = total > 0 ? each / total : 0;
  }
  return result;
}

auto is_near(const std::vector<double>& expected, double error = 1e-5) {
  return testing::Pointwise(testing::DoubleNear(error), expected);
}

TEST_P(OnEveryBackend, AttentionIsRightForEveryTail) {
  // Heads of queries and of keys, queries, keys, width.
  std::vector<Shape> sizes = {{4, 2, 1, 33, 8},    {2, 1, 301, 301, 5}, {1, 1, 200, 230, 16},
                              {1, 1, 400, 150, 3}, {6, 2, 40, 40, 16},  {2, 2, 5, 1, 4}};
  for (std::int64_t n = 1; n <= (on_gpu() ? 0 : 33); ++n)
    sizes.emplace_back(
        std::array<std::int64_t, 5>{2, 1 + n % 2, 3 * n, 70 - 2 * n, 1 + n * 7 % 18});
  for (std::size_t place = 0; const Shape& size : sizes) {
    for (const Causal causal : {Causal::no, Causal::yes}) {
      if (!is_sampled(place++, 9)) continue;
      const Tensors qkv = {in.random({size[0], size[2], size[4]}),
                           in.random({size[1], size[3], size[4]}),
                           in.random({size[1], size[3], size[4] + 2})};
      ASSERT_THAT(numbers(attention(qkv[0], qkv[1], qkv[2], std::nullopt, causal)),
                  is_near(attended(qkv, {}, causal == Causal::yes)))
          << size;
    }
  }
}

TEST_F(OnTheHost, NaNAndInfinityInALaterKeyOrValueReachNoEarlierQuery) {
  for (const auto& [queries, keys] : {std::pair(8, 8), {300, 300}, {5, 40}, {40, 5}}) {
    Tensors qkv = {in.random({4, queries, 8}), in.random({2, keys, 8}), in.random({2, keys, 8})};
    qkv[1] = slice_update(qkv[1], {{}, {keys - 1, keys}}, NAN);
    qkv[2] = slice_update(qkv[2], {{}, {keys - 2, keys - 1}, {0, 4}}, NAN);
    qkv[2] = slice_update(qkv[2], {{}, {keys - 3, keys - 2}, {3, 6}}, -inf);
    std::vector<double> expected = attended(qkv, {}, true);
    // The last query's total is NaN, which `attended` takes for seeing nothing.
    for (std::size_t i = 0; i < expected.size(); ++i)
      expected[i] = std::cmp_equal(i / 8 % static_cast<std::size_t>(queries), queries - 1)
                        ? NAN
                        : expected[i];
    EXPECT_THAT(numbers(attention(qkv[0], qkv[1], qkv[2], std::nullopt, Causal::yes)),
                testing::Pointwise(testing::NanSensitiveDoubleNear(1e-5), expected))
        << queries << " on " << keys;
  }
}

TEST_P(OnEveryBackend, AQueryThatSeesNothingGivesZeros) {
  const Tensors qkv = {in.random({4, 50, 8}), in.random({2, 60, 8}), in.random({2, 60, 8})};
  const Tensor seen = (in.random({4, 1, 60}) > 0) & (in.random({50, 1}) > -1);
  const Tensor bias = where(seen, in.random({50, 60}), -inf);
  const std::vector<double> expected = attended(qkv, numbers(where(seen, 0.0, -inf)), false);
  EXPECT_THAT(expected, testing::Contains(0));
  EXPECT_THAT(numbers(attention(qkv[0], qkv[1], qkv[2], seen)), is_near(expected));
  EXPECT_THAT(numbers(attention(qkv[0], qkv[1], qkv[2], bias, Causal::yes)),
              is_near(attended(qkv, numbers(bias), true)));
}

TEST_P(OnEveryBackend, AttentionReadsANarrowCacheInPlace) {
  const Tensor cache = in.random({2, 2, 64, 8}, DType::bfloat16);
  const auto filled = [&](std::int64_t part) {
    return squeeze(slice(cache, {{part, part + 1}, {}, {0, 41}}), 0);
  };
  const Tensors qkv = {in.random({6, 3, 8}), filled(0), filled(1)};
  const Tensor result = attention(qkv[0], qkv[1], qkv[2], std::nullopt, Causal::yes);
  const std::string plan = engine.explain({result});
  EXPECT_THAT(plan, HasSubstr("in 4 kernels"));  // One looks for infinities in the last values.
  EXPECT_THAT(plan, testing::Not(HasSubstr("41, 8], stored")));
  EXPECT_THAT(numbers(result), is_near(attended(qkv, {}, true)));
}

TEST_F(OnTheHost, ALoopOfAttentionRunsAsItGoes) {
  engine.set_config(FusionConfig::fixed_limits());
  Tensor x = in.random({3, 4});
  for (int i = 0; i < 100; ++i) x = attention(x, x, x);
  EXPECT_GT(engine.stats().kernel_launches, 200);
}

TEST_F(OnTheHost, NaNAndInfinityInAQueryReachOnlyItsRow) {
  const Tensor q = slice_update(slice_update(in.random({40, 4}), {{3, 4}}, nan), {{7, 8}}, inf);
  const Tensor k = in.random({50, 4});
  const std::vector<double> is_spoiled =
      numbers(any(isnan(attention(q, k, k, std::nullopt, Causal::yes)), 1));
  std::vector<double> expected(40);
  expected[3] = expected[7] = 1;
  EXPECT_EQ(is_spoiled, expected);
}

TEST_F(OnTheHost, EmptyAttentionIsZerosAndBadOperandsAreRefusedByName) {
  const Tensor x = in.random({4, 3, 2});
  const Tensor none = in.random({4, 0, 2});
  EXPECT_THAT(numbers(attention(x, none, none, std::nullopt, Causal::yes)), testing::Each(0));
  EXPECT_EQ(attention(none, x, x, std::nullopt, Causal::yes).shape(), none.shape());
  const Tensor flat = in.random({4, 3, 0});
  EXPECT_THAT(numbers(attention(flat, flat, engine.full({4, 3, 1}, 3.0))),
              testing::Each(testing::DoubleNear(3, 1e-6)));
  const auto refused = [&](ErrorCode code, const std::string& part, const Tensor& k,
                           const Tensor& v, const std::optional<Tensor>& mask = std::nullopt) {
    return fails(code, {"attention", part}, [&] { attention(x, k, v, mask); });
  };
  const Tensor three = in.random({3, 3, 2});
  EXPECT_TRUE(refused(ErrorCode::invalid_shape, "a multiple", three, three));
  EXPECT_TRUE(refused(ErrorCode::invalid_shape, "one width", in.random({4, 3, 5}), x));
  EXPECT_TRUE(refused(ErrorCode::invalid_shape, "as many positions", x, none));
  EXPECT_TRUE(refused(ErrorCode::invalid_shape, "needs axes", in.random({2}), x));
  EXPECT_TRUE(refused(ErrorCode::invalid_shape, "mask", x, x, in.random({3, 2})));
  EXPECT_TRUE(refused(ErrorCode::invalid_shape, "larger", x, x, in.random({2, 4, 3, 3})));
  EXPECT_TRUE(refused(ErrorCode::invalid_dtype, "int32", in.random({4, 3, 2}, DType::int32), x));
}

}  // namespace
}  // namespace kfuse::test
