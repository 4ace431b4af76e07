#include "runtime/capture/backward.hpp"
#include "tests/support/support.hpp"

#include <cmath>

namespace kfuse::test {
namespace {

/// Small integers, so that any order of summing gives the same bits.
Tensor digits(Inputs& i, const Shape& shape, DType dtype = DType::float32) {
  Tensor x = astype(i.random(shape, DType::int32) % 5 - 2, dtype);
  if (!i.is_lazy()) i.engine.eval({x});
  return x;
}

/// The same with the second axis innermost, in memory that ends at a page which cannot be read.
Tensor image(Inputs& i, const Shape& shape, bool channels_last) {
  Dims there = 0;
  Dims back = {0, shape.size() - 1};
  for (std::size_t axis = 2; axis < shape.size(); ++axis) {
    there.push_back(axis);
    back.push_back(axis - 1);
  }
  there.push_back(1);
  Tensor x = digits(i, shape);
  if (channels_last) x = permute_dims(x, there);
  if (!i.is_lazy()) {
    Tensor memory = guarded(i.engine, x.shape(), DType::float32, true);
    i.engine.eval_into(memory, x);
    x = memory;
  }
  return channels_last ? permute_dims(x, back) : x;
}

struct Geometry {
  Shape x;
  Shape weight;
  ConvOptions options;
};

const std::vector<Geometry>& geometries() {
  static const std::vector<Geometry> all = {
      {{2, 3, 9, 11}, {17, 3, 3, 3}, {.padding = 1}},
      {{1, 5, 12, 7}, {70, 5, 2, 3}, {.stride = {2, 1}, .padding = {0, 2}}},
      {{1, 16, 6, 6}, {32, 16, 3, 3}, {.stride = 2}},
      {{2, 4, 5, 37}, {3, 4, 3, 3}, {.padding = 1}},
      {{1, 1, 9, 70}, {1, 1, 3, 5}, {.padding = {1, 2}}},
      {{2, 20, 7, 7}, {20, 1, 3, 3}, {.padding = 1, .groups = 20}},
      {{1, 32, 9, 9}, {32, 1, 5, 5}, {.stride = 2, .padding = 2, .groups = 32}},
      {{1, 6, 8, 8}, {18, 2, 3, 2}, {.dilation = {2, 3}, .groups = 3}},
      {{2, 3, 300}, {9, 3, 4}, {.padding = 5, .padding_after = 0, .dilation = 7}},
      {{1, 2, 5, 4, 6}, {16, 2, 2, 3, 3}, {.stride = {1, 2, 3}, .padding = 1}},
      {{1, 7, 5, 5}, {9, 7, 1, 1}, {.stride = 2}},
      {{2, 1, 4, 4}, {5, 1, 1, 1}, {.padding = 1}},
      {{1, 130, 3, 3}, {4, 130, 3, 2}, {.padding = 1}},
      {{3, 2, 1, 2}, {4, 2, 3, 1}, {.stride = 3, .padding = {1, 4}}},
      {{1, 2, 3}, {3, 2, 2}, {.stride = 5000, .padding = 10'000}}};
  return all;
}

TEST_P(OnEveryBackend, AConvolutionAndItsGradientsAreRightForEveryGeometryAndLayout) {
  for (std::size_t place = 0; const Geometry& each : geometries()) {
    for (const bool channels_last : {false, true}) {
      if (!is_sampled(place++, 7)) continue;
      SCOPED_TRACE(to_string(each.x) + to_string(each.weight));
      check([&](Inputs& i) {
        const runtime::GradientTape tape(
            {image(i, each.x, channels_last), image(i, each.weight, channels_last)},
            [&](const Tensors& given) { return Tensors{conv(given[0], given[1], each.options)}; });
        Tensors all = tape.pull_back({image(i, tape.results()[0].shape(), channels_last)});
        all.push_back(tape.results()[0]);
        return all;
      });
    }
  }
}

TEST_P(OnEveryBackend, ATransposedConvolutionSpreadsEachElement) {
  const Tensor x = in.values({1, 10, 100}, {1, 1, 3}, DType::float32);
  const Tensor w = in.values({1, 2, 3}, {1, 1, 3}, DType::float32);
  EXPECT_THAT(numbers(conv_transpose(x, w, {.stride = 2})),
              ElementsAre(1, 2, 13, 20, 130, 200, 300));
  EXPECT_THAT(numbers(conv_transpose(x, w, {.stride = 2, .padding = 1}, 1)),
              ElementsAre(2, 13, 20, 130, 200, 300));
  EXPECT_THAT(numbers(conv(x, w, {.bias = in.values({0.5}), .padding = 1})),
              ElementsAre(32.5, 321.5, 210.5));
}

TEST_P(OnEveryBackend, ATransposedConvolutionsOddWeightReachesOnlyWhereItIsSpread) {
  const Tensor ones = in.values({1, 1, 1}, {1, 1, 3}, DType::float32);
  const Tensor w = in.values({inf, 1, 1}, {1, 1, 3}, DType::float32);
  EXPECT_THAT(numbers(conv_transpose(ones, w, {.stride = 2})),
              ElementsAre(inf, 1, inf, 1, inf, 1, 1));
  EXPECT_THAT(numbers(conv_transpose(ones, w)), ElementsAre(inf, inf, inf, 2, 1));
  const std::span all(geometries().begin(), geometries().end() - 1);
  for (std::size_t place = 0; const Geometry& each : all) {
    if (!is_sampled(place++, 3)) continue;
    SCOPED_TRACE(to_string(each.x) + to_string(each.weight));
    check([&](Inputs& i) {
      const DType dtype = place % 4 == 2 ? DType::float64 : DType::float32;
      const Tensor finite = reshape(digits(i, each.weight, dtype), {-1});
      const Tensor weights = slice_update(finite, {{0, 1}}, place % 2 == 0 ? inf : nan);
      const Shape shape = conv(digits(i, each.x), digits(i, each.weight), each.options).shape();
      return Tensors{conv_transpose(abs(image(i, shape, place % 3 == 0)) + 1,
                                    reshape(weights, each.weight), each.options)};
    });
  }
}

TEST_P(OnEveryBackend, AConvolutionTakesAnyDtype) {
  for (const DType dtype :
       {DType::float16, DType::bfloat16, DType::float64, DType::int32, DType::int8}) {
    check([&](Inputs& i) {
      return Tensors{
          conv(digits(i, {1, 3, 6, 5}, dtype), digits(i, {9, 3, 2, 2}, dtype), {.padding = 1})};
    });
    if (on_gpu() && !is_exhaustive()) break;
  }
}

TEST_P(OnEveryBackend, WhatSurroundsAConvolutionSharesItsKernel) {
  for (const bool is_transposed : {false, true}) {
    const auto layer = [&](Inputs& i) {
      // The padding is zero, and not what the prologue would make of zero.
      const Tensor x = digits(i, {2, 4, 6, 6}, DType::int8) * 2.0 + digits(i, {4, 1, 1});
      const Tensor w = -digits(i, {4, 4, 3, 2});
      const ConvOptions options{.bias = digits(i, {4}), .stride = 2, .padding = 1};
      const Tensor y = is_transposed ? conv_transpose(x, w, options) : conv(x, w, options);
      return Tensors{relu(y) + digits(i, y.shape()), y > 0};
    };
    EXPECT_THAT(explain(layer), HasSubstr("in 1 kernel"));
    check(layer);
  }
}

TEST_P(OnEveryBackend, ANetworkIsRightWhateverItsValuesLayouts) {
  check([](Inputs& i) {
    const auto layer = [&](const Tensor& x, std::int64_t outputs, std::int64_t groups) {
      const Tensor w = digits(i, {outputs, x.shape()[1] / groups, 2, 2});
      return clip(conv(x, w, {.padding = 1, .groups = groups}), -3, 3);
    };
    const Tensor first = layer(digits(i, {2, 3, 7, 7}), 16, 1);
    const Tensor padded = pad(first, {0, 0, 1, 1}, {0, 0, 1, 1}, PadMode::constant, -9);
    const Tensor pooled = max(sliding_window(sliding_window(padded, 3, 2, 2), 3, 3, 2), {4, 5});
    const Tensor both = concat({layer(pooled, 16, 16), layer(pooled, 8, 2)}, 1);
    return Tensors{reshape(layer(repeat(both, 2, 3), 5, 1), {2, -1}), sum(both, 1)};
  });
}

TEST_F(OnTheHost, OnlyWhatNobodyHoldsHasItsChannelsLast) {
  const Tensor x = digits(in, {1, 16, 6, 6});
  const Tensor w = digits(in, {16, 16, 2, 2});
  const Tensor held = relu(conv(x, w));
  engine.eval({conv(conv(held, w), w)});
  EXPECT_THAT(held.memory().strides, ElementsAre(400, 25, 5, 1));
}

TEST_P(OnEveryBackend, ALargeConvolutionIsPooledAnImageAtATime) {
  if (on_gpu()) return;
  const auto program = [](Inputs& i) {
    const Tensor y = conv(digits(i, {8, 1, 12, 12}), digits(i, {16, 1, 3, 3}));
    return Tensors{max(sliding_window(sliding_window(y, 2, 2, 2), 2, 3, 2), {4, 5})};
  };
  EXPECT_THAT(explain(program), HasSubstr("pipeline"));
  check(program);
}

TEST_F(OnTheHost, JoinedChannelsAreStoredBeforeAWindowSlidesOverThem) {
  const auto program = [](Inputs& i) {
    const Tensor x = digits(i, {1, 4, 34, 34});
    const Tensor both =
        concat({conv(x, digits(i, {16, 4, 2, 2})), conv(x, digits(i, {16, 4, 2, 2})) + 1}, 1);
    const Tensor pooled = max(sliding_window(sliding_window(both, 3, 2), 3, 3), {4, 5});
    return Tensors{conv(pooled, digits(i, {2, 32, 2, 2}))};
  };
  EXPECT_THAT(explain(program), HasSubstr("[1, 32, 33, 33], stored"));
  check(program);
}

/// In float64, which takes no tiles.
std::vector<double> without_tiles(const Tensor& x, const Tensor& w) {
  return numbers(conv(astype(x, DType::float64), astype(w, DType::float64), {.padding = 1}));
}

TEST_P(OnEveryBackend, WinogradsTilesKeepTheirBound) {
  if (on_gpu()) return;
  const std::vector<std::pair<Shape, Shape>> sizes = {{{1, 64, 14, 14}, {64, 64, 3, 3}},
                                                      {{2, 70, 13, 18}, {90, 70, 3, 3}},
                                                      {{1, 32, 3, 12, 12}, {48, 32, 2, 3, 3}}};
  for (const auto& [shape, weights] : sizes) {
    for (const double mean : {0, 5}) {
      const Tensor x = in.random(shape) + mean;
      const Tensor w = in.random(weights) + mean;
      engine.eval({x, w});
      EXPECT_THAT(engine.explain({conv(x, w, {.padding = 1})}), HasSubstr("Winograd"));
      const std::vector<double> ours = numbers(conv(x, w, {.padding = 1}));
      const std::vector<double> exact = without_tiles(x, w);
      const double largest = std::ranges::max(numbers(abs(x)));
      const double most = std::ranges::max(numbers(sum(reshape(abs(w), {weights[0], -1}), 1)));
      EXPECT_THAT(ours, testing::Pointwise(testing::DoubleNear(0x1p-19 * largest * most), exact));
    }
  }
}

TEST_F(OnTheHost, ATileDoesNotSpreadWhatIsNotFinite) {
  const Tensor w = abs(in.random({64, 64, 3, 3})) + 1;
  for (const double odd : {inf, nan}) {
    const Tensor x = slice_update(in.random({1, 64, 12, 12}), {{}, {3, 4}, {5, 6}, {5, 6}}, odd);
    engine.eval({x, w});
    EXPECT_THAT(engine.explain({conv(x, w, {.padding = 1})}), HasSubstr("Winograd"));
    EXPECT_THAT(numbers(conv(x, w, {.padding = 1})),
                testing::Pointwise(testing::NanSensitiveDoubleNear(0.01), without_tiles(x, w)));
  }
}

TEST_F(OnTheHost, ATileDoesNotSpreadATransposedConvolutionsOddWeight) {
  const Tensor x = abs(in.random({1, 64, 22, 22})) + 1;
  const Tensor w = slice_update(in.random({64, 64, 3, 3}), {{3, 4}, {5, 6}, {0, 1}, {2, 3}}, inf);
  engine.eval({x, w});
  EXPECT_THAT(engine.explain({conv_transpose(x, w)}), HasSubstr("Winograd"));
  const std::vector<double> sums = numbers(conv_transpose(x, w));
  EXPECT_EQ(std::ranges::count(sums, inf), 22 * 22);
  EXPECT_EQ(std::ranges::count_if(sums, [](double sum) { return std::isnan(sum); }), 0);
}

TEST(Threads, ConvolutionsDoNotDependOnHowManyThereAre) {
  const auto results = [](int threads) {
    const auto backwards = [](int count, const std::function<void(int)>& body) {
      while (count-- > 0) body(count);
    };
    Inputs in(make_engine(Machine::host, {}, {.parallel_for = {threads, backwards}}));
    const Tensor x = in.random({4, 80, 21, 21});
    const Tensor w = in.random({80, 80, 3, 3});
    return std::array{numbers(conv(x, w, {.padding = 1})), numbers(conv(x, w, {.stride = 2})),
                      numbers(conv_transpose(x, w, {.stride = 2})),
                      numbers(conv(x, in.random({80, 1, 3, 3}), {.groups = 80})),
                      numbers(softmax(conv(x, in.random({200, 80, 3, 3}), {.padding = 4}), 1))};
  };
  const auto alone = results(1);
  EXPECT_TRUE(alone == results(2));
  EXPECT_TRUE(alone == results(13));
}

TEST_F(OnTheHost, AConvolutionMayOverwriteItsImage) {
  Tensor x = digits(in, {1, 4, 40, 40});
  const Tensor w = digits(in, {4, 4, 3, 3});
  const std::vector<double> expected = numbers(conv(x, w, {.padding = 1}) + x);
  engine.eval_into(x, conv(x, w, {.padding = 1}) + x);
  EXPECT_EQ(numbers(x), expected);
}

TEST_F(OnTheHost, EmptyConvolutionsAreZerosAndBadOnesAreRefusedByName) {
  EXPECT_THAT(numbers(conv(in.random({1, 0, 3}), in.random({1, 0, 2}))), ElementsAre(0, 0));
  EXPECT_THAT(numbers(conv(in.random({1, 1, 0}), in.random({1, 1, 2}), {.padding = 1})),
              ElementsAre(0));
  EXPECT_EQ(conv(in.random({0, 2, 3}), in.random({4, 2, 2})).shape(), (Shape{0, 4, 2}));
  EXPECT_EQ(conv_transpose(in.random({1, 2, 3}), in.random({2, 0, 2})).shape(), (Shape{1, 0, 4}));
  const Tensor x = in.random({1, 4, 5, 5});
  const Tensor w = in.random({6, 4, 3, 3});
  const auto refused = [&](ErrorCode code, const std::string& part, const Tensor& weight,
                           const ConvOptions& options) {
    return fails(code, {"conv", part}, [&] { conv(x, weight, options); });
  };
  using enum ErrorCode;
  EXPECT_TRUE(refused(invalid_shape, "batch axis", in.random({6, 4, 3}), {}));
  EXPECT_TRUE(refused(invalid_shape, "[outputs, 2, ...]", w, {.groups = 2}));
  EXPECT_TRUE(refused(invalid_argument, "3 groups do not divide", w, {.groups = 3}));
  EXPECT_TRUE(refused(invalid_argument, "stride is [0, 0]", w, {.stride = 0}));
  EXPECT_TRUE(refused(invalid_argument, "dilation is [1, 1, 1]", w, {.dilation = {1, 1, 1}}));
  EXPECT_TRUE(refused(invalid_argument, "negative", w, {.padding = -1}));
  EXPECT_TRUE(refused(invalid_shape, "spans 7", w, {.dilation = 3}));
  EXPECT_TRUE(refused(invalid_shape, "bias has shape [4]", w, {.bias = in.random({4})}));
  EXPECT_TRUE(refused(invalid_dtype, "real numbers", astype(w, DType::complex64), {}));
  EXPECT_TRUE(
      fails(invalid_shape, {"conv_transpose", "[4, outputs"}, [&] { conv_transpose(x, w); }));
}

}  // namespace
}  // namespace kfuse::test
