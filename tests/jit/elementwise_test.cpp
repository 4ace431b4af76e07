// Every elementwise op on every dtype that it takes, on ordinary and awkward values.

#include "ir/types.hpp"
#include "tests/support/support.hpp"

namespace kfuse::test {
namespace {

const std::vector<double> awkward = {
    0,     -0.0, 1,     -1,     2,       -2,     3,       7,    -7,   0.5,    -0.5,  1.5,    2.5,
    -2.5,  0.1,  0.9,   -0.3,   5.3,     -5.9,   8,       31,   32,   63,     64,    88.5,   -87,
    -100,  200,  255,   256,    2049,    65504,  65520,   1e-5, 6e-8, -1e-20, 1e-40, 1e-310, 1e10,
    -1e10, 3e38, 1e308, 0x1p31, -0x1p31, 0x1p63, -0x1p63, inf,  -inf, nan};

struct Unary {
  const char* name;
  Tensor (*op)(Tensor);
  Tolerance tolerance = {};
};

struct Binary {
  const char* name;
  Tensor (*op)(Operand, Operand);
  Tolerance tolerance = {};
};

Tensor exact_gelu(Tensor x) { return gelu(std::move(x)); }
Tensor tanh_gelu(Tensor x) { return gelu(std::move(x), Approximate::tanh); }
Tensor cube(Tensor x) { return pow(std::move(x), 3); }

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

/// The 16-bit floats are computed as float32, so only their last rounding shows.
Tolerance for_dtype(Tolerance tolerance, DType dtype) {
  if (ir::is_half(dtype)) tolerance.ulps = std::min(tolerance.ulps, 1.0);
  return tolerance;
}

TEST_P(OnEveryBackend, UnaryOpsMatchTheInterpreter) {
  // Where exp overflows, those that divide by it give 0 for a result below 1e-36.
  const Tolerance quotient{4, 1e-30};
  const std::vector<Unary> ops = {{"negative", negative},
                                  {"abs", abs},
                                  {"sign", sign},
                                  {"square", square},
                                  {"cube", cube},
                                  {"reciprocal", reciprocal},
                                  {"floor", floor},
                                  {"ceil", ceil},
                                  {"trunc", trunc},
                                  {"round", round},
                                  {"logical_not", logical_not},
                                  {"bitwise_invert", bitwise_invert},
                                  {"isnan", isnan},
                                  {"isinf", isinf},
                                  {"isfinite", isfinite},
                                  {"relu", relu},
                                  {"sqrt", sqrt},
                                  {"rsqrt", rsqrt},
                                  {"exp", exp, {2}},
                                  {"expm1", expm1, {2}},
                                  {"log", log, {2}},
                                  {"log1p", log1p, {3}},
                                  {"sin", sin, {2}},
                                  {"cos", cos, {2}},
                                  {"tanh", tanh, {4}},
                                  {"erf", erf, {3}},
                                  {"softplus", softplus, {4}},
                                  {"sigmoid", sigmoid, quotient},
                                  {"silu", silu, quotient},
                                  {"gelu", exact_gelu, {4, 0.25}},
                                  {"gelu_tanh", tanh_gelu, {4, 0.25}}};
  for (const Unary& each : ops) {
    for (const DType dtype : all_dtypes) {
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
  const std::vector<Binary> ops = {{"add", add},
                                   {"subtract", subtract},
                                   {"multiply", multiply},
                                   {"divide", divide},
                                   {"floor_divide", floor_divide},
                                   {"remainder", remainder},
                                   {"pow", pow, {2}},
                                   {"minimum", minimum},
                                   {"maximum", maximum},
                                   {"equal", equal},
                                   {"not_equal", not_equal},
                                   {"less", less},
                                   {"less_equal", less_equal},
                                   {"greater", greater},
                                   {"greater_equal", greater_equal},
                                   {"logical_and", logical_and},
                                   {"logical_or", logical_or},
                                   {"logical_xor", logical_xor},
                                   {"bitwise_and", bitwise_and},
                                   {"bitwise_or", bitwise_or},
                                   {"bitwise_xor", bitwise_xor},
                                   {"bitwise_left_shift", bitwise_left_shift},
                                   {"bitwise_right_shift", bitwise_right_shift}};
  for (const Binary& each : ops) {
    for (const DType dtype : all_dtypes) {
      SCOPED_TRACE(testing::Message() << each.name << " of " << dtype);
      if (!takes([&] { return each.op(in.values({1}, dtype), in.values({1}, dtype)); })) {
        EXPECT_TRUE(dtype == DType::bool_ || std::string_view(each.name).starts_with("bitwise"));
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
    SCOPED_TRACE(from);
    check([&](Inputs& i) {
      const Tensor x = i.values(values, from);
      Tensors casts;
      for (const DType to : all_dtypes) casts.push_back(astype(x, to));
      return casts;
    });
  }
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

}  // namespace
}  // namespace kfuse::test
