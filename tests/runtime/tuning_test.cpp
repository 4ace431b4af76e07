#include "runtime/api/explain.hpp"
#include "runtime/exec/contest.hpp"
#include "runtime/lazy/handles.hpp"
#include "tests/support/support.hpp"

#include <thread>

namespace kfuse::test {
namespace {

TEST_P(OnEveryBackend, TuningRunsTheWorkloadOnceAndItsWritesOnce) {
  Tensor x = in.values({1, 2, 3, 4, 5, 6}, {2, 3}, DType::float32);
  engine.eval(x);
  int calls = 0;
  Tensor total;
  const TuningReport report = engine.tune([&] {
    ++calls;
    for (int step = 0; step < 2; ++step) engine.eval_into(x, x * 2);
    total = sum(x, 0);
  });
  EXPECT_EQ(calls, 1);
  EXPECT_TRUE(total.is_evaluated());
  EXPECT_THAT(numbers(total), ElementsAre(20, 28, 36));
  ASSERT_EQ(report.kernels.size(), 2);
  for (const TunedKernel& kernel : report.kernels) {
    EXPECT_GT(kernel.seconds, 0);
    EXPECT_LE(kernel.seconds, kernel.usual_seconds);
    EXPECT_EQ(kernel.rejected, 0);
  }
  EXPECT_THAT(report.to_string(), HasSubstr("sum"));
  for (const TunedKernel& kernel : engine.tune([&] { engine.eval(sum(x, 0)); }).kernels)
    EXPECT_EQ(kernel.candidates, 0);
}

TEST_F(OnTheHost, TuningEndsWithItsWorkloadEvenIfThatThrows) {
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"tuning already"},
                    [&] { engine.tune([&] { engine.tune([] {}); }); }));
  const Tensor x = in.random({100});
  EXPECT_TRUE(
      engine.tune([&] { unfused.eval(Inputs(unfused).random({100}) + 1); }).kernels.empty());
  EXPECT_EQ(engine.tune([&] { engine.eval(x + 1); }).kernels.size(), 1);
}

/// Makes the engine take some steps for every kernel of a plan, as if they had won.
void declare_winners(const Engine& engine, const Tensors& results, ir::Tuning::Steps steps) {
  runtime::EngineState& state = runtime::Handles::state(engine);
  for (const runtime::Snapshot& snapshot : runtime::snapshots(state, "", results)) {
    for (const fusion::Step& step : fusion::make_plan(snapshot.graph.structure, {}).steps) {
      for (const fusion::KernelPlan& kernel : step.kernels)
        state.tunings.add(snapshot.device, runtime::Tunings::key(kernel, snapshot.bind(kernel)),
                          {.steps = steps});
    }
  }
}

TEST_P(OnEveryBackend, EveryKnobGivesTheRightResultsAtEitherEnd) {
  const auto program = [](Inputs& i) {
    const Tensor x = i.random({150, 448}, DType::int32) % 3;
    const Tensor floats = astype(i.random({70, 200}, DType::int32) % 3, DType::float32);
    const Tensor rows = i.random({9000, 8}, DType::int32);
    return Tensors{sum(x, 0),
                   x - max(x, 1, keepdims),
                   permute_dims(x, {1, 0}) + 1,
                   rows - min(rows, 1, keepdims),
                   cumulative_sum(rows, 0),
                   matmul(floats, permute_dims(floats, {1, 0}))};
  };
  std::mt19937 random(3);
  bool has_differed = false;
  for (int round = 0; round < (is_exhaustive() ? 40 : 2); ++round) {
    ir::Tuning::Steps steps{};
    for (std::int8_t& step : steps)
      step = static_cast<std::int8_t>(round < 2 ? (2 * round - 1) * ir::Tuning::most_steps
                                                : static_cast<int>(random() % 7) - 3);
    engine = make_engine(GetParam());
    Inputs inputs(engine);
    const Tensors results = program(inputs);
    const std::string usual = engine.explain(results);
    const std::vector<Contents> expected = interpret(results);
    declare_winners(engine, results, steps);
    has_differed |= engine.explain(results) != usual;
    engine.eval(results);
    for (std::size_t i = 0; i < results.size(); ++i)
      EXPECT_TRUE(agree(read(results[i]), expected[i], {0.5})) << round << ", " << i;
  }
  EXPECT_TRUE(has_differed);
}

/// It is quicker with smaller tiles, and wrong with the smallest.
class FakeLaunch final : public jit::Launch {
 public:
  void schedule(const ir::Kernel& /*kernel*/, const ir::Arguments& arguments) override {
    size_ = arguments.tuning.scaled(ir::Knob::tile, 8);
    result_ =
        reinterpret_cast<float*>(arguments.maps[0].base);  // NOLINT(performance-no-int-to-ptr)
  }
  void append_key(std::string& /*key*/) const override {}
  [[nodiscard]] std::string compile(jit::Listings* /*listings*/) const override { return {}; }
  [[nodiscard]] std::shared_ptr<const jit::Code> link(std::string_view /*binary*/) const override {
    return nullptr;
  }
  void load(std::shared_ptr<const jit::Code> /*code*/) override {}
  void report_shape(LaunchRecord& /*record*/) const override {}
  void run(ir::IndexFault& /*fault*/) override {
    std::this_thread::sleep_for(std::chrono::milliseconds(size_ * size_ / 4));
    *result_ = size_ < 4 ? 1.01F : 1;
  }
  void clear() noexcept override {}

 private:
  std::int64_t size_ = 0;
  float* result_ = nullptr;
};

TEST_F(OnTheHost, TheQuickestScheduleThatAgreesWins) {
  const ir::Kernel kernel{.body = {{ir::Op::store}}, .has_reduction = true};
  jit::Queue& queue = *runtime::Handles::state(engine.context()).queue;
  TunedKernel tally;
  const auto make = [](ir::Arguments& arguments) {
    auto launch = std::make_unique<FakeLaunch>();
    launch->schedule({}, arguments);
    return launch;
  };
  const runtime::Winner winner =
      runtime::Contest(queue, kernel, {.maps = {{}}}, make, nullptr).run(tally);
  EXPECT_EQ(winner.steps[static_cast<std::size_t>(ir::Knob::tile)], -1);
  EXPECT_EQ(tally.candidates, 3);
  EXPECT_EQ(tally.rejected, 1);
}

}  // namespace
}  // namespace kfuse::test
