// The stand-in is worth trusting only if it catches bugs, so here they are planted: in the source
// of real generated kernels, and in the calls to the driver.

#include "jit/cuda/codegen/parameters.hpp"
#include "jit/cuda/module.hpp"
#include "runtime/api/explain.hpp"
#include "runtime/lazy/handles.hpp"
#include "runtime/system/environment.hpp"
#include "tests/support/support.hpp"

#include <set>

namespace kfuse::test {
namespace {

using namespace jit::cuda;

/// One generated kernel, launched by hand on the first device.
class Planted {
 public:
  explicit Planted(const std::function<Tensor(const Tensor&)>& record, const Shape& shape,
                   int max_block_size = 1024)
      : target_(host.gpu.properties, {.max_block_size = max_block_size},
                Nvrtc::load(runtime::read_environment().nvrtc)) {
    const Engine engine;
    const Tensor x = engine.tensor(std::vector<float>(elements).data(), DType::float32, shape);
    const Tensor y = record(x);
    runtime::Snapshot snapshot = runtime::snapshots(runtime::engine_of("", y), "", {&y, 1})[0];
    const fusion::Plan plan = fusion::make_plan(snapshot.graph.structure, {});
    const fusion::KernelPlan& kernel = plan.steps.at(0).kernels.at(0);
    for (std::byte*& address : snapshot.addresses) address = address != nullptr ? input : output;
    const ir::Arguments arguments = snapshot.bind(kernel);
    Schedule schedule;
    Geometry geometry;
    choose_schedule(kernel.kernel, arguments, target_, schedule, geometry);
    fill_parameters(kernel.kernel, arguments, schedule, geometry, words_);
    words_[word::work] = geometry.phases[0].work;
    symbol_ = kernel.kernel.symbol;
    source_ = compile_kernel(kernel.kernel, schedule, target_).source;
  }

  /// Changes the last place where `right` stands.
  void plant(const std::string& right, const std::string& wrong) {
    ASSERT_THAT(source_, HasSubstr(right));
    source_.replace(source_.rfind(right), right.size(), wrong);
  }

  void load(int architecture = 90) {
    const Gpu::Current current(host.gpu);
    if (driver.module_load(&module, target_.nvrtc.compile(source_, architecture).cubin.data()) ==
        Result::success)
      driver.module_function(&function_, module, symbol_.c_str());
  }

  /// It makes no context current.
  void launch(unsigned block = 256, unsigned grid = 4) {
    void* parameter = words_.data();
    driver.launch(function_, grid, 1, 1, block, 1, 1, 0, nullptr, &parameter, nullptr);
  }

  /// Runs what is queued, and gives the first fault.
  [[nodiscard]] std::string verdict() const {
    const Gpu::Current current(host.gpu);
    driver.stream_wait(nullptr);
    const std::vector<std::string> faults = stand_in_controls()->take_faults();
    return faults.empty() ? "none" : faults[0];
  }

  std::string run(unsigned grid = 4) {
    load();
    const Gpu::Current current(host.gpu);
    launch(256, grid);
    return verdict();
  }

  static constexpr std::size_t elements = 4096;
  CudaHost host;
  const Driver& driver = host.gpu.driver;
  std::byte* input = host.allocate(4 * elements);
  std::byte* output = host.allocate(4 * elements);
  Handle module = nullptr;

 private:
  Target target_;
  std::string symbol_;
  std::string source_;
  std::vector<std::int64_t> words_;
  Handle function_ = nullptr;
};

/// No engine is open, so that a context which a bug has broken is made afresh for the next.
class PlantedBug : public testing::Test {
 protected:
  void SetUp() override { need_stand_in(); }
  void TearDown() override { forget_leaks(); }

  static void forget_leaks() {
    if (stand_in_controls() != nullptr) stand_in_controls()->take_faults();
  }

  static Planted softmax_kernel() {
    forget_leaks();
    return Planted([](const Tensor& x) { return softmax(x); }, {4, 1024});
  }
  static Planted two_sums_kernel() {
    forget_leaks();
    return Planted([](const Tensor& x) { return sum(x * sum(x, 1, KeepDims::yes), 1); }, {4, 1024});
  }
  static Planted cluster_kernel() {
    forget_leaks();
    return Planted([](const Tensor& x) { return softmax(x); }, {2, 2048}, 32);
  }
  static Planted transpose_kernel() {
    forget_leaks();
    return Planted([](const Tensor& x) { return x + permute_dims(x, {1, 0}); }, {64, 64});
  }
  static std::string verdict(Planted&& kernel, const std::string& right, const std::string& wrong,
                             unsigned grid = 4) {
    kernel.plant(right, wrong);
    return kernel.run(grid);
  }
};

TEST_F(PlantedBug, NoneIsFoundWhereNoneIsPlanted) {
  EXPECT_EQ(softmax_kernel().run(), "none");
  EXPECT_EQ(two_sums_kernel().run(), "none");
  EXPECT_EQ(transpose_kernel().run(2), "none");
  EXPECT_EQ(cluster_kernel().run(), "none");
}

TEST_F(PlantedBug, InAlignment) {
  EXPECT_THAT(verdict(softmax_kernel(), "a.base0 +", "a.base0 + (i0 == 0) +"),
              HasSubstr("misaligned"));
}

TEST_F(PlantedBug, InBounds) {
  EXPECT_THAT(verdict(softmax_kernel(), "a.base1 +", "a.base1 + 4 +"),
              HasSubstr("out of bounds: 16 bytes at offset 16384 of 16384"));
  EXPECT_THAT(verdict(softmax_kernel(), "a.base0 +", "a.base0 - 4 +"), HasSubstr("out of bounds"));
  EXPECT_THAT(verdict(transpose_kernel(), "[along + e][across]", "[along + e + 1][across]"),
              HasSubstr("shared array is out of bounds"));
}

TEST_F(PlantedBug, InBarriers) {
  // The first two are between the reads of one total or tile and the writes of the next.
  EXPECT_THAT(verdict(two_sums_kernel(), "__syncthreads();\n  if (threadIdx.x < threads",
                      "if (threadIdx.x < threads"),
              HasSubstr("race on shared memory"));
  EXPECT_THAT(verdict(transpose_kernel(), "__syncthreads();\n    #pragma unroll\n    for (int u",
                      "for (int u", 2),
              HasSubstr("race on shared memory"));
  EXPECT_THAT(
      verdict(softmax_kernel(), "__syncthreads();\n  return shared_total", "return shared_total"),
      HasSubstr("shared memory"));
  EXPECT_THAT(verdict(softmax_kernel(), "const index_t part = 0;",
                      "const index_t part = 0; if (member >= a.members) return;"),
              HasSubstr("did not all reach a barrier"));
  EXPECT_THAT(verdict(softmax_kernel(), "if (bit >= low", "if (threadIdx.x != 5 && bit >= low"),
              HasSubstr("did not all reach a shuffle"));
  EXPECT_THAT(verdict(softmax_kernel(), "xor_sync(0xffffffff", "xor_sync(0xffff"),
              HasSubstr("leaves some of its warp out"));
}

TEST_F(PlantedBug, InClusters) {
  EXPECT_THAT(verdict(cluster_kernel(), "cluster_barrier();\n  return", "return"),
              testing::AnyOf(HasSubstr("might not be running"), HasSubstr("race")));
  EXPECT_THAT(verdict(cluster_kernel(), "cluster_barrier();\n  x =", "__syncthreads();\n  x ="),
              HasSubstr("shared memory"));
  EXPECT_THAT(verdict(cluster_kernel(), "release_shared_memory();", ""),
              HasSubstr("had not been released"));
  EXPECT_THAT(
      verdict(cluster_kernel(), "cluster_barrier();", "if (blockIdx.x == 0) cluster_barrier();"),
      testing::AnyOf(HasSubstr("shared memory"), HasSubstr("did not all reach")));
  Planted kernel = cluster_kernel();
  kernel.load();
  const Gpu::Current current(kernel.host.gpu);
  kernel.launch(32, 3);
  EXPECT_THAT(kernel.verdict(), HasSubstr("not made of clusters"));
}

TEST_F(PlantedBug, InTheInlinePtx) {
  const auto results = [](const std::string& right, const std::string& wrong) {
    forget_leaks();
    Planted kernel([](const Tensor& x) { return astype(x, DType::bfloat16); }, {4096});
    kernel.host.write(kernel.input, {1.005F, 2, 3, 4});
    kernel.plant(right, wrong);
    EXPECT_EQ(kernel.run(), "none");
    std::array<std::uint16_t, 2> bits{};
    kernel.host.read(bits.data(), kernel.output, sizeof bits);
    return bits;
  };
  EXPECT_THAT(results("bf16x2.f32", "bf16x2.f32"), ElementsAre(0x3f81, 0x4000));
  EXPECT_THAT(results("bf16x2.f32 %0, %1, %2", "bf16x2.f32 %0, %2, %1"),
              ElementsAre(0x4000, 0x3f81));
  EXPECT_THAT(results("rn.bf16x2.f32", "rn.f16x2.f32"), ElementsAre(0x3c05, 0x4000));
  EXPECT_THAT(verdict(cluster_kernel(), "\"r\"(block)", "\"r\"(block + 1)"),
              HasSubstr("no such block"));
}

TEST_F(PlantedBug, AnInstructionThatTheStandInDoesNotKnowIsAFailure) {
  for (const char* statement : {"asm volatile(\"nanosleep.u32 5;\");", "atomicAdd(a.base1, 1);"}) {
    Planted kernel = softmax_kernel();
    kernel.plant("const index_t threads", std::string(statement) + "const index_t threads");
    kernel.load();
    EXPECT_THAT(kernel.verdict(), HasSubstr("does not know this PTX"));
  }
}

TEST_F(PlantedBug, InTheOrderOfBlocks) {
  Planted kernel = softmax_kernel();
  kernel.plant("const index_t threads",
               "if (threadIdx.x == 0) a.base0[0] = blockIdx.x; const index_t threads");
  kernel.load();
  const Gpu::Current current(kernel.host.gpu);
  std::set<float> last_blocks;
  for (int launch = 0; launch < 3; ++launch) {
    kernel.launch();
    float last = 0;
    kernel.host.read(&last, kernel.input, sizeof last);
    last_blocks.insert(last);
  }
  EXPECT_EQ(last_blocks.size(), 3);
}

TEST_F(PlantedBug, InLaunchLimits) {
  Planted kernel = softmax_kernel();
  kernel.plant("void kfuse_", "void __launch_bounds__(256) kfuse_");
  kernel.load();
  const Gpu::Current current(kernel.host.gpu);
  kernel.launch(1056);
  EXPECT_THAT(kernel.verdict(), HasSubstr("past the launch limits"));
  kernel.launch(256, 1U << 31);
  EXPECT_THAT(kernel.verdict(), HasSubstr("past the launch limits"));
  kernel.launch(288);
  EXPECT_THAT(kernel.verdict(), HasSubstr("too large for this kernel"));
  kernel.load(75);
  EXPECT_THAT(kernel.verdict(), HasSubstr("another architecture"));
}

TEST_F(PlantedBug, InTheCurrentContext) {
  Planted kernel = softmax_kernel();
  kernel.load();
  kernel.launch();
  EXPECT_THAT(kernel.verdict(), HasSubstr("no context is current"));
  const CudaHost other(1);
  const Gpu::Current wrong(other.gpu);
  kernel.launch();
  EXPECT_THAT(kernel.verdict(), HasSubstr("not of the current context"));
}

TEST_F(PlantedBug, InLifetimes) {
  const auto verdict_after = [](const std::function<void(Planted&)>& too_early) {
    Planted kernel = softmax_kernel();
    kernel.load();
    const Gpu::Current current(kernel.host.gpu);
    kernel.launch();
    too_early(kernel);
    return kernel.verdict();
  };
  EXPECT_THAT(verdict_after([](Planted& kernel) { kernel.host.free(kernel.input); }),
              HasSubstr("used after it was freed"));
  EXPECT_THAT(verdict_after([](Planted& kernel) { kernel.driver.module_unload(kernel.module); }),
              HasSubstr("unloaded before it ran"));
  EXPECT_EQ(verdict_after([](Planted&) {}), "none");
  EXPECT_THAT(stand_in_controls()->take_faults(), ElementsAre(HasSubstr("leaked")));
}

TEST_F(PlantedBug, InTheHostReadingDeviceMemory) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(
      std::ignore = *static_cast<volatile std::byte*>(CudaHost().allocate(4)) == std::byte{}, "");
}

}  // namespace
}  // namespace kfuse::test
