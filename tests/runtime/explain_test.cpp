#include "tests/support/scoped.hpp"
#include "tests/support/support.hpp"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

namespace kfuse::test {
namespace {

TEST_F(OnTheHost, ExplainGivesEachKernelAndWhyFusionStopped) {
  const Tensor y = sum(softmax(in.random({8, 100}) * 0.5), 0);
  EXPECT_EQ(engine.explain({y}),
            "3 ops in 2 kernels\n"
            "input %1: float32[8, 100]\n"
            "kernel 1: 2 ops, pattern \"softmax\"\n"
            "  schedule: resident row\n"
            "  bytes moved: 6400 (op by op: 12800)\n"
            "  %2 = multiply(%1, scalar): float32[8, 100]\n"
            "  %3 = softmax(%2): float32[8, 100], stored\n"
            "kernel 2: 1 op\n"
            "  schedule: column\n"
            "  bytes moved: 3600\n"
            "  %4 = sum(%3): float32[100], stored\n"
            "  not fused with %3: the reduction is not over the axes that the rest of the kernel "
            "reduces or spreads along\n");
  engine.eval({y});
  EXPECT_EQ(engine.explain({y}), "0 ops in 0 kernels\n");
}

TEST_F(OnTheHost, ThePictureHasOneClusterPerKernel) {
  const Tensor odd = engine.call({"a \"b\" \\ & é", [](const ExternalCall&) {}}, {{in.random({3})}},
                                 {{{8, 9}}})[0];
  const std::string dot = engine.explain_dot({sum(softmax(odd * 2), 0)});
  EXPECT_THAT(dot, testing::ContainsRegex("cluster_1 \\{[^}]*multiply[^}]*softmax[^}]*\\}\n  "
                                          "subgraph cluster_2 \\{[^}]*sum[^}]*\\}\n  n"));
  EXPECT_THAT(dot, HasSubstr("[style=dashed, label=\"the reduction is not"));
  EXPECT_THAT(dot, HasSubstr("label=\"a \\\"b\\\" \\\\ &amp; é\""));
}

/// Explains the assignments, which must change nothing, and then makes them, which must launch the
/// kernels that were explained. Gives the explanation.
std::string explain_and_assign(const Engine& engine, const std::vector<Assignment>& assignments) {
  const FusionStatsSnapshot before = engine.stats();
  const std::int64_t pending = engine.context().pending_ops();
  const Profiler profiler(engine);
  profiler.start();
  const std::string plan = engine.explain(assignments);
  EXPECT_EQ(engine.explain(assignments), plan);
  EXPECT_EQ(engine.stats().kernel_launches, before.kernel_launches);
  EXPECT_EQ(engine.stats().operations_recorded, before.operations_recorded);
  EXPECT_EQ(engine.context().pending_ops(), pending);
  EXPECT_TRUE(profiler.records().empty());

  std::vector<std::int64_t> explained;
  std::istringstream words(plan);
  for (std::string word; words >> word;) {
    if (word == "moved:") words >> explained.emplace_back();
  }
  engine.eval_into(assignments);
  std::vector<std::int64_t> launched;
  for (const LaunchRecord& record : profiler.records()) {
    if (record.kind == RecordKind::kernel) launched.push_back(record.bytes.value_or(-1));
  }
  EXPECT_EQ(explained, launched) << "These are each kernel's bytes, of:\n" << plan;
  return plan;
}

TEST_P(OnEveryBackend, AnOptimizersStepIsExplainedAsTheOneKernelThatItIs) {
  Tensor weights = in.values({4, 8});
  Tensor momentum = in.values({2, 2});
  const Tensor next = momentum * 0.5 + in.values({1, 3});
  const Tensor lowered = weights - next;
  const std::string plan = engine.explain({{momentum, next}, {weights, lowered}});
  for (const char* part : {"3 ops in 1 kernel", "multiply(", "add(", "subtract("})
    EXPECT_THAT(plan, HasSubstr(part));
  EXPECT_FALSE(next.is_evaluated() || lowered.is_evaluated());
  EXPECT_THAT(numbers(weights), ElementsAre(4, 8));
  EXPECT_EQ(explain_and_assign(engine, {{momentum, next}, {weights, lowered}}), plan);
  EXPECT_THAT(numbers(weights), ElementsAre(2, 4));
  EXPECT_THAT(numbers(momentum), ElementsAre(2, 4));
}

TEST_F(OnTheHost, ExplainShowsWhatAnEvalIntoMustCopyOrComputeFirst) {
  Tensor x = in.values({1, 2, 3});
  EXPECT_THAT(explain_and_assign(engine, {{x, flip(x, 0) * 2}}), HasSubstr("in 2 kernels"));
  EXPECT_THAT(numbers(x), ElementsAre(6, 4, 2));

  const Tensor copy = x;
  const Tensor head = slice(x, {{0, 2}});
  const Tensor total = sum(x);
  EXPECT_THAT(explain_and_assign(engine, {{x, x + 1}}), HasSubstr("sum("));
  EXPECT_THAT(numbers(x), ElementsAre(7, 5, 3));
  EXPECT_THAT(numbers(copy), ElementsAre(6, 4, 2));
  EXPECT_THAT(numbers(head), ElementsAre(6, 4));
  EXPECT_THAT(numbers(total), ElementsAre(12));

  Tensor lazy = engine.full({4}, 1.0);
  Tensor window = slice(lazy, {{1, 3}});
  explain_and_assign(engine, {{window, window * 5}});
  explain_and_assign(engine, {{lazy, slice_update(lazy, {{0, 1}}, 9)}});
  EXPECT_THAT(numbers(lazy), ElementsAre(9, 5, 5, 1));
}

TEST_F(OnTheHost, ExplainingAnEvalIntoCallsNoExternalOpAndRefusesWhatThatWould) {
  Tensor x = in.values({1, 2});
  int calls = 0;
  const auto fill = [&](const ExternalCall& call) {
    std::fill_n(call.outputs[0].as<float>(), 2, ++calls);
  };
  const Tensor y = engine.call({"fill", fill}, {{x}}, {{{2}}})[0] + x;
  EXPECT_THAT(engine.explain({{x, y}}), HasSubstr("fill"));
  EXPECT_EQ(calls, 0);
  engine.eval_into(x, y);
  EXPECT_THAT(numbers(x), ElementsAre(2, 3));

  const std::vector<float> constant = {1, 2};
  Tensor borrowed = engine.borrow(constant.data(), {2});
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"const memory"},
                    [&] { std::ignore = engine.explain({{borrowed, x * 2}}); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_shape, {"does not fit"},
                    [&] { std::ignore = engine.explain({{x, sum(x)}}); }));
  EXPECT_EQ(engine.explain(std::span<const Assignment>()), "0 ops in 0 kernels\n");
}

TEST_F(OnTheHost, EachStepOfATrainingLoopIsExplainedAsItRuns) {
  const Tensor batch = in.random({8, 6});
  Tensor weights = in.random({6, 4});
  Tensor momentum = engine.full({6, 4}, 0.0);
  for (int step = 0; step < 3; ++step) {
    const Tensor hidden = tanh(matmul(batch, weights));
    const Tensor loss = sum(hidden * hidden);
    if (step == 2) engine.eval(loss);
    const Tensor next =
        momentum * 0.9 + matmul(matrix_transpose(batch), hidden * (1 - hidden * hidden));
    explain_and_assign(engine, {{momentum, next}, {weights, weights - next * 0.1}});
  }
}

TEST(Environment, DumpDirGetsPlansIrAndAssembly) {
  const TemporaryFolder temporary;
  const std::string folder = temporary.path;
  const ScopedVariable variable("KFUSE_DUMP_DIR", folder + "/new");
  const Engine engine;
  const Tensor x = engine.tensor(std::vector<float>{1, 2});
  EXPECT_THAT(numbers(x * 2 + 1), ElementsAre(3, 5));
  std::map<std::string, std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder + "/new")) {
    std::getline(std::ifstream(entry.path()),
                 files[entry.path().filename().string()[0] + entry.path().extension().string()],
                 '\0');
  }
  EXPECT_THAT(files["p.txt"], HasSubstr("2 ops in 1 kernel"));
  EXPECT_THAT(files["p.dot"], HasSubstr("digraph"));
  EXPECT_THAT(files["k.txt"], HasSubstr("float32 multiply"));
  EXPECT_THAT(files["k.ll"], testing::ContainsRegex("fmul <[0-9]+ x float>"));
  EXPECT_THAT(files["k.s"], testing::ContainsRegex("kfuse_multiply_add_[0-9a-f]{16}:"));

  std::filesystem::remove_all(folder);
  std::ofstream(folder) << "a file, where the folder should be";
  EXPECT_TRUE(fails(ErrorCode::io_failed, {"KFUSE_DUMP_DIR", folder}, [&] { engine.eval({-x}); }));
  std::filesystem::remove(folder);
}

TEST(Environment, FusionZeroOverridesAnyConfig) {
  const ScopedVariable variable("KFUSE_FUSION", "0");
  const Engine engine;
  engine.set_config(FusionConfig{}.with_enabled(true));
  EXPECT_FALSE(engine.config().enabled);
  EXPECT_TRUE((engine.arange(0, 2) + 1).is_evaluated());
}

TEST(Environment, BadValuesAreNamed) {
  for (const auto& each : {std::pair("KFUSE_FUSION", "off"),
                           {"KFUSE_NUM_THREADS", "0"},
                           {"KFUSE_NUM_THREADS", "2x"},
                           {"KFUSE_NUM_THREADS", "99999999999"}}) {
    const ScopedVariable variable(each.first, each.second);
    EXPECT_TRUE(
        fails(ErrorCode::invalid_config, {each.first, each.second}, [] { const Engine engine; }));
  }
}

}  // namespace
}  // namespace kfuse::test
