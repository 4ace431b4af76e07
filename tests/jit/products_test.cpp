#include "tests/support/support.hpp"

#include <cmath>

namespace kfuse::test {
namespace {

/// Small integers, so that any order of summing gives the same bits.
Tensor whole_numbers(Inputs& i, const Shape& shape, DType dtype = DType::float32) {
  Tensor x = astype(i.random(shape, DType::int32) % 5 - 2, dtype);
  if (!i.is_lazy()) i.engine.eval({x});
  return x;
}

Tensor matrix(Inputs& i, std::int64_t rows, std::int64_t columns, bool by_columns,
              DType dtype = DType::float32) {
  if (!by_columns) return whole_numbers(i, {rows, columns}, dtype);
  return permute_dims(whole_numbers(i, {columns, rows}, dtype), {1, 0});
}

/// In plain loops, which are quicker than the interpreter.
std::vector<double> product_of(const Tensor& a, const Tensor& b) {
  const std::vector<double> left = numbers(a);
  const std::vector<double> right = numbers(b);
  const auto depth = static_cast<std::size_t>(b.shape()[0]);
  const std::size_t columns = right.size() / depth;
  std::vector<double> sums(left.size() / depth * columns);
  for (std::size_t i = 0; i < sums.size(); ++i) {
    for (std::size_t k = 0; k < depth; ++k)
      sums[i] += left[i / columns * depth + k] * right[k * columns + i % columns];
  }
  return sums;
}

TEST_P(OnEveryBackend, AProductIsRightForEveryTailAndLayout) {
  std::vector<Shape> sizes = {{130, 401, 70}, {3, 1100, 300}, {290, 30, 5}, {50, 20, 530},
                              {1, 70, 9},     {4, 2100, 31},  {41, 37, 2},  {7, 64, 50}};
  for (std::int64_t n = 1; n <= (on_gpu() ? 2 : 66); ++n)
    sizes.emplace_back(std::array{n, 67 - n, 1 + n * 29 % 66});
  for (std::size_t place = 0; const Shape& size : sizes) {
    for (const int layout : {0, 1, 2, 3}) {
      if (!is_sampled(place++, 5)) continue;
      // Each ends at a page that cannot be read.
      const auto operand = [&](std::int64_t rows, std::int64_t columns, bool by_columns) {
        Tensor x = guarded(engine, by_columns ? Shape{columns, rows} : Shape{rows, columns},
                           DType::float32, true);
        engine.eval_into(x, whole_numbers(in, x.shape()));
        return by_columns ? permute_dims(x, {1, 0}) : x;
      };
      const Tensor a = operand(size[0], size[1], layout % 2 == 1);
      const Tensor b = operand(size[1], size[2], layout / 2 == 1);
      ASSERT_TRUE(numbers(matmul(a, b)) == product_of(a, b)) << size << " in layout " << layout;
    }
  }
}

TEST_P(OnEveryBackend, AProductTakesEveryNumericDtype) {
  for (std::size_t place = 0; const DType dtype : all_dtypes) {
    if (dtype == DType::bool_ || !is_sampled(place++, 3)) continue;
    SCOPED_TRACE(dtype);
    for (const bool by_columns : {false, true}) {
      check([&](Inputs& i) {
        return Tensors{
            matmul(matrix(i, 13, 21, by_columns, dtype), matrix(i, 21, 35, !by_columns, dtype))};
      });
    }
  }
  // In bfloat16 the sum would stop at 256.
  const Tensor ones = engine.full({8, 1024}, 1, DType::bfloat16);
  EXPECT_THAT(numbers(matmul(ones, permute_dims(ones, {1, 0}))), testing::Each(1024));
}

TEST_P(OnEveryBackend, BatchesBroadcastAndVectorsLoseTheirAxis) {
  const std::vector<std::pair<Shape, Shape>> operands = {{{2, 1, 9, 11}, {3, 11, 10}},
                                                         {{3, 9, 11}, {3, 11, 10}},
                                                         {{11}, {3, 11, 10}},
                                                         {{2, 9, 11}, {11}},
                                                         {{11}, {11}},
                                                         {{9, 1}, {1, 10}}};
  for (const auto& [left, right] : operands) {
    check([&](Inputs& i) {
      return Tensors{matmul(whole_numbers(i, left), whole_numbers(i, right))};
    });
  }
}

TEST_P(OnEveryBackend, ManySmallProductsAndLongGradientsAreRight) {
  const auto program = [](Inputs& i) {
    const Tensor panels = permute_dims(whole_numbers(i, {2, 20, 48}), {1, 0, 2});
    return Tensors{
        matmul(whole_numbers(i, {40, 7, 5}), whole_numbers(i, {40, 5, 16})),
        relu(matmul(whole_numbers(i, {33, 9, 8}), matrix_transpose(whole_numbers(i, {33, 7, 8})))),
        matmul(matrix(i, 5, 700, true), matrix(i, 700, 16, false)),
        matmul(whole_numbers(i, {9, 20}), reshape(panels, {20, 96}))};
  };
  if (!on_gpu()) {
    EXPECT_THAT(explain(program), HasSubstr("in boxes"));
  }
  check(program);
}

TEST_P(OnEveryBackend, WhatSurroundsAProductSharesItsKernel) {
  const auto gated = [](Inputs& i) {
    const Tensor x = whole_numbers(i, {2, 10, 40});
    const auto linear = [&] {
      const Tensor bytes = whole_numbers(i, {27, 40}, DType::uint8);
      const Tensor weight = (astype(bytes, DType::float32) - 128) * whole_numbers(i, {27, 1});
      return matmul(x, permute_dims(weight, {1, 0}));
    };
    const Tensor gate = linear();
    const Tensor up = linear();
    return Tensors{relu(gate) * (up + whole_numbers(i, {27})) + 1, gate};
  };
  const std::string plan = explain(gated);
  EXPECT_THAT(plan, HasSubstr("in 1 kernel"));
  EXPECT_THAT(plan, HasSubstr(on_gpu() ? "schedule" : "schedule: product"));
  check(gated, {2});
}

TEST_P(OnEveryBackend, AProductReadsAndWritesThroughViewsOfHeads) {
  check([](Inputs& i) {
    const Tensor heads = whole_numbers(i, {2, 3, 7, 10});
    const Tensor x = reshape(permute_dims(heads, {0, 2, 1, 3}), {14, 30});
    const Tensor y = matmul(x, flip(matrix(i, 30, 30, true), 0));
    return Tensors{permute_dims(reshape(y, {2, 7, 3, 10}), {0, 2, 1, 3}) + heads};
  });
  check([](Inputs& i) {
    const Tensor rows =
        take(whole_numbers(i, {9, 20}), i.values({3, 0, -1, 3, 5, 1, 2}, DType::int64), 0);
    const Tensor weights = concat({matrix(i, 20, 11, false), matrix(i, 20, 6, true)}, 1);
    return Tensors{matmul(rows, weights)};
  });
}

TEST_F(OnTheHost, AProductsAxesMayHaveGapsInSomeOperandsAndNotInOthers) {
  // Some blocks of the depth then lie evenly, and others do not.
  const auto with_gaps = [&](std::int64_t outer, std::int64_t inner, unsigned gaps) {
    const Tensor whole = whole_numbers(in, {outer, inner + (gaps & 1), 2, 560 + (gaps & 2)});
    return reshape(slice(whole, {{}, {0, inner}, {}, {0, 560}}), {outer * inner, -1});
  };
  for (unsigned gaps = 0; gaps < 16; ++gaps) {
    const Tensor a = with_gaps(6, 17, gaps % 4);
    const Tensor b = matrix_transpose(with_gaps(4, 16, gaps / 4));
    const std::vector<double> found = numbers(matmul(a, b));
    EXPECT_EQ(found, product_of(a, b)) << gaps;
  }
}

TEST_P(OnEveryBackend, NaNAndInfinityReachOnlyTheirOwnRowsAndColumns) {
  std::vector<double> left(std::size_t{7} * 20, 1);
  std::vector<double> right(std::size_t{20} * 9, 1);
  left.back() = nan;
  right.back() = HUGE_VAL;
  check([&](Inputs& i) {
    return Tensors{
        matmul(i.values(left, {7, 20}, DType::float32), i.values(right, {20, 9}, DType::float32))};
  });
}

TEST_P(OnEveryBackend, AProductMayOverwriteItsOwnOperand) {
  Tensor x = whole_numbers(in, {40, 40});
  const std::vector<double> square = product_of(x, x);
  engine.eval_into(x, matmul(x, x));
  EXPECT_EQ(numbers(x), square);
}

TEST_F(OnTheHost, ASpelledOutProductTakesTheSamePathAndRoundsEachTerm) {
  const auto spelled = [](const Tensor& a, const Tensor& b) {
    return sum(expand_dims(a, 2) * expand_dims(b, 0), 1);
  };
  const Tensor a = whole_numbers(in, {20, 300});
  const Tensor b = whole_numbers(in, {300, 30});
  EXPECT_THAT(engine.explain({spelled(a, b)}), HasSubstr("schedule: product"));
  EXPECT_EQ(numbers(spelled(a, b)), product_of(a, b));
  // A fused multiply-add would leave the first term's rounding error.
  const Tensor thirds = tile(in.values({1.0 / 3, -1.0 / 3}), {20, 1});
  EXPECT_THAT(numbers(spelled(thirds, tile(in.values({0.1}), {2, 30}))), testing::Each(0));
}

TEST(Threads, ProductsDoNotDependOnHowManyThereAre) {
  const auto results = [](int threads) {
    const auto backwards = [](int count, const std::function<void(int)>& body) {
      while (count-- > 0) body(count);
    };
    Inputs in(make_engine(Machine::host, {}, {.parallel_for = {threads, backwards}}));
    const Tensor x = in.random({100, 900});
    const Tensor w = in.random({900, 300});
    return std::array{numbers(matmul(x, w)), numbers(matmul(permute_dims(w, {1, 0}), w)),
                      numbers(matmul(slice(x, {{0, 3}}), w))};
  };
  EXPECT_TRUE(results(1) == results(2));
  EXPECT_TRUE(results(1) == results(13));
}

TEST_F(OnTheHost, EmptyProductsAreZerosAndBadOnesAreRefusedByName) {
  EXPECT_THAT(numbers(matmul(in.random({2, 0}), in.random({0, 1}))), ElementsAre(0, 0));
  EXPECT_EQ(matmul(in.random({0, 3}), in.random({3, 2})).shape(), (Shape{0, 2}));
  const Tensor x = in.random({2, 4, 3});
  const auto refused = [](ErrorCode code, const std::string& part, const Tensor& a,
                          const Tensor& b) {
    return fails(code, {"matmul", part}, [&] { matmul(a, b); });
  };
  EXPECT_TRUE(refused(ErrorCode::invalid_shape, "rows of 3 against columns of 4", x, x));
  EXPECT_TRUE(refused(ErrorCode::invalid_shape, "do not broadcast", x, in.random({5, 3, 4})));
  EXPECT_TRUE(refused(ErrorCode::invalid_shape, "have an axis", x, in.random({})));
  EXPECT_TRUE(refused(ErrorCode::invalid_dtype, "bool", x > 0, in.random({3}) > 0));
}

}  // namespace
}  // namespace kfuse::test
