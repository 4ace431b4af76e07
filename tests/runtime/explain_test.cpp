#include "tests/support/scoped.hpp"
#include "tests/support/support.hpp"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>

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
