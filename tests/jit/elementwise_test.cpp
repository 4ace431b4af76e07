// Every elementwise op on every dtype that it takes, on ordinary and awkward values.

#include "ir/types.hpp"
#include "jit/cpu/backend.hpp"
#include "runtime/lazy/evaluate.hpp"
#include "runtime/lazy/handles.hpp"
#include "tests/support/op_tables.hpp"

namespace kfuse::test {
namespace {

const std::vector<double>& awkward = awkward_numbers();

/// Whether the op takes this dtype. A refusal must say that the dtype is why.
bool takes(const std::function<Tensor()>& record) {
  try {
    record();
    return true;
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::invalid_dtype) << error.what();
    return false;
  }
}

/// The host tries every op on every dtype. Elsewhere the dtypes take turns, and most go to floats.
bool is_tried(Machine machine, DType dtype, std::size_t place) {
  if (machine == Machine::host || is_exhaustive()) return true;
  if (machine == Machine::cuda) return place % (ir::is_float(dtype) ? 9 : 27) == 0;
  return ir::is_float(dtype) || place % 3 == 0;
}

TEST_P(OnEveryBackend, UnaryOpsMatchTheInterpreter) {
  for (std::size_t place = 0; const Unary& each : unary_ops()) {
    ++place;
    for (const DType dtype : all_dtypes) {
      if (!is_tried(GetParam(), dtype, place++)) continue;
      SCOPED_TRACE(testing::Message() << each.name << " of " << dtype);
      if (!takes([&] { return each.op(in.values({1}, dtype)); })) {
        EXPECT_TRUE(dtype == DType::bool_ || each.op == bitwise_invert);
        continue;
      }
      check([&](Inputs& i) { return Tensors{each.op(i.values(awkward, dtype))}; },
            for_dtype(each.tolerance, dtype));
    }
  }
}

TEST_P(OnEveryBackend, BinaryOpsMatchTheInterpreter) {
  for (std::size_t place = 0; const Binary& each : binary_ops()) {
    ++place;
    for (const DType dtype : all_dtypes) {
      if (!is_tried(GetParam(), dtype, place++)) continue;
      SCOPED_TRACE(testing::Message() << each.name << " of " << dtype);
      if (!takes([&] { return each.op(in.values({1}, dtype), in.values({1}, dtype)); })) {
        EXPECT_TRUE(dtype == DType::bool_ || std::string_view(each.name).starts_with("bitwise") ||
                    (each.op == nextafter && ir::is_half(dtype)));
        continue;
      }
      const auto every_pair = [&](Inputs& i) {
        const Tensor x = i.values(awkward, dtype);
        return Tensors{each.op(expand_dims(x, 1), x)};
      };
      check(every_pair, for_dtype(each.tolerance, dtype));
    }
  }
}

#ifdef __x86_64__
// The wide machine runs the same IR, but only this has LLVM select the instructions for it.
TEST(Avx512, EveryOpCompilesAndLinks) {
  const jit::cpu::Target target{"skylake-avx512", "", jit::cpu::Isa::avx512, 16};
  const Engine engine = runtime::Handles::engine(std::make_shared<runtime::EngineState>(
      FusionConfig{}, runtime::Environment{}, EngineOptions{}, jit::cpu::make_backend({}, target)));
  struct Linked {};
  const auto compile = [](const std::function<Tensor()>& record) {
    if (!takes(record)) return;
    const Tensor y = record();
    const runtime::Target result{&runtime::Handles::node("", y)};
    runtime::ContextState& context = *result.node->context;
    const auto stop = [](const auto&...) { throw Linked{}; };
    EXPECT_THROW(runtime::evaluate_for(context, context, {&result, 1}, stop), Linked);
  };
  for (const DType dtype :
       {DType::uint8, DType::int64, DType::bfloat16, DType::float32, DType::float64}) {
    const Tensor x = Inputs(engine).random({40, 40}, dtype);
    for (const Unary& each : unary_ops()) compile([&] { return each.op(x); });
    for (const Binary& each : binary_ops()) compile([&] { return each.op(x, flip(x)); });
    compile([&] { return softmax(x + permute_dims(x, {1, 0})); });
    compile([&] { return argmax(x, 0); });
  }
  EXPECT_GT(engine.stats().compilations, 200);
}
#endif

TEST_P(OnEveryBackend, ClipAndWhereMatchTheInterpreter) {
  for (const DType dtype : all_dtypes) {
    SCOPED_TRACE(dtype);
    check([&](Inputs& i) {
      const Tensor x = i.values(awkward, dtype);
      const Tensor column = expand_dims(x, 1);
      return Tensors{clip(x, column, flip(x)), where(i.random(x.shape(), DType::bool_), column, x)};
    });
  }
}

TEST_P(OnEveryBackend, CastsMatchTheInterpreter) {
  std::vector<double> values = awkward;
  // Just past a tie of a 16-bit float, by less than a float32 can hold.
  values.insert(values.end(), {1 + 0x1p-11 + 0x1p-40, 1 + 0x1p-8 + 0x1p-40, 0x1p30 + 0x1p22 + 1,
                               0x1p-25, 0x1.8p-24});
  for (const DType from : all_dtypes) {
    if (!is_sampled(static_cast<std::size_t>(from) + 1, 4)) continue;
    SCOPED_TRACE(from);
    check([&](Inputs& i) {
      const Tensor x = i.values(values, from);
      Tensors casts;
      for (const DType to : all_dtypes) casts.push_back(astype(x, to));
      return casts;
    });
  }
}

TEST_P(OnEveryBackend, AUint64KeepsItsHighestBit) {
  const Tensor x = engine.tensor<std::uint64_t>({UINT64_MAX, 3, std::uint64_t{1} << 63});
  const auto values = [](const Tensor& y) { return y.to_vector<std::uint64_t>(); };
  EXPECT_THAT(values(x * UINT64_MAX - 1), ElementsAre(0, -4, INT64_MAX));
  EXPECT_THAT(values(max(x)), ElementsAre(UINT64_MAX));
  EXPECT_THAT(values(sum(x)), ElementsAre((std::uint64_t{1} << 63) + 2));
  EXPECT_THAT(numbers(argsort(x)), ElementsAre(1, 2, 0));
  EXPECT_THAT(numbers(x > -1), ElementsAre(1, 1, 1));
  EXPECT_TRUE(
      fails(ErrorCode::invalid_dtype, {"uint64", "int8"}, [&] { add(x, astype(x, DType::int8)); }));
}

TEST_P(OnEveryBackend, EveryFloat16AndBFloat16SurvivesARoundTrip) {
  std::vector<std::uint16_t> bits(1 << 16);
  for (std::size_t i = 0; i < bits.size(); ++i) bits[i] = static_cast<std::uint16_t>(i);
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const Tensor x = engine.tensor(bits.data(), dtype, {bits.size()});
    const Tensor wide = astype(x, DType::float32);
    EXPECT_TRUE(agree(read(astype(wide, dtype)), read(x)));
    Contents expected = read(x);
    expected.dtype = DType::float32;
    EXPECT_TRUE(agree(read(wide), expected));
  }
}

TEST_P(OnEveryBackend, FusionChangesNoBitOfAnElementwiseChain) {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    const auto chain = [&](Inputs& i) {
      const Tensor x = i.random({5, 77}, dtype);
      const Tensor row = i.random({5, 1}, dtype);
      const Tensor column = i.random({77}, dtype);
      return Tensors{tanh(x * row + column) * exp(row) + sin(column * 300) * sigmoid(x) / 3 -
                     gelu(x)};
    };
    EXPECT_EQ(check(chain, {16, 8}, true).kernel_launches, 1) << dtype;
  }
}

TEST_F(OnTheHost, InterleavedChainsKeepEveryBitAndMayOverwriteTheirInput) {
  const auto sum_of_series = [](const Tensor& x) {
    Tensor total = x;
    for (int series = 0; series < 12; ++series) {
      Tensor term = x + series;
      for (int i = 0; i < 4; ++i) term = term * x + 0.25 * i;
      total = total - term;
    }
    return total;
  };
  EXPECT_EQ(check([&](Inputs& i) { return Tensors{sum_of_series(i.random({99}))}; }, {}, true)
                .kernel_launches,
            1);
  Tensor x = in.random({99});
  const Contents expected = interpret({sum_of_series(x)})[0];
  engine.eval_into(x, sum_of_series(x));
  EXPECT_TRUE(agree(read(x), expected));
}

TEST_P(OnEveryBackend, AProductIsRoundedBeforeItIsAdded) {
  const Tensor x = in.values(std::vector<double>(70, 1 + 0x1p-12));
  EXPECT_THAT(numbers(x * x - (1 + 0x1p-11)), testing::Each(0));
}

TEST_P(OnEveryBackend, NoLengthReadsOrWritesPastEitherEnd) {
  for (const DType dtype : {DType::uint8, DType::bfloat16, DType::float32, DType::int64}) {
    for (std::int64_t length = 1; length <= 131; ++length) {
      const Tensor x = in.random({length}, dtype);
      const Tensor y = in.random({length}, dtype);
      Tensor out = guarded(engine, {length}, dtype, length % 2 == 0);
      const Tensor value = maximum(x, flip(y)) + maximum(flip(x), y);
      const Contents expected = interpret({value})[0];
      engine.eval_into(out, value);
      ASSERT_TRUE(agree(read(out), expected)) << dtype << " of length " << length;
    }
  }
}

TEST_P(OnEveryBackend, Float64ExpIsWithinTwoUlpsFromUnderflowToOverflow) {
  std::vector<double> values = {-inf,   -1e300, -745.2, -745.1, -0.0,
                                709.78, 709.79, 1e300,  inf,    nan};
  for (int i = 0; i < 20'000; ++i) values.push_back(-750 + i * 0.07312345);
  check([&](Inputs& i) { return Tensors{exp(i.values(values, DType::float64))}; }, {2});
}

TEST_F(OnTheHost, SinesAndCosinesOfRightAnglesReachOneExactly) {
  const Tensor angles = in.values({0, 1e-5, M_PI, -2 * M_PI}, DType::float32);
  EXPECT_THAT(numbers(cos(angles)), testing::ElementsAre(1, 1, -1, 1));
  EXPECT_THAT(numbers(sin(angles + M_PI / 2)), testing::ElementsAre(1, 1, -1, 1));
}

TEST_P(OnEveryBackend, TheQuickPowersKeepTheSpecialValuesAndAccuracyOfPow) {
  for (const DType dtype : {DType::float32, DType::float64, DType::float16}) {
    check(
        [&](Inputs& i) {
          const Tensor x =
              concat({i.values(awkward_numbers(), dtype), abs(i.random({999}, dtype))});
          return Tensors{pow(x, 0.5), pow(x, -0.5), pow(x, -1), reciprocal(pow(x, 0.5)) > 0};
        },
        {1}, true);
  }
}

TEST_P(OnEveryBackend, RandomNumbersArePhiloxsAndFusionChangesNone) {
  // The first word that its authors give for a key and a counter of zeros is 0x6627e8d5.
  const Tensor zeros = in.values({0, 0}, DType::int64);
  EXPECT_EQ(numbers(random_uniform(zeros, {3}))[0], 0x27e8d5 * 0x1p-24);
  const auto draws = [](Inputs& i) {
    const Tensor key = i.values({-0x1p50 + 3, 0x1p40 + 7}, DType::int64);
    return Tensors{random_uniform(key, {30, 70}, DType::float64) * 2,
                   random_uniform(key, {2100}, DType::bfloat16), random_normal(key, {2100})};
  };
  check(draws, {8, 4}, true);
  const Tensor normal = random_normal(zeros, {40'000});
  EXPECT_NEAR(numbers(mean(normal))[0], 0, 0.02);
  EXPECT_NEAR(numbers(var(normal))[0], 1, 0.03);
  EXPECT_TRUE(
      fails(ErrorCode::invalid_shape, {"int64[2]"}, [&] { random_uniform(sum(zeros), {1}); }));
}

}  // namespace
}  // namespace kfuse::test
