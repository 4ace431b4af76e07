// Kinds of fault that users have met in other fusion engines. Each case runs fused and unfused, and
// where the length does not matter, also repeated to reach the vector body and the tail.

#include "tests/support/support.hpp"

#include <cmath>

namespace kfuse::test {
namespace {

using enum DType;

/// Makes a case's one-axis inputs, each `repeats` times over.
struct Maker {
  Tensor operator()(const std::vector<double>& values, DType dtype = float32) const {
    std::vector<double> all;
    for (std::size_t i = 0; i < repeats; ++i) all.insert(all.end(), values.begin(), values.end());
    return in.values(all, dtype);
  }

  Inputs& in;
  std::size_t repeats;
};

enum class Length : std::uint8_t { any, fixed };

struct Case {
  const char* name;
  Tensor (*run)(const Maker& t);
  std::vector<double> expected;
  DType dtype = float32;
  Length length = Length::any;
};

Tensor square_matrix(const Maker& t, const std::vector<double>& values) {
  return t.in.values(values, {2, 2}, float32);
}

const std::vector<Case> cases = {
    {"SoftmaxOfHugeValues",
     [](const Maker& t) { return softmax(t({0.1, 0.7}) * 1e12); },
     {0, 1},
     float32,
     Length::fixed},
    {"ProductMinusItsMax",
     [](const Maker& t) {
       const Tensor scaled = t({0.1, 0.7}) * 1e12;
       return scaled - max(scaled);
     },
     {-599999971328.0, 0}},
    {"LayerNormFarFromZero",
     [](const Maker& t) { return layer_norm(t({20000, 20001, 20002, 20003})); },
     {-1.341635, -0.447212, 0.447212, 1.341635}},
    {"MeanOfLargeHalves",
     [](const Maker& t) { return mean(t({40000, 40000, 40000, 40000}, float16)); },
     {40000},
     float16},
    {"LogSoftmaxWithMaskedEntries",
     [](const Maker& t) { return log_softmax(t({-inf, -inf, 0, 0})); },
     {-inf, -inf, -0.693147, -0.693147},
     float32,
     Length::fixed},
    {"SoftmaxOfAMaskedRow", [](const Maker& t) { return softmax(t({-inf, -inf})); }, {nan, nan}},
    {"ClipWithOneBound",
     [](const Maker& t) { return clip(t({inf, -3}), 0, std::nullopt) * 0.5; },
     {inf, 0}},
    {"ArgmaxOfNan", [](const Maker& t) { return argmax(t({1, nan, 7})); }, {1}, int64},
    {"MaximumOfNan",
     [](const Maker& t) { return maximum(t({nan, 1}), t({2, nan})) * 2; },
     {nan, nan}},
    {"ReluOfNan", [](const Maker& t) { return relu(t({nan, -1})); }, {nan, 0}},
    {"TanhSaturates", [](const Maker& t) { return tanh(t({60, -60, inf})); }, {1, -1, 1}},
    {"MinimumWithInfinity", [](const Maker& t) { return minimum(t({1}) * 2, inf); }, {2}},
    {"SquareOfANegative", [](const Maker& t) { return pow(t({-3}), 2.0); }, {9}},
    {"FloorDivideByZero",
     [](const Maker& t) { return floor_divide(t({9, -7}, int32), t({0, 2}, int32)); },
     {0, -4},
     int32},
    {"RemainderOfTheLowestInteger",
     [](const Maker& t) { return t({-0x1p31}, int32) % t({-1}, int32); },
     {0},
     int32},
    {"BytesWrapBeforeWidening",
     [](const Maker& t) { return astype(t({200}, uint8) + t({100}, uint8), int32); },
     {44},
     int32},
    {"CastsDoNotCancel",
     [](const Maker& t) { return astype(astype(t({2049}), float16), float32); },
     {2048}},
    {"LogAndExpDoNotCancel", [](const Maker& t) { return log(exp(t({95}))); }, {inf}},
    {"AddingZeroIsKept", [](const Maker& t) { return 1 / (t({-0.0}) + 0.0); }, {inf}},
    {"MultiplyingByZeroIsKept", [](const Maker& t) { return t({inf, nan, 2}) * 0; }, {nan, nan, 0}},
    {"LayerNormWithoutKeepdims",
     [](const Maker& t) {
       const Tensor x = square_matrix(t, {1, 2, 3, 8});
       const Tensor d = x - mean(x, -1);
       return d / sqrt(mean(d * d, -1) + 1e-5);
     },
     {-0.2, -1.697749, 0.6, 1.212678}},
    {"SoftmaxOverTwoAxes",
     [](const Maker& t) {
       const Tensor x = square_matrix(t, {0, 1, 0, 1});
       const Tensor e = exp(x - max(x, 1, keepdims));
       return e / sum(e, 0, keepdims);
     },
     {0.5, 0.5, 0.5, 0.5}},
    {"AValueInsideAPatternIsStillThere",
     [](const Maker& t) {
       const Tensor x = t({1, 5});
       Tensor d = x - mean(x);
       t.in.engine.eval({d / sqrt(mean(d * d) + 1e-5)});
       return d;
     },
     {-2, 2}},
    {"GeluWithAnotherConstant",
     [](const Maker& t) {
       const Tensor x = t({1});
       const auto g = [&](double c) {
         return 0.5 * x * (1 + tanh(0.7978845608 * (x + c * pow(x, 3))));
       };
       t.in.engine.eval({g(0.044715)});
       return g(0.1);
     },
     {0.852623}},
    {"Flip", [](const Maker& t) { return flip(t({1, 2, 3, 4})) * 2 + 1; }, {9, 7, 5, 3}},
    {"OutputsOfTwoShapes",
     [](const Maker& t) {
       const Tensor v = t({1, 2});
       const Tensor a = broadcast_to(t.in.values({1, 2}, {2, 1}, float32), {2, v.size()}) + v;
       Tensor b = v * 4;
       t.in.engine.eval({a, b});
       return b;
     },
     {4, 8}},
    {"SumOfNoRows", [](const Maker& t) { return sum(reshape(t({}), {0, 3}), 0); }, {0, 0, 0}},
    {"WiringIsInTheKey",
     [](const Maker& t) {
       const Tensor a = t({1});
       Tensor p = a + 2;
       Tensor q = a + 4;
       t.in.engine.eval({p * q - q});
       p = a + 2;
       q = a + 4;
       return p * q - p;
     },
     {12}},
    {"DtypesAreInTheKey",
     [](const Maker& t) {
       t.in.engine.eval({astype(t({1, 2}, uint8), float32) * 2});
       return astype(t({1, 2}, int32), float32) * 2;
     },
     {2, 4}},
    {"ExtentsOfOneAreInTheKey",
     [](const Maker& t) {
       t.in.engine.eval({sum(t({4}) * 2)});
       return sum(t({4, 5, 6}) * 2);
     },
     {30},
     float32,
     Length::fixed},
    {"ZerosOfEachSignStayApart",
     [](const Maker& t) {
       const Tensor x = t({1});
       const Tensor a = x / 0.0;
       Tensor b = x / -0.0;
       t.in.engine.eval({a, b});
       return b;
     },
     {-inf}},
};

class HardCase : public testing::TestWithParam<Case> {
 protected:
  static void expect_right(const Engine& engine) {
    const Case& each = GetParam();
    for (const std::size_t repeats : {1U, 37U}) {
      if (repeats > 1 && each.length == Length::fixed) continue;
      Inputs in(engine);
      const Tensor result = each.run({in, repeats});
      EXPECT_EQ(result.dtype(), each.dtype);
      const std::vector<double> got = numbers(result);
      ASSERT_THAT(got.size(), testing::AnyOf(each.expected.size(), repeats * each.expected.size()));
      for (std::size_t i = 0; i < got.size(); ++i) {
        EXPECT_THAT(got[i],
                    testing::NanSensitiveDoubleNear(each.expected[i % each.expected.size()], 1e-5))
            << i << " of " << got.size();
      }
    }
  }
};

TEST_P(HardCase, Fused) {
  for (const Machine machine : {Machine::host, Machine::baseline, Machine::wide})
    expect_right(make_engine(machine));
}

TEST_P(HardCase, Unfused) {
  for (const Machine machine : {Machine::host, Machine::baseline, Machine::wide})
    expect_right(make_engine(machine, FusionConfig::disabled()));
}

TEST_P(HardCase, OnTheGpu) {
  need_gpu();
  if (why_no_gpu() != nullptr) return;
  const FaultWatch watch;
  expect_right(make_engine(Machine::cuda));
  expect_right(make_engine(Machine::cuda, FusionConfig::disabled()));
}

INSTANTIATE_TEST_SUITE_P(, HardCase, testing::ValuesIn(cases),
                         [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace kfuse::test
