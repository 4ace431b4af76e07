#include "tests/support/support.hpp"

namespace kfuse::test {
namespace {

class External : public OnTheHost {
 protected:
  /// Gives the running sums of a one-axis tensor, and its last element.
  Tensors scan(Tensor x, Layout layout = Layout::contiguous) {
    const auto compute = [this](const ExternalCall& call) {
      ++calls;
      if (broken) throw std::logic_error("out of order");
      seen = call.inputs[0];
      float total = 0;
      for (std::int64_t i = 0; i < seen.shape[0]; ++i) {
        *call.outputs[1].as<float>() = seen.as<float>()[i * seen.strides[0]];
        call.outputs[0].as<float>()[i] = total += *call.outputs[1].as<float>();
      }
    };
    const Shape shape = x.shape();
    std::vector<ExternalInput> inputs;
    inputs.push_back({std::move(x), layout});
    return engine.call({"scan", compute}, std::move(inputs), {{shape}, {{}}});
  }

  int calls = 0;
  bool broken = false;
  MemoryView seen;
};

TEST_F(External, IsLazyAndAFusionBoundary) {
  const Tensor result = scan(in.values({1, 2, 3}) * 2 + 1)[0] * 10 - 1;
  const std::string plan = engine.explain({result});
  EXPECT_THAT(plan, HasSubstr("5 ops in 2 kernels and 1 external op"));
  EXPECT_THAT(plan, HasSubstr("computed by the host"));
  EXPECT_EQ(calls, 0);
  EXPECT_THAT(numbers(result), ElementsAre(29, 79, 149));
}

TEST_F(External, NeverRunsTwice) {
  Tensors results = scan(in.values({1, 2, 3}));
  const Tensor held = std::move(results[0]) + 1;
  EXPECT_THAT(numbers(sum(held)), ElementsAre(13));
  EXPECT_THAT(numbers(held), ElementsAre(2, 4, 7));
  EXPECT_THAT(numbers(results[1]), ElementsAre(3));
  EXPECT_EQ(calls, 1);
}

TEST_F(External, GetsTheLayoutThatItAsksForWithNoNeedlessCopy) {
  const Tensor x = in.values({1, 2, 3, 4});
  engine.eval(scan(reshape(x, {-1})));
  EXPECT_EQ(seen.data, x.memory().data);
  EXPECT_THAT(numbers(scan(slice(scan(x)[0], {{.step = -2}}), Layout::strided)[0]),
              ElementsAre(10, 13));
  EXPECT_EQ(seen.strides, Strides{-2});
  EXPECT_EQ(engine.stats().kernel_launches, 0);
  EXPECT_THAT(numbers(scan(flip(x))[0]), ElementsAre(4, 7, 9, 10));
  EXPECT_EQ(seen.strides, Strides{1});
  EXPECT_THAT(numbers(scan(flip(x * 2))[1]), ElementsAre(2));
  EXPECT_EQ(engine.stats().kernel_launches, 2);
}

TEST_F(External, AFailureLeavesItPendingAndKeepsWhatRanBefore) {
  const Tensor first = scan(in.values({1, 2}))[0];
  const auto breaks_the_next = [this](const ExternalCall& call) {
    broken = true;
    std::copy_n(call.inputs[0].as<float>(), 2, call.outputs[0].as<float>());
  };
  const Tensor result =
      scan(engine.call({"copy", breaks_the_next}, {{first * 2}}, {{{2}}})[0])[0] + 1;
  try {
    engine.eval({result});
    ADD_FAILURE() << "nothing was thrown";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::callback_failed);
    EXPECT_THAT(error.what(), testing::AllOf(HasSubstr("scan"), HasSubstr("out of order")));
    EXPECT_THROW(std::rethrow_if_nested(error), std::logic_error);
  }
  EXPECT_EQ(engine.context().pending_ops(), 2);
  broken = false;
  EXPECT_THAT(numbers(result), ElementsAre(3, 9));
  EXPECT_EQ(calls, 3);
}

TEST_F(External, NeverRunsTwiceAfterAFailedWrite) {
  Tensor first = in.values({0, 0});
  Tensor second = in.values({0, 0});
  Tensor sums = std::move(scan(in.values({1, 2}))[0]);
  const Tensor value = std::move(sums) + 1;
  const auto throws = [](const ExternalCall&) { throw std::runtime_error("no"); };
  const Tensor doomed = engine.call({"throws", throws}, {{value * 2}}, {{{2}}})[0];
  EXPECT_TRUE(fails(ErrorCode::callback_failed, {"throws"},
                    [&] { engine.eval_into({{first, value}, {second, doomed}}); }));
  EXPECT_THAT(numbers(value), ElementsAre(2, 4));
  EXPECT_THAT(numbers(first), ElementsAre(0, 0));
  EXPECT_EQ(calls, 1);
}

TEST_F(External, MayUseTheEngineButNotTheEvaluationThatCalledIt) {
  Tensor captured = in.values({4}) * 2;
  const auto read_captured = [&](const ExternalCall& call) {
    *call.outputs[0].as<float>() = (captured + 1).item<float>();
  };
  EXPECT_EQ(engine.call({"read", read_captured}, {}, {{{}}})[0].item<float>(), 9);
  captured = engine.call({"read", read_captured}, {}, {{{}}})[0];
  EXPECT_TRUE(fails(ErrorCode::callback_failed, {"part of the evaluation"},
                    [&] { engine.eval({captured}); }));
}

TEST_F(External, RunsAtOnceWhenFusionIsOffAndTakesEmptyTensors) {
  engine.set_config(FusionConfig::disabled());
  const Tensors results = scan(in.values({}));
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(seen.shape, Shape{0});
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"conv", "no function"},
                    [&] { std::ignore = engine.call({"conv"}, {}, {{{1}}}); }));
}

}  // namespace
}  // namespace kfuse::test
