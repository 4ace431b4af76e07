#include "jit/cpu/product/words.hpp"
#include "tests/support/support.hpp"

#include <numeric>

namespace kfuse::test {
namespace {

Tensor stored(Inputs& i, Tensor x) {
  if (i.is_lazy()) return x;
  Tensor memory = guarded(i.engine, x.shape(), x.dtype(), true);
  i.engine.eval_into(memory, x);
  return memory;
}

/// From -limit to limit, so that any order of summing gives the same bits.
Tensor up_to(Inputs& i, std::int64_t limit, const Shape& shape, DType dtype) {
  const Tensor places = reshape(i.engine.arange(0, std::reduce(shape.begin(), shape.end(),
                                                               std::int64_t{1}, std::multiplies())),
                                shape);
  return stored(
      i, astype((places * places * 31 + i.random(shape, DType::int64)) % (2 * limit + 1) - limit,
                dtype));
}

TEST_P(OnEveryBackend, QuantisedWeightsAreUnpackedInTheProductsKernel) {
  struct Case {
    int bits;
    Packing packing;
    std::int64_t group;
    std::int64_t depth;
  };
  using enum Packing;
  const std::vector<Case> cases = {
      {8, pairs, 32, 96},   {4, halves, 32, 64}, {4, pairs, 32, 96},
      {4, pairs, 128, 896}, {4, pairs, 8, 40},   {4, halves, 576, 576},
      {8, pairs, 50, 50},   {4, halves, 6, 18},  {8, pairs, 512, 1024}};
  for (std::size_t place = 0; const Case& each : cases) {
    for (const std::int64_t rows : {1, 2, 7, 19}) {
      if (!is_sampled(place++, 13)) continue;
      SCOPED_TRACE(testing::Message() << each.bits << " " << each.group << " " << rows);
      const auto program = [&](Inputs& i) {
        const Shape groups = {13, each.depth / each.group};
        Quantized weights{up_to(i, 127, {13, each.depth * each.bits / 8}, DType::int8),
                          up_to(i, 3, groups, DType::float16), std::nullopt, each.bits,
                          each.packing};
        if (rows % 2 == 1) weights.offsets = up_to(i, 3, groups, DType::float32);
        return Tensors{
            relu(quantized_matmul(up_to(i, 2, {rows, each.depth}, DType::float32), weights))};
      };
      EXPECT_THAT(explain(program), HasSubstr("in 1 kernel"));
      check(program);
    }
  }
}

struct BothInSteps {
  int bits;
  Packing packing;
  std::int64_t group;
  std::int64_t group_of_x;
  std::int64_t depth;

  Tensors operator()(Inputs& i, std::int64_t tokens, std::int64_t outputs) const {
    const Tensor x = dequantize({up_to(i, bits == 4 ? 128 : 3, {tokens, depth}, DType::int8),
                                 up_to(i, 2, {tokens, depth / group_of_x}, DType::float32)});
    const auto linear = [&] {
      return quantized_matmul(
          x, {up_to(i, 128, {outputs, depth * bits / 8}, DType::int8),
              up_to(i, 2, {outputs, depth / group}, DType::float16), std::nullopt, bits, packing});
    };
    const Tensor first = linear();
    return {tokens % 2 == 0 ? first : relu(first) + linear()};
  }
};

TEST_P(OnEveryBackend, QuantisedActivationsAndWeightsMayHaveAnyGroups) {
  using enum Packing;
  const std::vector<BothInSteps> cases = {
      {8, pairs, 32, 32, 96},    {4, halves, 32, 32, 1600}, {4, pairs, 32, 32, 64},
      {4, pairs, 128, 32, 256},  {8, pairs, 16, 64, 128},   {4, halves, 64, 192, 192},
      {8, pairs, 256, 256, 512}, {8, pairs, 48, 48, 96},    {8, pairs, 8, 8, 40},
      {4, halves, 32, 48, 96},   {8, pairs, 64, 64, 64}};
  const std::vector<Shape> sizes = {{3, 13}, {9, 13}, {70, 19}, {35, 80}, {16, 300}};
  for (std::size_t place = 0; const BothInSteps& each : cases) {
    for (const Shape& size : sizes) {
      if (!is_sampled(place++, 7)) continue;
      SCOPED_TRACE(testing::Message() << "case " << place - 1);
      check([&](Inputs& i) { return each(i, size[0], size[1]); });
    }
  }
}

TEST_F(OnTheHost, QuantisedActivationsTakeDotInstructions) {
  if (jit::cpu::dot_for_bytes(jit::cpu::host_target()) == jit::cpu::Dot::none)
    GTEST_SKIP() << "this processor has none";
  for (const BothInSteps& each : {BothInSteps{8, Packing::pairs, 32, 32, 96},
                                  {4, Packing::halves, 32, 32, 96},
                                  {4, Packing::pairs, 128, 128, 256}}) {
    for (const std::int64_t tokens : {20, 91}) {
      EXPECT_THAT(explain([&](Inputs& i) { return each(i, tokens, 50); }),
                  HasSubstr("by groups on dot instructions"));
    }
  }
}

TEST_F(OnTheHost, WhatIsStoredOfQuantisedActivationsIsTheBytes) {
  for (const std::int64_t tokens : {12, 200}) {
    const auto project = [&](Inputs& i) {
      const Quantized x = quantize(i.random({tokens, 256}), 8, 32);
      const auto linear = [&](std::int64_t outputs, Packing packing) {
        return quantized_matmul(dequantize(x), {up_to(i, 128, {outputs, 128}, DType::int8),
                                                i.random({outputs, 8}), std::nullopt, 4, packing});
      };
      return Tensors{linear(300, Packing::halves), linear(100, Packing::pairs)};
    };
    EXPECT_THAT(explain(project), HasSubstr("in 3 kernels"));
    EXPECT_THAT(explain(project), testing::Not(testing::ContainsRegex("multiply[^\n]*stored")));
  }
}

TEST_F(OnTheHost, OfFactorsWhoseGroupsDifferTheWeightsAreUnpackedInTheProduct) {
  const BothInSteps both{4, Packing::pairs, 128, 32, 256};
  EXPECT_THAT(explain([&](Inputs& i) { return both(i, 20, 50); }),
              testing::Not(testing::ContainsRegex("\\[50, [^\n]*stored")));
}

TEST_F(OnTheHost, AProgramQuantisesAnyNumberOfRowsAndOfWholeGroups) {
  for (const std::optional<std::int64_t> group : {std::optional<std::int64_t>(32), {}}) {
    const auto rounded = [&](const Tensors& x) {
      return Tensors{dequantize(quantize(reshape(x[0], {-1, extent(x[0], 1)}), 4, group))};
    };
    const kfuse::Program program(engine, {in.random({4, 64})}, rounded);
    const Tensors other = {in.random({7, 96})};
    EXPECT_EQ(numbers(program.run(other)[0]), numbers(rounded(other)[0]));
    EXPECT_THAT([&] { std::ignore = program.run({in.random({4, group ? 68 : 65})}); },
                testing::ThrowsMessage<Error>(HasSubstr("left over")));
  }
}

TEST_F(OnTheHost, WeightsThatAreSpelledOutTakeTheSamePath) {
  for (const int spelling : {0, 1, 2}) {
    const auto gated = [&](Inputs& i) {
      const Tensor x = up_to(i, 2, {2, 128}, DType::float32);
      const auto linear = [&] {
        Tensor q = up_to(i, 127, {70, 4, 16}, DType::uint8);
        if (spelling == 0) q = concat({q & 15, bitwise_right_shift(q, 4)}, -1);
        if (spelling == 1) q = reshape(stack({q & 15, bitwise_right_shift(q, 4)}, -1), {70, 4, 32});
        if (spelling == 2) {
          const Tensor words = up_to(i, 1 << 29, {70, 4, 4, 1}, DType::int32);
          q = reshape(bitwise_right_shift(words, i.engine.arange(0, 32, 4, DType::int32)) & 15,
                      {70, 4, 32});
        }
        const Tensor w = (astype(q, DType::float32) - 8) * up_to(i, 3, {70, 4, 1}, DType::float32);
        return matmul(x, matrix_transpose(reshape(w, {70, 128})));
      };
      const Tensor gate = linear();
      return Tensors{relu(gate) + linear()};
    };
    EXPECT_THAT(explain(gated), HasSubstr("unpacked into dot products"));
    check(gated);
  }
}

TEST_F(OnTheHost, AFewLargeProductsShareAKernelAndManyDoNot) {
  const auto products = [](int count, std::int64_t rows) {
    return [=](Inputs& i) {
      const Tensor x = up_to(i, 2, {1, 515}, DType::float32);
      Tensors results;
      for (int each = 0; each < count; ++each) {
        const Tensor w = astype(up_to(i, 127, {rows, 515}, DType::int8), DType::float32);
        results.push_back(matmul(x, matrix_transpose(w)));
      }
      return results;
    };
  };
  EXPECT_THAT(explain(products(3, 1024)), HasSubstr("in 1 kernel"));
  EXPECT_THAT(explain(products(6, 1024)), HasSubstr("in 2 kernels"));
  EXPECT_THAT(explain(products(6, 4)), HasSubstr("in 1 kernel"));
  check(products(4, 1024));
}

TEST_F(OnTheHost, ArithmeticOnPackedBytesWrapsAsBytesDo) {
  for (const DType dtype : {DType::int8, DType::uint8}) {
    for (const std::int64_t group : {4, 32}) {
      const auto program = [&](Inputs& i) {
        const Tensor x = up_to(i, 2, {1, 4 * group}, DType::float32);
        const Shape shape = {70, 4, group};
        const Tensor q = up_to(i, 128, shape, dtype);
        const Tensor shifted = bitwise_right_shift(q - 100, up_to(i, 9, shape, dtype));
        const Tensor zeros = up_to(i, 128, {70, 4, 1}, dtype);
        const Tensor steps = astype((shifted - zeros) & q, DType::int8) - 77;
        const Tensor w = astype(steps, DType::float32) * up_to(i, 3, {70, 4, 1}, DType::float32);
        return Tensors{matmul(x, matrix_transpose(reshape(w, {70, 4 * group})))};
      };
      EXPECT_THAT(explain(program), HasSubstr("unpacked into dot products"));
      check(program);
    }
  }
}

TEST_P(OnEveryBackend, BytesMultiplyIntoInt32WhateverTheirSignsAndLayout) {
  const std::vector<Shape> sizes = {{13, 64, 70}, {2, 1700, 9}, {40, 36, 7}, {9, 30, 20}};
  for (std::size_t place = 0; const Shape& size : sizes) {
    for (const int kind : {0, 1, 2, 3, 4, 7, 9, 14}) {
      if (!is_sampled(place++, 31)) continue;
      check([&](Inputs& i) {
        const auto operand = [&](std::int64_t rows, std::int64_t columns, int bit) {
          const DType dtype = (kind >> bit & 1) != 0 ? DType::uint8 : DType::int8;
          const Tensor x = (kind >> bit & 4) != 0
                               ? matrix_transpose(up_to(i, 128, {columns, rows}, dtype))
                               : up_to(i, 128, {rows, columns}, dtype);
          return astype(x, DType::int32);
        };
        const Tensor a = operand(size[0], size[1], 0);
        return Tensors{matmul(a, operand(size[1], size[2], 1)) + 1};
      });
    }
  }
}

TEST_P(OnEveryBackend, Bfloat16FactorsMultiplyInPairs) {
  for (const Shape& size : {Shape{13, 64, 70}, {3, 900, 20}, {20, 31, 20}}) {
    check([&](Inputs& i) {
      const auto operand = [&](const Shape& shape) {
        return astype(up_to(i, 9, shape, DType::bfloat16), DType::float32);
      };
      const Tensor a = operand({size[0], size[1]});
      return Tensors{matmul(a, operand({size[1], size[2]})),
                     matmul(a, matrix_transpose(operand({size[2] + 1, size[1]})))};
    });
  }
}

TEST_P(OnEveryBackend, QuantisingRoundsToTheNearestStep) {
  const Tensor x = in.values({1, -2, 0.7, 0, 0, 0, 0, 0}, {2, 4}, DType::float32);
  const Quantized bytes = quantize(x);
  EXPECT_THAT(numbers(bytes.values), ElementsAre(64, -127, 44, 0, 0, 0, 0, 0));
  EXPECT_THAT(numbers(bytes.scales), ElementsAre(2.0F / 127, 0));
  EXPECT_THAT(numbers(quantize(x, 4).values), ElementsAre(0x0c, 0x8b, 0x88, 0x88));
  const Quantized halves = quantize(x, 4, 4, Packing::halves);
  EXPECT_THAT(numbers(halves.values), ElementsAre(0xbc, 0x80, 0x88, 0x88));
  EXPECT_THAT(numbers(dequantize(halves)), ElementsAre(1, -2, 0.75, 0, 0, 0, 0, 0));
}

TEST(Threads, QuantisedProductsDoNotDependOnHowManyThereAre) {
  const auto results = [](int threads) {
    const auto backwards = [](int count, const std::function<void(int)>& body) {
      while (count-- > 0) body(count);
    };
    Inputs in(make_engine(Machine::host, {}, {.parallel_for = {threads, backwards}}));
    const Quantized weights = quantize(in.random({701, 1024}), 4, 32);
    in.engine.eval({weights.values, weights.scales});
    return std::array{
        numbers(quantized_matmul(in.random({1, 1024}), weights)),
        numbers(quantized_matmul(in.random({50, 1024}), weights)),
        numbers(quantized_matmul(dequantize(quantize(in.random({150, 1024}), 8, 32)), weights))};
  };
  EXPECT_TRUE(results(1) == results(13));
}

TEST_F(OnTheHost, QuantisedWeightsThatDoNotFitAreRefusedByName) {
  using enum ErrorCode;
  const Tensor x = in.random({3, 8});
  const Tensor bytes = astype(x, DType::int8);
  EXPECT_EQ(dequantize(quantize(in.random({0, 8}), 4, 4)).shape(), (Shape{0, 8}));
  EXPECT_TRUE(fails(invalid_argument, {"quantize", "4 or 8"}, [&] { quantize(x, 3); }));
  EXPECT_TRUE(fails(invalid_shape, {"groups of 3", "[3, 8]"}, [&] { quantize(x, 8, 3); }));
  EXPECT_TRUE(fails(invalid_shape, {"no elements"}, [&] { quantize(in.random({2, 0})); }));
  const Quantized packed = quantize(x, 4);
  EXPECT_TRUE(fails(invalid_shape, {"with 8 bits", "holds 4"},
                    [&] { quantized_matmul(x, {packed.values, packed.scales}); }));
  EXPECT_TRUE(fails(invalid_dtype, {"quantize", "int8"}, [&] { quantize(bytes); }));
  EXPECT_TRUE(fails(invalid_dtype, {"dequantize", "float32"}, [&] { dequantize({x, x}); }));
  EXPECT_TRUE(fails(invalid_shape, {"scales have shape [3, 3]"},
                    [&] { dequantize({bytes, in.random({3, 3})}); }));
  EXPECT_TRUE(fails(invalid_shape, {"offsets have shape [3]"},
                    [&] { dequantize({bytes, x, in.random({3})}); }));
}

}  // namespace
}  // namespace kfuse::test
