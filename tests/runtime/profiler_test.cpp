#include "tests/support/clock.hpp"
#include "tests/support/scoped.hpp"
#include "tests/support/support.hpp"

#include <kfuse/kfuse.h>

#include <sys/wait.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <chrono>
#include <fstream>
#include <set>
#include <thread>

// Most of these read a figure that must be there, and throw if it is not.
// NOLINTBEGIN(bugprone-unchecked-optional-access)

namespace kfuse::test {
namespace {

using nlohmann::json;
using testing::DoubleNear;
using testing::Optional;

constexpr DevicePeak stated_peak{100, 1000};

double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::vector<LaunchRecord> of_kind(const Profiler& profiler, RecordKind kind = RecordKind::kernel) {
  std::vector<LaunchRecord> records = profiler.records();
  std::erase_if(records, [&](const LaunchRecord& record) { return record.kind != kind; });
  return records;
}

json trace_of(const Profiler& profiler) {
  const TemporaryFolder folder;
  profiler.save_trace(folder.path / "trace.json");
  return json::parse(std::ifstream(folder.path / "trace.json"))["traceEvents"];
}

std::vector<std::string> each_launchs(std::string LaunchRecord::* text, const Profiler& profiler) {
  std::vector<std::string> texts;
  for (const LaunchRecord& record : of_kind(profiler)) texts.push_back(record.*text);
  return texts;
}

Tensor stored(const Engine& engine, const Shape& shape) {
  Tensor tensor = engine.full(shape, 0.5);
  engine.eval(tensor);
  return tensor;
}

class Profiling : public testing::Test {
 protected:
  Profiling() {
    clock.install(engine);
    engine.set_peak("cpu", stated_peak);
  }

  FakeClock clock;
  Engine engine;
  Tensor x = stored(engine, {1000});
  Profiler profiler{engine};
};

TEST_P(OnEveryBackend, AProfileHasARecordOfEachLaunchAndCompilation) {
  const std::string device = to_string(engine.context().device());
  engine.set_peak(device, stated_peak);
  const Tensor x = in.random({8, 256});
  const Profiler profiler(engine);
  const double before = steady_seconds();
  {
    const Profiler::Scope scope(profiler);
    for (int i = 0; i < 3; ++i) engine.eval(x * 2 + x);
  }
  engine.eval(x * 2 + x);
  const std::vector<LaunchRecord> launches = of_kind(profiler);
  ASSERT_EQ(launches.size(), 3);
  double free_from = before;
  for (const LaunchRecord& record : launches) {
    EXPECT_EQ(record.name, "multiply, add");
    EXPECT_EQ(record.device, device);
    EXPECT_GT(record.seconds, 0);
    // A GPU's clock is tied to the host's only to within the time that a launch takes.
    EXPECT_GE(record.start_seconds.value(), free_from - (on_gpu() ? 1e-4 : 0));
    free_from = record.start_seconds.value() + record.seconds;
    EXPECT_EQ(record.elements, 2048);
    EXPECT_EQ(record.bytes, 2 * 4 * 2048);
    EXPECT_EQ(record.estimated_flops, 2 * 2048);
    EXPECT_DOUBLE_EQ(record.throughput.gb_per_second.value(), 16384 / record.seconds / 1e9);
    EXPECT_DOUBLE_EQ(record.throughput.bandwidth_share.value(), 16384 / record.seconds / 1e11);
    EXPECT_DOUBLE_EQ(record.throughput.estimated_compute_share.value(),
                     4096 / record.seconds / 1e12);
    for (const auto& figure : {record.grid, record.block, record.shared_bytes, record.registers})
      EXPECT_EQ(figure.has_value(), on_gpu());
    EXPECT_EQ(record.estimated_occupancy.has_value(), on_gpu());
    EXPECT_EQ(record.threads, on_gpu() ? std::nullopt : std::optional(1));
    EXPECT_EQ(record.vector_width >= 4, !on_gpu());
  }
  EXPECT_LE(free_from, steady_seconds());
  const std::vector<LaunchRecord> compilations = of_kind(profiler, RecordKind::compilation);
  ASSERT_EQ(compilations.size(), 1);
  EXPECT_EQ(compilations[0].kernel_id, launches[0].kernel_id);
  EXPECT_FALSE(compilations[0].throughput.gb_per_second);
  EXPECT_EQ(profiler.totals().last_kernel_seconds, launches[2].seconds);
}

TEST_P(OnEveryBackend, AKernelsIdDependsOnNeitherDeviceNorSize) {
  const auto id_on = [](const Engine& on, std::int64_t rows, DType dtype) {
    const Tensor x = astype(stored(on, {rows, 40}), dtype);
    on.eval(x);
    const Profiler profiler(on);
    on.set_peak(to_string(on.context().device()), stated_peak);
    profiler.start();
    on.eval(softmax(x));
    return of_kind(profiler).at(0).kernel_id;
  };
  const std::uint64_t id = id_on(Engine(), 3, DType::float32);
  EXPECT_EQ(id_on(engine, 17, DType::float32), id);
  EXPECT_NE(id_on(engine, 3, DType::float64), id);
}

TEST_P(OnEveryBackend, ExternalOpsAndWritesInPlaceAreProfiled) {
  engine.set_peak(to_string(engine.context().device()), stated_peak);
  Tensor x = stored(engine, {64});
  const Profiler profiler(engine);
  profiler.start();
  const auto nothing = [](const ExternalCall&) {};
  engine.eval(engine.call({"matmul", nothing, nothing}, {{x}}, {{{5, 7}}}));
  const auto fail = [](const ExternalCall&) { throw std::runtime_error("no"); };
  EXPECT_THROW(engine.eval(engine.call({"broken", fail, fail}, {}, {{{1}}})), Error);
  engine.eval_into(x, x + 1);
  const std::vector<LaunchRecord> calls = of_kind(profiler, RecordKind::external);
  ASSERT_EQ(calls.size(), 1);
  EXPECT_EQ(calls[0].name, "matmul");
  EXPECT_EQ(calls[0].elements, 35);
  EXPECT_FALSE(calls[0].bytes || calls[0].estimated_flops || calls[0].threads || calls[0].grid);
  EXPECT_EQ(of_kind(profiler).at(0).bytes, 2 * 4 * 64);
}

TEST_P(OnEveryBackend, ATimerSpansTheLaunchesInsideIt) {
  engine.set_peak(to_string(engine.context().device()), stated_peak);
  const Tensor x = in.random({4096});
  const Profiler profiler(engine);
  profiler.start();
  Timer timer(engine.context());
  EXPECT_FALSE(timer.is_ready());
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"not running"}, [&] { timer.stop(); }));
  const double before = steady_seconds();
  timer.start();
  for (int i = 0; i < 3; ++i) engine.eval(exp(x));
  EXPECT_TRUE(
      fails(ErrorCode::invalid_argument, {"stopped"}, [&] { std::ignore = timer.seconds(); }));
  timer.stop();
  const double seconds = timer.seconds();
  EXPECT_TRUE(timer.is_ready());
  EXPECT_LE(seconds, 1.01 * (steady_seconds() - before));
  EXPECT_GE(seconds, profiler.totals().kernel_seconds);
  EXPECT_EQ(timer.seconds(), seconds);
}

TEST_P(OnEveryBackend, ThePeakIsMeasuredOnceAndOnlyWhenItIsAskedFor) {
  const Device device = engine.context().device();
  const Profiler profiler(engine);
  profiler.start();
  const auto inside = [&](const ExternalCall&) {
    EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"peak", "being timed"},
                      [&] { std::ignore = engine.peak(device); }));
  };
  engine.eval(exp(in.random({64})));
  engine.eval(engine.call({"asks", inside, inside}, {}, {{{1}}}));
  EXPECT_FALSE(profiler.devices().at(0).peak);
  EXPECT_THAT(profiler.summary(), HasSubstr("call the engine's peak"));
  const DevicePeak peak = engine.peak(device);
  EXPECT_EQ(profiler.devices().at(0).peak.value().gb_per_second, peak.gb_per_second);
  RecordProperty("peak",
                 fmt::format("{} GB/s, {} GFLOP/s", peak.gb_per_second, peak.gflop_per_second));
  EXPECT_GT(peak.gb_per_second, 0);
  EXPECT_GT(peak.gflop_per_second, 0);
  EXPECT_LT(peak.gb_per_second, 1e5) << "the copy was left out";
  EXPECT_LT(peak.gflop_per_second, 1e6) << "the arithmetic was left out";
  EXPECT_EQ(engine.peak(device).gb_per_second, peak.gb_per_second);
  EXPECT_EQ(profiler.totals().launches, 1);
}

TEST_P(OnEveryBackend, NoClockIsReadWhileNobodyListens) {
  FakeClock clock;
  const Engine own = make_engine(GetParam());
  clock.install(own);
  const Profiler profiler(own);
  const Monitor monitor(own);
  const auto reads_for_some_work = [&] {
    const std::int64_t before = clock.reads;
    const auto nothing = [](const ExternalCall&) {};
    own.eval(own.call({"op", nothing, nothing}, {{exp(own.arange(0.0, 9.0))}}, {{{1}}}));
    own.submit({.name = "host's"});
    own.synchronize();
    return clock.reads - before;
  };
  EXPECT_EQ(reads_for_some_work(), 0);
  profiler.start();
  monitor.start();
  EXPECT_GT(reads_for_some_work(), 0);
  profiler.stop();
  monitor.stop();
  EXPECT_EQ(reads_for_some_work(), 0);
}

// The clock here is real, so that a loaded machine can spoil a run, but not all of them.
TEST_P(OnEveryBackend, TheDurationsOfARunOfKernelsAddUpToItsWallTime) {
  const bool real_gpu = on_gpu() && stand_in_controls() == nullptr;
  const Tensor x = stored(engine, {real_gpu ? 65536 : (on_gpu() ? 32 : 1024), 1024});
  engine.eval(softmax(x));
  const Profiler profiler(engine);
  double best = 0;
  for (int run = 0; run < 20 && best < 0.9; ++run) {
    engine.synchronize();
    profiler.clear();
    const double start = steady_seconds();
    {
      const Profiler::Scope scope(profiler);
      for (int i = 0; i < 20; ++i) engine.eval(softmax(x));
      engine.synchronize();
    }
    const double wall = steady_seconds() - start;
    best = std::max(best, profiler.totals().kernel_seconds / wall);
  }
  RecordProperty("share_of_wall_time", std::to_string(best));
  EXPECT_THAT(best, DoubleNear(1, 0.1));
}

TEST_F(OnTheStandIn, TimingLeavesTheStreamRunningAndReportsTheRealLaunch) {
  engine.set_peak("cuda:0", stated_peak);
  const Tensor x = in.random({6, 2000});
  const Profiler profiler(engine);
  const Monitor monitor(engine);
  profiler.start();
  monitor.start();
  for (int i = 0; i < 5; ++i) engine.eval(softmax(x));
  profiler.stop();
  EXPECT_EQ(monitor.metrics().operations, 0);
  const stand_in::Census census = driver->census();
  EXPECT_GE(census.queued, 5 * 3);
  const LaunchRecord record = of_kind(profiler).at(4);
  const cuda::CompiledKernel compiled = cuda::compile({softmax(x)}, cuda::devices().at(0)).at(0);
  EXPECT_EQ(record.grid, census.last_grid);
  EXPECT_EQ(record.block, census.last_block);
  EXPECT_EQ(record.registers, compiled.resources.registers);
  EXPECT_EQ(record.shared_bytes, compiled.resources.shared_bytes);
  EXPECT_NEAR(record.estimated_occupancy.value(), compiled.launch.estimated_occupancy, 1e-9);
  EXPECT_EQ(monitor.metrics().operations, 5);
  EXPECT_LE(profiler.totals().kernel_seconds, profiler.totals().wall_seconds);
}

TEST_F(OnTheStandIn, AFailureToTimeIsReportedAndSpoilsNoResult) {
  const Tensor x = in.values({1, 2});
  const Profiler profiler(engine);
  profiler.start();
  driver->fail_next("cuEventRecord", 999);
  const Tensor y = x * 2;
  engine.eval(y);
  EXPECT_TRUE(
      fails(ErrorCode::device_failed, {"recording an event"}, [&] { engine.synchronize(); }));
  EXPECT_THAT(numbers(y), ElementsAre(2, 4));
  EXPECT_EQ(profiler.totals().untimed_launches, 1);
}

TEST_F(OnTheGpu, LaunchesOnAStreamThatHasEndedAreStillProfiled) {
  engine.set_peak("cuda:0", stated_peak);
  const CudaHost host;
  const Tensor x = in.random({512});
  const Profiler profiler(engine);
  profiler.start();
  void* stream = host.make_stream();
  {
    const Context::Scope scope(engine.make_context(Device::cuda(), stream));
    engine.eval(exp(x));
  }
  host.destroy_stream(stream);
  engine.eval(exp(x));
  const std::vector<LaunchRecord> launches = of_kind(profiler);
  ASSERT_EQ(launches.size(), 2);
  EXPECT_NE(launches[0].track, launches[1].track);
}

TEST_F(OnTheStandIn, AnNvtxToolGetsARangeForEachWithNoProfilerRunning) {
  const std::string tool = runtime::read_environment().cuda_driver;
  const auto ranges = reinterpret_cast<const char* (*)()>(
      dlsym(dlopen(tool.c_str(), RTLD_NOW), "kfuse_stand_in_ranges"));
  if (ranges == nullptr) GTEST_SKIP() << "the toolkit has no NVTX headers";
  const ScopedVariable variable("NVTX_INJECTION64_PATH", tool);
  FakeClock clock;
  const Engine traced;
  clock.install(traced);
  const auto fail = [](const ExternalCall&) { throw std::runtime_error("no"); };
  EXPECT_THROW(traced.eval(traced.call({"ω", fail}, {{exp(traced.tensor({1.0F}))}}, {{{1}}})),
               Error);
  EXPECT_STREQ(ranges(), "[compile exp][exp][ω]");
  EXPECT_EQ(clock.reads, 0);
}

TEST_F(Profiling, KernelsAreNamedByTheirOpsAndPatterns) {
  profiler.start();
  engine.eval(layer_norm(x + x));
  engine.eval(x * sigmoid(x));
  engine.eval(sin(cos(tanh(exp(abs(-x * 2 + 1))))));
  std::vector<std::string> names;
  for (const LaunchRecord& record : of_kind(profiler)) names.push_back(record.name);
  EXPECT_THAT(names, ElementsAre("add, layer_norm", "silu (sigmoid, multiply)",
                                 "negative, multiply, add, abs, exp, tanh and 2 more"));
}

TEST_P(OnEveryBackend, OpsCarryTheLabelThatTheyWereRecordedUnder) {
  const Tensor x = in.random({8, 16});
  const Profiler profiler(engine);
  profiler.start();
  Tensor y;
  {
    const Label outer("forward");
    const Label inner("norm");
    y = x * 2;
  }
  {
    const Label other("reading");
    engine.eval(y);
  }
  engine.eval(y * 3);
  EXPECT_THAT(each_launchs(&LaunchRecord::label, profiler), ElementsAre("forward/norm", ""));
}

TEST_F(Profiling, LabelsDoNotStopFusion) {
  profiler.start();
  std::optional<Label> label(std::in_place, "forward");
  Tensor y = x * 2;
  label.emplace("update");
  engine.eval_into(x, x - std::move(y));
  EXPECT_THAT(each_launchs(&LaunchRecord::label, profiler), ElementsAre("forward + update"));
  EXPECT_THAT(numbers(x), testing::Each(-0.5));
}

TEST_F(Profiling, ALabelIsItsThreadsAndMayEndAnywhereInAnyOrder) {
  profiler.start();
  auto outer = std::make_unique<Label>("outer");
  auto inner = std::make_unique<Label>("inner");
  engine.submit({.name = "k"});
  engine.submit({.name = "k", .label = "own"});
  std::jthread([&] {
    engine.submit({.name = "k"});
    outer.reset();
  }).join();
  engine.submit({.name = "k"});
  inner.reset();
  engine.submit({.name = "k"});
  EXPECT_THAT(each_launchs(&LaunchRecord::label, profiler),
              ElementsAre("outer/inner", "own", "", "inner", ""));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"Label", "name"}, [] { const Label none(""); }));
}

TEST_F(Profiling, AProgramsLabelsGoInsideThoseOfEachRun) {
  std::optional<Label> label(std::in_place, "capture");
  const kfuse::Program program(engine, {x}, [](const Tensors& inputs) {
    const Label inner("body");
    return Tensors{inputs[0] * 2};
  });
  profiler.start();
  for (const char* name : {"a", "b", "c", "d"}) {
    label.emplace(name);
    std::ignore = program.run({x});
  }
  EXPECT_GT(engine.stats().replays, 0);
  EXPECT_THAT(each_launchs(&LaunchRecord::label, profiler),
              ElementsAre("a/body", "b/body", "c/body", "d/body"));
}

TEST_F(Profiling, ARecordHasTheShapesThatItReadsAndWrites) {
  const Tensor rows = stored(engine, {4, 1000});
  profiler.start();
  engine.eval(sum(rows * x, 1));
  engine.eval(engine.arange(5));
  engine.eval_into(x, x + 1);
  engine.eval(engine.call({"own", [](const ExternalCall&) {}}, {{x}}, {{{5, 7}}}));
  EXPECT_THAT(each_launchs(&LaunchRecord::shapes, profiler),
              ElementsAre("[4, 1000], [1000] -> [4]", "-> [5]", "[1000] -> [1000]"));
  EXPECT_EQ(of_kind(profiler, RecordKind::external).at(0).shapes, "[1000] -> [5, 7]");
}

TEST_F(Profiling, TheSummaryAndTheTraceShowLabelsAndShapes) {
  profiler.start();
  engine.submit({.name = "k", .label = "forward", .shapes = "[2] -> [2]", .seconds = 3e-3});
  engine.submit({.name = "k", .shapes = "[9] -> [9]", .seconds = 1e-3});
  for (const char* line : {"3.00 ms +75% +1 +forward\n", "1.00 ms +25% +1 +\\(none\\)\n",
                           "75% +1 +forward: \\[2\\] -> \\[2\\]\n", "25% +1 +\\[9\\] -> \\[9\\]\n"})
    EXPECT_THAT(profiler.summary(), testing::ContainsRegex(line));
  std::vector<std::string> captions;
  for (const json& event : trace_of(profiler)) {
    if (event["ph"] == "X")
      captions.push_back(event["args"].value("label", "-") + event["args"].value("shapes", "-"));
  }
  EXPECT_THAT(captions, ElementsAre("forward[2] -> [2]", "-[9] -> [9]"));
}

TEST_F(Profiling, WorkThatIsDoneOncePerRowIsCountedSo) {
  profiler.start();
  engine.eval(sqrt(sum(reshape(x, {10, 100}), {1})));
  EXPECT_EQ(of_kind(profiler).at(0).estimated_flops, 1000 + 10);
}

TEST_F(Profiling, TotalsKernelsAndTheSummaryAddUp) {
  engine.eval(x + 1);
  profiler.start();
  for (const double seconds : {1e-3, 3e-3, 2e-3}) {
    clock.step = seconds;
    engine.eval(x + 1);
  }
  clock.step = 0;
  for (int i = 1; i <= 11; ++i) {
    engine.submit({.name = fmt::format("own\n{}", i), .device = "metal", .seconds = i * 1e-4});
  }
  profiler.stop();
  clock.now += 5;
  const KernelProfile first = profiler.kernels().at(0);
  EXPECT_EQ(first.name, "add");
  EXPECT_EQ(first.launches, 3);
  EXPECT_NEAR(first.total_seconds, 6e-3, 1e-9);
  EXPECT_NEAR(first.mean_seconds, 2e-3, 1e-9);
  EXPECT_NEAR(first.min_seconds, 1e-3, 1e-9);
  EXPECT_NEAR(first.max_seconds, 3e-3, 1e-9);
  EXPECT_EQ(first.total_bytes, 24000);
  EXPECT_THAT(first.throughput.gb_per_second, Optional(DoubleNear(0.004, 1e-9)));
  EXPECT_THAT(first.throughput.bandwidth_share, Optional(DoubleNear(0.00004, 1e-9)));
  EXPECT_FALSE(profiler.kernels().at(1).total_bytes);
  EXPECT_NEAR(profiler.totals().wall_seconds, 12e-3, 1e-9);
  const std::vector<DeviceProfile> devices = profiler.devices();
  EXPECT_NEAR(devices.at(0).utilization, 0.5, 1e-6);
  EXPECT_NEAR(devices.at(1).busy_seconds, 11e-4, 1e-9) << "they all overlap";
  EXPECT_FALSE(devices.at(1).peak);
  const std::string summary = profiler.summary();
  for (const char* part : {"12.0 ms", "12.6 ms in 14", "cpu: busy 50%", "own 3\nand 2 more"})
    EXPECT_THAT(summary, HasSubstr(part));
  profiler.clear();
  EXPECT_THAT(profiler.summary(), HasSubstr("Nothing ran"));
  EXPECT_FALSE(profiler.totals().last_kernel_seconds);
  EXPECT_EQ(profiler.totals().wall_seconds, 0);
}

TEST_F(Profiling, ScopesNestAndProfilersOverlap) {
  const Engine other;
  const Profiler second(engine);
  second.add_engine(other);
  second.add_engine(engine);
  {
    const Profiler::Scope outer(profiler);
    {
      const Profiler::Scope inner(profiler);
      engine.eval(x + 1);
      second.start();
    }
    engine.eval(x + 1);
    other.eval(other.arange(5));
  }
  {
    const Profiler::Scope scope(second);
  }
  engine.eval(x + 1);
  EXPECT_FALSE(profiler.is_running());
  EXPECT_EQ(profiler.totals().launches, 2);
  EXPECT_EQ(second.totals().launches, 3);
}

TEST_F(Profiling, ItStopsWithItsLastCopy) {
  Profiler(engine).start();
  EXPECT_FALSE(runtime::Handles::state(engine).instruments.are_on());
}

TEST_F(Profiling, MemoryIsBoundedAndTheTotalsStillCountEverything) {
  const Profiler small(engine, 3);
  small.start();
  for (int i = 0; i < 9000; ++i)
    engine.submit({.name = std::to_string(i), .device = std::to_string(i), .seconds = 1});
  ASSERT_EQ(small.records().size(), 3);
  EXPECT_EQ(small.records()[0].name, "8997");
  EXPECT_EQ(small.totals().dropped_records, 8997);
  EXPECT_EQ(small.totals().kernel_seconds, 9000);
  EXPECT_EQ(small.kernels().size(), 8193);
  EXPECT_EQ(small.kernels()[0].name, "(others)");
  EXPECT_EQ(small.devices().size(), 257);
}

TEST_F(Profiling, TheTraceKeepsNamesAsText) {
  const std::string name = "a \"b\" \\ \n 行列 \U0001F600";
  EXPECT_TRUE(trace_of(profiler).empty());
  profiler.start();
  engine.set_peak("gpu \"1\"", {10, 10});
  engine.submit({.name = name,
                 .device = "gpu \"1\"",
                 .start_seconds = 7,
                 .seconds = 2e-3,
                 .bytes = 1'000'000});
  engine.submit({.name = "not UTF-8 \xff", .start_seconds = 7.5});
  engine.eval(exp(x));
  std::vector<json> events;
  std::set<std::string> processes;
  for (const json& event : trace_of(profiler)) {
    if (event["ph"] == "X") events.push_back(event);
    if (event["name"] == "process_name") processes.insert(event["args"]["name"].get<std::string>());
  }
  EXPECT_THAT(processes, ElementsAre("compiler", "cpu", "gpu \"1\""));
  ASSERT_EQ(events.size(), 4);
  EXPECT_EQ(events[0]["name"], name);
  EXPECT_EQ(events[0]["ts"], 0);
  EXPECT_EQ(events[0]["dur"], 2000);
  EXPECT_EQ(events[0]["args"]["bandwidth_share"], 0.05);
  EXPECT_FALSE(events[0]["args"].contains("estimated_flops"));
  EXPECT_EQ(events[1]["name"], "not UTF-8 \uFFFD");
  EXPECT_EQ(events[1]["ts"], 500'000);
  EXPECT_EQ(events[2]["cat"], "compilation");
  EXPECT_EQ(events[3]["args"]["threads"], 1);
}

TEST_F(Profiling, BadInputNamesItsField) {
  const auto refused = [&](const char* field, const LaunchRecord& record) {
    return fails(ErrorCode::invalid_argument, {"submit", field}, [&] { engine.submit(record); });
  };
  EXPECT_TRUE(refused("name", {}));
  EXPECT_TRUE(refused("device", {.name = "k", .device = std::string(2000, 'd')}));
  EXPECT_TRUE(refused("seconds", {.name = "k", .seconds = nan}));
  EXPECT_TRUE(refused("start_seconds", {.name = "k", .start_seconds = inf}));
  EXPECT_TRUE(refused("bytes", {.name = "k", .bytes = -2}));
  EXPECT_TRUE(refused("estimated_occupancy", {.name = "k", .estimated_occupancy = 50}));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"gflop_per_second"},
                    [&] { engine.set_peak("cpu", {1, 0}); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_config, {"max_records"}, [&] { Profiler(engine, -1); }));
  EXPECT_TRUE(fails(ErrorCode::io_failed, {"no/such/folder", "No such file"},
                    [&] { profiler.save_trace("no/such/folder/trace.json"); }));
}

TEST(Profiler, APeakThatCannotBeMeasuredIsAbsent) {
  CountingAllocator allocator;
  const Engine engine({}, allocator.options());
  const Profiler profiler(engine);
  profiler.start();
  engine.eval(engine.arange(100));
  allocator.failures_after = 0;
  EXPECT_TRUE(
      fails(ErrorCode::out_of_memory, {}, [&] { std::ignore = engine.peak(Device::cpu()); }));
  EXPECT_FALSE(profiler.kernels().back().throughput.bandwidth_share);
}

TEST(Profiler, ThreadsRecordWhileOthersStartStopAndRead) {
  const Engine engine({}, {.threads = 1});
  engine.set_peak("cpu", stated_peak);
  const Tensor x = stored(engine, {100});
  const Profiler profiler(engine);
  const Monitor monitor(engine);
  profiler.start();
  monitor.start();
  {
    const std::jthread meddler([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const Profiler brief(engine, 2);
        const Profiler::Scope scope(brief);
        EXPECT_LE(profiler.totals().launches, 2000);
        EXPECT_LE(monitor.windows().size(), 1);
        brief.clear();
      }
    });
    std::array<std::jthread, 4> workers;
    for (std::jthread& worker : workers) {
      worker = std::jthread([&] {
        for (int i = 0; i < 500; ++i) engine.eval(x + i);
      });
    }
  }
  std::set<std::int64_t> tracks;
  for (const LaunchRecord& record : of_kind(profiler)) tracks.insert(record.track);
  EXPECT_EQ(tracks.size(), 4);
  EXPECT_EQ(profiler.totals().launches, 2000);
  EXPECT_EQ(monitor.metrics().operations, 2000);
}

TEST_P(OnEveryBackend, AForkedChildCanGoOnProfiling) {
  const Profiler profiler(engine, 10);
  const Monitor monitor(engine);
  profiler.start();
  monitor.start();
  const Tensor y = exp(in.values({1}));
  engine.eval(y);
  // It spends most of its time under the locks, and allocates nothing once it is under way.
  std::atomic<bool> under_way = false;
  const std::jthread busy([&](const std::stop_token& stop) {
    for (int i = 0; !stop.stop_requested(); ++i) {
      engine.submit({.name = "parent's"});
      under_way = i > 100;
    }
  });
  while (!under_way) std::this_thread::yield();
  for (int i = 0; i < 10; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      profiler.clear();
      engine.submit({.name = "child's"});
      _exit(profiler.totals().launches == 1 && monitor.metrics().operations > 1 ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

TEST(CApiProfiling, TheProfilerAndTheTimer) {
  kfuse_engine* engine = nullptr;
  kfuse_profiler* profiler = nullptr;
  kfuse_timer* timer = nullptr;
  kfuse_tensor* ones = nullptr;
  const std::int64_t length = 10;
  ASSERT_EQ(kfuse_engine_create(nullptr, nullptr, &engine), KFUSE_OK);
  ASSERT_EQ(kfuse_profiler_create(engine, KFUSE_DEFAULT_MAX_RECORDS, &profiler), KFUSE_OK);
  ASSERT_EQ(kfuse_timer_create(engine, nullptr, &timer), KFUSE_OK);
  kfuse_launch_record own{sizeof own};
  kfuse_launch_record_default(&own, sizeof own);
  EXPECT_EQ(kfuse_engine_submit(engine, &own), KFUSE_INVALID_ARGUMENT);
  EXPECT_THAT(kfuse_last_error(), HasSubstr("name is null"));
  own.name = "own";
  own.seconds = 2;
  own.grid = 7;
  kfuse_engine_set_peak(engine, "cpu", 3, 4);
  kfuse_profiler_start(profiler);
  kfuse_timer_start(timer);
  kfuse_full(engine, &length, 1, kfuse_operand_real(1), KFUSE_FLOAT32, &ones);
  kfuse_eval(engine, &ones, 1);
  kfuse_timer_stop(timer);
  EXPECT_EQ(kfuse_engine_submit(engine, &own), KFUSE_OK);
  kfuse_profiler_stop(profiler);
  kfuse_tensor_free(ones);
  kfuse_engine_free(engine);

  std::string seen;
  const auto note_record = [](void* text, const kfuse_launch_record* r) {
    *static_cast<std::string*>(text) +=
        fmt::format("{} {} {} {} {}; ", r->kind, r->name, r->bytes, r->grid,
                    std::isnan(r->throughput.gb_per_second));
  };
  const auto note_kernel = [](void* text, const kfuse_kernel_profile* k) {
    if (k->kind == KFUSE_RECORD_KERNEL)
      *static_cast<std::string*>(text) += fmt::format("{} {}; ", k->name, k->total_bytes);
  };
  const auto note_device = [](void* text, const kfuse_device_profile* d) {
    *static_cast<std::string*>(text) += fmt::format("{} {}", d->device, d->peak_gflop_per_second);
  };
  kfuse_profiler_records(profiler, note_record, &seen);
  kfuse_profiler_kernels(profiler, note_kernel, &seen);
  kfuse_profiler_devices(profiler, note_device, &seen);
  EXPECT_EQ(seen, "2 full -1 -1 true; 0 full 40 -1 false; 0 own -1 7 true; own -1; full 40; cpu 4");
  EXPECT_EQ(kfuse_profiler_records(profiler, nullptr, nullptr), KFUSE_INVALID_ARGUMENT);
  kfuse_profile_totals totals{sizeof totals};
  EXPECT_EQ(kfuse_profiler_totals(profiler, &totals), KFUSE_OK);
  EXPECT_EQ(totals.last_kernel_seconds, 2);
  double seconds = 0;
  EXPECT_EQ(kfuse_timer_seconds(timer, &seconds), KFUSE_OK);
  EXPECT_GT(seconds, totals.compile_seconds);
  char* summary = nullptr;
  ASSERT_EQ(kfuse_profiler_summary(profiler, &summary), KFUSE_OK);
  EXPECT_THAT(summary, HasSubstr("own"));
  EXPECT_EQ(kfuse_profiler_save_trace(profiler, ""), KFUSE_IO_FAILED);
  kfuse_string_free(summary);
  kfuse_timer_free(timer);
  kfuse_profiler_free(profiler);
}

}  // namespace
}  // namespace kfuse::test

// NOLINTEND(bugprone-unchecked-optional-access)
