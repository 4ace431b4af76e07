// Fusion neither repeats what is costly nor stores what is large.

#include "tests/support/support.hpp"

namespace kfuse::test {
namespace {

TEST_F(OnTheHost, WhatIsCostlyIsNotRepeated) {
  const auto expect_cut = [&](const char* where, const Program& program) {
    EXPECT_THAT(explain(program), HasSubstr("a costly op would be repeated")) << where;
  };
  expect_cut("for each short row",
             [](Inputs& i) { return Tensors{sin(i.random({9000, 1})) * i.random({9000, 4})}; });
  expect_cut("on a middle axis",
             [](Inputs& i) { return Tensors{exp(i.random({99, 1})) * i.random({99, 99, 4})}; });
  expect_cut("under a window",
             [](Inputs& i) { return Tensors{sum(sliding_window(exp(i.random({40000})), 3), -1)}; });
  expect_cut("under a mask", [](Inputs& i) {
    return Tensors{concat({exp(i.random({20000})), i.random({20000})}) + 1};
  });
  expect_cut("at shifted indices", [](Inputs& i) {
    const Tensor e = exp(i.random({40000}));
    return Tensors{slice(e, {{1}}) - slice(e, {{0, -1}})};
  });
  EXPECT_THAT(
      explain([](Inputs& i) { return Tensors{(i.random({9000, 1}) + 1) * i.random({9000, 4})}; }),
      HasSubstr("in 1 kernel"));
}

TEST_F(OnTheHost, OnlyRowsThatStayAtHandChainTheirPasses) {
  const auto chained = [&](const Shape& shape, std::int64_t axis) {
    return explain([&](Inputs& i) {
      return Tensors{softmax(softmax(softmax(i.random(shape), axis), axis), axis)};
    });
  };
  EXPECT_THAT(chained({200, 200}, 1), HasSubstr("in 1 kernel"));
  EXPECT_THAT(chained({200, 200}, 0), HasSubstr("in 3 kernels"));
  EXPECT_THAT(chained({4000, 16}, 1), HasSubstr("repeated in each pass"));
}

TEST_F(OnTheHost, ABroadcastIsCutWhereItsValueIsSmall) {
  const auto program = [](Inputs& i) {
    const Tensor x = i.random({128});
    const Tensor gate = silu(sum(i.random({300, 128}) * x, 1));
    const Tensor hidden = gate * sum(i.random({300, 128}) * x, 1);
    return Tensors{sum(i.random({128, 300}) * hidden, 1)};
  };
  EXPECT_THAT(explain(program), Not(HasSubstr("[128, 300], stored")));
  EXPECT_EQ(check(program, {64, 1000}).kernel_launches, 2);
}

TEST_F(OnTheHost, FuseByCostEndsAGroupByItsArithmeticAndItsStreams) {
  const auto launches = [&](int steps, Tensor (*step)(Inputs&, Tensor)) {
    const auto program = [&](Inputs& i) {
      Tensor x = i.random({300});
      for (int k = 0; k < steps; ++k) x = step(i, std::move(x));
      return Tensors{x};
    };
    return check(program, {8}, true).kernel_launches;
  };
  EXPECT_EQ(launches(100, [](Inputs&, Tensor x) { return std::move(x) * 0.5 + 1; }), 1);
  EXPECT_GT(launches(12, [](Inputs&, Tensor x) { return sin(std::move(x)); }), 1);
  EXPECT_EQ(launches(60, [](Inputs& i, Tensor x) { return std::move(x) + i.random({300}); }), 2);
}

TEST_P(OnEveryBackend, ContractRoundsOnceButNotAProductThatIsUsedAgain) {
  const Tensor x = in.values({1 + 0x1p-12});
  const Tensor near = in.values({1 + 0x1p-11});
  EXPECT_THAT(numbers(x * x - near), ElementsAre(0));
  engine.set_config(FusionConfig{}.with_contract(true));
#ifdef __x86_64__
  const double lost = GetParam() == Machine::baseline ? 0 : 0x1p-24;  // It has no FMA.
#else
  const double lost = 0x1p-24;
#endif
  EXPECT_THAT(numbers(x * x - near), ElementsAre(lost));
  EXPECT_THAT(numbers(near - x * x), ElementsAre(-lost));
  EXPECT_THAT(numbers(-near + x * x), ElementsAre(lost));
  const Tensor scaled = in.random({100}) * 0.3;
  EXPECT_THAT(numbers(max(scaled - max(scaled))), ElementsAre(0));
}

TEST_F(OnTheHost, ManySmallWritesGiveWhatTheyWouldOneByOne) {
  Tensors parts(200);
  std::vector<Contents> expected;
  std::vector<Assignment> assignments;
  for (Tensor& part : parts) expected.push_back(read(exp(part = in.random({30, 40}))));
  for (Tensor& part : parts) assignments.emplace_back(part, exp(part));
  engine.eval_into(assignments);
  for (std::size_t i = 0; i < parts.size(); ++i) EXPECT_TRUE(agree(read(parts[i]), expected[i]));
}

}  // namespace
}  // namespace kfuse::test
