// What the generated kernels are like, and the cases that only the GPU's schedules have.

#include "bench/workloads.hpp"
#include "jit/cuda/measure.hpp"
#include "tests/support/support.hpp"

#include <fmt/format.h>

#include <regex>

namespace kfuse::test {
namespace {

using bench::Input;
using bench::Workload;
using cuda::CompiledKernel;

bool is_matrix(Input kind) {
  return kind == Input::matrix || kind == Input::positive || kind == Input::transposed;
}

/// Inputs of the full size, for kernels that never run.
Tensors placeholders(const Engine& engine, const Workload& workload, std::int64_t columns) {
  alignas(16) static const std::array<std::byte, 16> never_read{};
  const std::int64_t rows = (std::int64_t{64} << 20) / columns;
  Tensors inputs;
  for (const Input kind : workload.inputs) {
    const Shape shape = !is_matrix(kind)            ? Shape{columns}
                        : kind == Input::transposed ? Shape{columns, rows}
                                                    : Shape{rows, columns};
    inputs.push_back(engine.borrow(never_read.data(), workload.dtype, shape));
  }
  return inputs;
}

bool moves_128_bits(const CompiledKernel& kernel, const std::string& verb) {
  return std::regex_search(kernel.ptx, std::regex(verb + R"(\.global\.(v4\.[ubf]32|v2\.[ubf]64))"));
}

class EachArchitecture : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { need_gpu(); }
};

TEST_P(EachArchitecture, EveryWorkloadIsVectorisedAtHalfOccupancyWithNoSpills) {
  for (const Workload& workload : bench::all_workloads()) {
    SCOPED_TRACE(workload.name);
    const Engine engine(FusionConfig{});
    const auto kernels = cuda::compile(
        workload.record(placeholders(engine, workload, workload.columns)), GetParam());
    ASSERT_EQ(kernels.size(), 1);
    const CompiledKernel& kernel = kernels[0];
    EXPECT_EQ(kernel.spill_bytes, 0);
    EXPECT_EQ(kernel.resources.local_bytes, 0);
    EXPECT_GE(kernel.launch.estimated_occupancy, 0.5);
    EXPECT_TRUE(moves_128_bits(kernel, "ld"));
    EXPECT_EQ(moves_128_bits(kernel, "st"), workload.name != "sum_all");
    EXPECT_THAT(kernel.ptx, Not(testing::ContainsRegex("\t(atom|red)\\.")));
    EXPECT_THAT(kernel.schedule, HasSubstr("32-bit indices"));
  }
}

TEST_P(EachArchitecture, LongResidentRowsDoNotSpill) {
  const Engine engine;
  for (const Workload& workload : bench::all_workloads()) {
    if (!std::regex_match(workload.name, std::regex("(softmax|add_layernorm)(_bfloat16)?")))
      continue;
    for (const std::int64_t columns : {4096, 8192, 32768, 50257, 131072}) {
      const bool has_clusters = GetParam() == std::string_view("sm_90");
      if (columns > 32768 && !has_clusters) continue;
      const bool needs_cluster = has_clusters && columns > 16384;
      const CompiledKernel kernel =
          cuda::compile(workload.record(placeholders(engine, workload, columns)), GetParam())[0];
      EXPECT_THAT(kernel.schedule, HasSubstr(needs_cluster ? "resident row, a cluster"
                                                           : "resident row, a block per row"));
      EXPECT_EQ(kernel.spill_bytes, 0) << workload.name << " of " << columns;
    }
  }
}

/// PTX instructions that are not in a slow path's function, and do more than name a value.
std::ptrdiff_t count_instructions(const CompiledKernel& kernel) {
  static const std::regex instruction(
      R"(\n\s*(@!?%p\d+ )?(?!mov|ld\.param|cvta)[a-z][\w.]+\s[^;\n]*;)");
  return std::distance(std::sregex_iterator(kernel.ptx.begin(), kernel.ptx.end(), instruction), {});
}

// An H100 can issue about 9 instructions for each byte that it can move, and needs some to spare.
TEST_P(EachArchitecture, SixteenBitKernelsDoLittleArithmeticForEachByte) {
  const Engine engine;
  for (const Workload& workload : bench::all_workloads()) {
    if (size_of(workload.dtype) != 2) continue;
    const Tensors inputs = placeholders(engine, workload, workload.columns);
    const Tensors outputs =
        workload.name.starts_with("bias_gelu") ? Tensors{gelu(inputs[0])} : workload.record(inputs);
    const CompiledKernel kernel = cuda::compile(outputs, GetParam())[0];
    std::smatch elements;
    ASSERT_TRUE(std::regex_search(kernel.schedule, elements, std::regex(R"((\d+) elements per)")));
    const auto matrices = std::ranges::count_if(workload.inputs, is_matrix) + 1;
    EXPECT_LE(count_instructions(kernel), matrices * 6 * 2 * std::stoi(elements[1]))
        << workload.name;
  }
}

INSTANTIATE_TEST_SUITE_P(, EachArchitecture, testing::Values("sm_80", "sm_90"),
                         [](const auto& each) { return each.param; });

TEST_F(OnTheGpu, CompilingForANamedArchitectureRunsAndCountsNothing) {
  const Engine cpu;
  const Tensor x = astype(cpu.tensor(std::vector<float>(4096), {4, 1024}), DType::bfloat16);
  const Tensor y = sum(softmax(x * 2), 0);
  for (const std::string name : {"sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"}) {
    // The two newest need NVRTC 12.8, which a GPU host need not have.
    if (name.size() > 5 && stand_in_controls() == nullptr) continue;
    const std::vector<CompiledKernel> kernels = cuda::compile({y}, name);
    ASSERT_EQ(kernels.size(), 2);
    const CompiledKernel& first = kernels[0];
    EXPECT_EQ(first.name, "astype, multiply, softmax");
    EXPECT_THAT(first.source, testing::AllOf(HasSubstr("__global__"), Not(HasSubstr("#include"))));
    EXPECT_THAT(first.ptx, HasSubstr(".target " + name));
    EXPECT_THAT(first.ptx, testing::ContainsRegex("entry kfuse_softmax_[0-9a-f]{16}"));
    EXPECT_EQ(first.ptx.find("cvt.rn.bf16x2.f32") != std::string::npos, name != "sm_75");
    EXPECT_THAT(first.cubin, testing::StartsWith("\177ELF"));
    EXPECT_THAT(first.resources.registers, testing::AllOf(testing::Ge(16), testing::Le(64)));
    EXPECT_EQ(first.resources.shared_bytes, 256);
    EXPECT_EQ(first.launch.grid, 4);
    EXPECT_FALSE(first.measured.has_value());
    EXPECT_THAT(cuda::explain({y}, name),
                testing::AllOf(
                    HasSubstr(fmt::format(
                        "on {}: {} registers, 256 bytes of shared memory, 0 bytes spilled", name,
                        first.resources.registers)),
                    HasSubstr(fmt::format("launch: 4 blocks of {} threads", first.launch.block))));
  }
  EXPECT_FALSE(y.is_evaluated());
  EXPECT_EQ(cpu.stats().compilations + cpu.stats().cache_misses, 0);
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"sm_42"}, [&] { cuda::compile({y}, "sm_42"); }));
  EXPECT_TRUE(
      fails(ErrorCode::device_unavailable, {"sm_30"}, [&] { cuda::compile({y}, "sm_30"); }));
  EXPECT_TRUE(
      fails(ErrorCode::invalid_argument, {"no tensors"}, [] { cuda::compile({}, "sm_90"); }));
}

TEST_F(OnTheStandIn, AResidentRowReadsItsInputsOnce) {
  int resident = 0;
  for (const Workload& workload : bench::all_workloads()) {
    SCOPED_TRACE(workload.name);
    const Tensors inputs = bench::make_inputs(engine, workload, 21, workload.columns);
    const Tensors outputs = workload.record(inputs);
    const bool is_resident = engine.explain(outputs).find("resident row") != std::string::npos;
    if (!is_resident || outputs[0].shape() != inputs[0].shape()) continue;
    ++resident;
    engine.eval(outputs);
    engine.synchronize();
    const std::int64_t bytes =
        inputs[0].size() * static_cast<std::int64_t>(size_of(workload.dtype));
    for (const Tensor& input : inputs) {
      if (input.ndim() == 1) continue;
      EXPECT_EQ(driver->traffic(input.memory().data).read, bytes);
    }
    // A row of an odd length has at most three elements at each end that are not in a vector.
    const std::int64_t at_the_ends = workload.columns % 2 == 0 ? 0 : 21 * 6 * 4;
    EXPECT_THAT(driver->traffic(outputs[0].memory().data),
                testing::FieldsAre(0, bytes, testing::Ge(bytes - at_the_ends)));
  }
  EXPECT_EQ(resident, 19);
}

TEST_F(OnTheGpu, EveryRowLengthIsRight) {
  for (std::int64_t length = 2; length < 40000; length += 1 + length / 3) {
    SCOPED_TRACE(length);
    const Tensor x = in.random({length < 2000 ? 11 : 2, length}, DType::int32);
    const Tensor y = x - max(x, -1, keepdims) + astype(sum(x, -1, keepdims), DType::int32);
    const Contents expected = interpret({y})[0];
    ASSERT_TRUE(agree(read(y), expected));
  }
}

TEST_F(OnTheGpu, ElementsPerThreadAreInTheKeyInPowersOfTwo) {
  const Tensor x = in.random({4096});
  for (std::int64_t length = 8; length <= 4096; length += 4)
    engine.eval(softmax(slice(x, {{.stop = length}})));
  // Part of a warp with 4, 8 or 16 elements a thread, and a block with 16.
  EXPECT_EQ(engine.stats().compilations, 4);
}

TEST_F(OnTheGpu, ColumnsAreRightWithEveryKindOfTeam) {
  // Ragged chunks, a split whose last part is short, and more results than there are threads.
  for (const Shape& shape : {Shape{9, 2}, Shape{700, 5}, Shape{4099, 12}, Shape{10, 17000}}) {
    SCOPED_TRACE(shape);
    check([&](Inputs& i) {
      const Tensor x = i.random(shape, DType::int32);
      const Tensor padded = i.random({shape[0], 4 * shape[1]}, DType::int32);
      const Tensor y = slice(padded, {{}, {.stop = shape[1]}});
      return Tensors{x - min(x, 0), y * max(y, 0), sum(y, 0)};
    });
  }
}

TEST_F(OnTheGpu, AlignmentAndTheLaunchChangeNoBitOfASum) {
  const Engine other =
      make_engine(Machine::cuda, {}, {.cuda = {.heuristics = {.min_block_size = 512}}});
  for (const Shape& shape : {Shape{3, 100}, Shape{3, 3000}, Shape{1, 80000}}) {
    const std::vector<double> values = numbers(in.random({shape[0] * shape[1]}));
    const auto sums = [&](const Engine& on, std::int64_t lead) {
      std::vector<float> padded(static_cast<std::size_t>(lead));
      padded.insert(padded.end(), values.begin(), values.end());
      const Tensor x = reshape(slice(on.tensor(padded), {{.start = lead}}), shape);
      return numbers(concat({sum(x, 1), sum(reshape(x, {-1, 4}), 0)}, 0));
    };
    EXPECT_EQ(sums(engine, 1), sums(engine, 0));
    EXPECT_EQ(sums(other, 0), sums(engine, 0));
  }
}

TEST_F(OnTheGpu, AllOfATeamAgreeOnTheSignOfAZero) {
  std::vector<double> zeros(700, -0.0);
  zeros[333] = 0;
  const Tensor x = in.values(zeros);
  EXPECT_THAT(numbers(1 / max(x) + abs(x)), testing::Each(inf));
  EXPECT_THAT(numbers(1 / min(-x) + abs(x)), testing::Each(-inf));
}

TEST_F(OnTheGpu, LongSumsDoNotDrift) {
  constexpr std::int64_t count = 3'000'000;
  const double exact = static_cast<double>(0.1F) * count;
  EXPECT_NEAR(sum(engine.full({count}, 0.1)).item<float>(), exact, exact * 3e-7);
}

TEST_F(OnTheGpu, IndicesAre64BitsOnlyWhenAnOffsetNeedsThem) {
  constexpr std::int64_t far = std::int64_t{1} << 31;
  const CudaHost host;
  std::byte* memory = host.allocate(far + 64);
  for (const std::int64_t stride : {far / 2 - 8, far / 2}) {
    Tensor x = engine.borrow(memory, DType::uint8, {3, 16}, {stride, 1});
    const Tensor values = astype(reshape(engine.arange(0, 48), {3, 16}), DType::uint8);
    engine.eval_into(x, values);
    const char* expected = stride == far / 2 ? "64-bit indices" : "32-bit indices";
    const Tensor rows = sum(flip(x, 0), 1);
    const Tensor columns = max(x, 0);
    const Tensor same = x == astype(reshape(engine.arange(0, 48), {3, 16}), DType::uint8);
    for (const Tensor& y : {rows, columns, same})
      EXPECT_THAT(engine.explain(y), HasSubstr(expected));
    EXPECT_THAT(numbers(rows), ElementsAre(632, 376, 120));
    EXPECT_EQ(numbers(columns), numbers(engine.arange(32, 48)));
    EXPECT_THAT(numbers(same), testing::Each(1));
  }
  host.free(memory);
  const Tensor many = engine.arange(0, 3 * far) % 3;
  EXPECT_THAT(engine.explain(sum(many)), HasSubstr("64-bit indices"));
}

TEST_F(OnTheGpu, SmallBlocksStillCoverEverySchedule) {
  engine = make_engine(Machine::cuda, {}, {.cuda = {.heuristics = {.max_block_size = 40}}});
  check([](Inputs& i) {
    const Tensor x = i.random({40, 1100}, DType::int32);
    const Tensor turned = permute_dims(i.random({1100, 40}, DType::int32), {1, 0});
    return Tensors{x - max(x, 1, keepdims), sum(x, 0), sum(x), x + turned};
  });
}

TEST_F(OnTheStandIn, EachLaunchIsTheOptimizersChoiceForTheRealRegisters) {
  const cuda::DeviceProperties device = cuda::devices()[0];
  for (const cuda::LaunchHeuristics& heuristics :
       {cuda::LaunchHeuristics{}, {.register_weight = 0}, {.max_block_size = 64}}) {
    const Engine steered = make_engine(Machine::cuda, {}, {.cuda = {heuristics}});
    const Tensor y = tanh(Inputs(steered).random({100'000}));
    const CompiledKernel kernel = cuda::compile({y}, device)[0];
    const cuda::LaunchConfig expected =
        cuda::LaunchOptimizer(device, heuristics).optimize({"", kernel.resources, 25'000, 0, 4});
    steered.eval(y);
    EXPECT_EQ(driver->census().last_block, expected.block);
    EXPECT_EQ(driver->census().last_grid, expected.grid);
    EXPECT_EQ(kernel.launch.block, expected.block);
  }
}

TEST_F(OnTheGpu, ALargeGridRunsInManyWavesWithOneTurnOfWorkForEachThread) {
  const Engine cpu;
  const Tensor x = placeholders(cpu, bench::core_workloads()[0], 1024)[0];
  const cuda::LaunchConfig pointwise = cuda::compile({x * 2}, "sm_90")[0].launch;
  EXPECT_EQ(pointwise.grid * pointwise.block * 16, x.size());
  EXPECT_LE(pointwise.estimated_occupancy, 1);
  EXPECT_EQ(cuda::compile({softmax(x)}, "sm_90")[0].launch.grid, x.shape()[0]);
  // A row's kernel has no loop, so its grid must cover the rows, however many waves that takes.
  const Tensor rows = broadcast_to(slice(x, {{.stop = 1}}), {1 << 22, 1024});
  const CompiledKernel tall = cuda::compile({sum(rows, 1)}, "sm_90")[0];
  EXPECT_THAT(tall.schedule, HasSubstr("a block per row"));
  EXPECT_EQ(tall.launch.grid, 1 << 22);
  // Past 256 waves other threads stride, so that their numbers stay far below 2^32.
  const Tensor endless = cpu.arange(0, std::int64_t{1} << 40) * 2;
  const cuda::LaunchConfig bounded = cuda::compile({endless}, "sm_90")[0].launch;
  EXPECT_LE(bounded.grid * bounded.block, 256 * 132 * 2048);
}

TEST_F(OnTheGpu, AKernelIsNamedAfterItsPatternOrItsOpsAndItsId) {
  const Tensor x = in.random({4, 8});
  const Tensor e = exp(x);
  const std::vector<std::pair<Tensor, const char*>> named = {{e / sum(e, 1, keepdims), "softmax"},
                                                             {tanh(x * x + 1), "multiply_add_tanh"},
                                                             {layer_norm(x), "layer_norm"},
                                                             {astype(x, DType::int32), "copy"}};
  for (const auto& [y, name] : named) {
    EXPECT_THAT(cuda::compile({y}, "sm_90")[0].ptx,
                HasSubstr(fmt::format(".entry kfuse_{}_{:016x}(", name,
                                      engine.workloads({y})[0].kernel_id)));
  }
}

TEST_F(OnTheGpu, SixteenBitActivationsAreWithinAnUlpFarIntoTheirTails) {
  for (const DType dtype : {DType::bfloat16, DType::float16}) {
    std::vector<double> values = {-88.5, -88, -87.5, -inf, inf, nan, -1e30, 1e30, 0, -0.0};
    for (int i = -1600; i < 800; ++i) values.push_back(i / 100.0);
    check(
        [&](Inputs& i) {
          const Tensor x = i.values(values, dtype);
          return Tensors{silu(x), sigmoid(x), gelu(x)};
        },
        {1});
  }
}

TEST(AchievedOccupancy, IsTheMeanOfResidentWarpsWhileAnSmHasAny) {
  jit::cuda::Residence residence;
  // SM 0 has two warps for 10 cycles, one for 30, and none in between. SM 1's clock is its own.
  residence.add_launch({{0, 100, 110}, {1, 5000, 5010}, {0, 0, 20}, {0, 10, 30}});
  EXPECT_DOUBLE_EQ(residence.mean_warps(), 60.0 / 50);
  residence.add_launch({{0, 0, 10}, {0, 0, 10}, {0, 2, 7}});
  EXPECT_DOUBLE_EQ(residence.mean_warps(), 85.0 / 60);
}

TEST_F(OnTheGpu, MeasuringEvaluatesAndGivesWhatTheWarpsRecorded) {
  const Tensor x = in.random({2, 1024});
  const Tensor y = softmax(x);
  const Tensor total = sum(in.random({40000}, DType::int32));
  const std::vector<Contents> expected = interpret({y, total});
  const std::vector<CompiledKernel> kernels = cuda::measure({y, total});
  ASSERT_EQ(kernels.size(), 2);
  EXPECT_TRUE(y.is_evaluated() && agree(read(y), expected[0], {24}) &&
              agree(read(total), expected[1]));
  const CompiledKernel& kernel = kernels[0];
  ASSERT_TRUE(kernel.measured && kernels[1].measured);
  const cuda::Measurement measured = kernel.measured.value_or(cuda::Measurement{});
  // Two blocks of two warps, far below what the kernel's resources would allow.
  EXPECT_EQ(kernel.launch.block, 64);
  const double one_block = 64.0 / cuda::devices()[0].max_threads_per_sm;
  EXPECT_THAT(measured.achieved_occupancy,
              testing::AllOf(testing::Gt(0), testing::Le(2 * one_block)));
  EXPECT_GT(measured.bandwidth_share, 0);
  // On a real GPU these depend on timing.
  if (stand_in_controls() != nullptr) {
    EXPECT_DOUBLE_EQ(measured.achieved_occupancy, one_block);
    EXPECT_LT(measured.bandwidth_share, 1);
  }
  EXPECT_DOUBLE_EQ(measured.gb_per_second * 1e9 * measured.seconds, 2 * 4 * 2048);
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"on the CPU"},
                    [] { cuda::measure({Engine().arange(3)}); }));
}

}  // namespace
}  // namespace kfuse::test
