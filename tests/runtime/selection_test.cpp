// Which device the engine chooses, and that the results are right wherever they are computed.

#include "runtime/lazy/engine_state.hpp"
#include "runtime/lazy/handles.hpp"
#include "tests/support/replay.hpp"
#include "tests/support/scoped.hpp"
#include "tests/support/support.hpp"

#include <fmt/format.h>
#include <sys/wait.h>
#include <nlohmann/json.hpp>

#include <fstream>
#include <thread>

namespace kfuse::test {
namespace {

using experimental::add_executor;
using experimental::Executor;
using experimental::MemoryUse;
using experimental::OpList;
using testing::AllOf;
using testing::Each;

/// Figures to go by, so that no real clock decides a test.
class Figures {
 public:
  Figures& score(const std::string& device, double gb_per_second, double gflop_per_second = 1e6,
                 double copy_gb_per_second = 0) {
    auto& added =
        json_["scores"].emplace_back(nlohmann::json{{"device", device},
                                                    {"launch_seconds", 1e-6},
                                                    {"gb_per_second", gb_per_second},
                                                    {"gflop_per_second", gflop_per_second}});
    if (copy_gb_per_second > 0)
      added.update({{"copy_seconds", 1e-6}, {"copy_gb_per_second", copy_gb_per_second}});
    return *this;
  }

  Figures& time(const WorkloadProfile& work, const std::string& device, double seconds) {
    json_["entries"].push_back(
        {{"device", device},
         {"name", work.name},
         {"kernel_id", fmt::format("{:x}", work.kernel_id)},
         {"runs", 5},
         {"bytes", work.bytes},
         {"seconds_per_byte", std::vector(5, seconds / static_cast<double>(work.bytes))}});
    return *this;
  }

  void load_into(const Engine& engine) const {
    const TemporaryFolder folder;
    std::ofstream(folder.path / "figures.json") << json_;
    engine.performance_database().load(folder.path / "figures.json");
  }

 private:
  nlohmann::json json_ = nlohmann::json::parse(
      R"({"format": "kfuse performance database", "version": 1, "scores": [], "entries": []})");
};

std::string choice_for(const Engine& engine, const Tensor& tensor) {
  const std::string plan = engine.explain(tensor);
  const std::size_t start = plan.find("device: ") + 8;
  return plan.substr(start, plan.find(',', start) - start);
}

/// Sends all that `checked` evaluates to one device.
void prefer(const Checked& checked, const std::string& device) {
  for (const Engine& engine : {checked.engine, checked.unfused}) {
    if (device == "replay") add_executor(engine, replaying_executor(device));
    Figures().score(device, 1).load_into(engine);
    engine.set_selection({Strategy::prefer, device, {device}});
  }
}

std::vector<std::string> devices_used(const Engine& engine) {
  std::vector<std::string> devices;
  for (const PerformanceEntry& entry : engine.performance_database().entries()) {
    if (std::ranges::count(devices, entry.device) == 0) devices.push_back(entry.device);
  }
  return devices;
}

Tensors some_of_everything(Inputs& i) {
  const Tensor x = i.random({6, 40});
  const Tensor n = i.random({40, 1}, DType::int32);
  const Tensor turned = permute_dims(reshape(x * 2, {3, 1, 2, 40}), {1, 3, 2, 0});
  return {softmax(flip(x, 1) * 0.5 + reshape(n, {40})),
          layer_norm(x, std::nullopt, i.random({40})),
          rms_norm(x, i.random({40})),
          var(turned, {1, 3}, keepdims, 1),
          argmax(gelu(x, Approximate::tanh), 0),
          where(x > 0, reshape(pow(n, 3), {40}), 0.5),
          sum(x > 0, 1),
          cumulative_sum(max(sliding_window(x * 3, 3, 0), -1)),
          concat({slice(x + 1, {{}, {30, 3, -3}}), x, x, x, astype(x, DType::int32)}, 1),
          slice_update(x, {{1, 3}, {{}, {}, 2}}, i.engine.arange(0.5, 20))};
}

TEST_F(OnTheHost, AnExecutorGetsEnoughToComputeAnyGroup) {
  prefer(*this, "replay");
  check(some_of_everything, {32, 1});
  EXPECT_THAT(devices_used(engine), testing::Contains("replay"));
  const Tensor y = exp(in.values({0}));
  EXPECT_THAT(engine.explain(y), AllOf(HasSubstr("device: replay, because it is preferred"),
                                       Not(HasSubstr("schedule:"))));
}

TEST_F(OnTheHost, TheOpListHasConversionsSpelledOutAndViewsAsStrides) {
  std::vector<std::string> names;
  Executor executor = replaying_executor("watcher");
  executor.run = [&, run = executor.run](const OpList& list) {
    for (const experimental::Op& op : list.ops) names.emplace_back(op.name);
    EXPECT_EQ(list.inputs[0].strides, Strides{-2});
    run(list);
  };
  executor.ops = {"astype", "multiply"};
  add_executor(engine, executor);
  engine.set_selection({Strategy::prefer, "watcher", {"watcher"}});
  const Profiler profiler(engine);
  const Profiler::Scope scope(profiler);
  EXPECT_THAT((slice(engine.tensor({1, 2, 3}), {{{}, {}, -2}}) * 0.5).to_vector<float>(),
              ElementsAre(1.5, 0.5));
  EXPECT_THAT(names, ElementsAre("input", "full", "astype", "multiply"));
  ASSERT_EQ(profiler.records().size(), 1);
  EXPECT_EQ(profiler.records()[0].device, "watcher");
  EXPECT_EQ(engine.stats().compilations, 0);
}

TEST_F(OnTheGpu, WorkOnCpuTensorsCanRunThereAndComesBack) {
  Checked on_cpu;
  prefer(on_cpu, "cuda:0");
  on_cpu.check(some_of_everything, {32, 1});
  EXPECT_THAT(devices_used(on_cpu.engine), testing::Contains("cuda:0"));
  const Tensor picked = take(on_cpu.in.values({1, 2}), on_cpu.engine.tensor({0, 7})) + 1;
  EXPECT_TRUE(fails(ErrorCode::index_out_of_range, {"7"}, [&] { std::ignore = numbers(picked); }));
  EXPECT_EQ(picked.device(), Device::cpu());
  EXPECT_TRUE(fails(ErrorCode::index_out_of_range, {"7"}, [&] { std::ignore = numbers(picked); }));
}

TEST_F(OnTheGpu, ItsTensorsWorkCanRunOnTheCpuOrAnExecutor) {
  for (const std::string device : {"cpu", "replay"}) {
    prefer(*this, device);
    check(some_of_everything, {32, 1});
    EXPECT_THAT(devices_used(engine), testing::Contains(device));
  }
}

TEST_F(OnTheStandIn, WorkCanMoveBetweenGpus) {
  prefer(*this, "cuda:1");
  EXPECT_THAT((in.values({1, 2}) * 3).to_vector<float>(), ElementsAre(3, 6));
  EXPECT_THAT(devices_used(engine), testing::Contains("cuda:1"));
}

TEST_F(OnTheGpu, AnExternalOpGoesToADeviceThatItHasAFunctionFor) {
  const auto twice = [](const ExternalCall& call) {
    for (int i = 0; i < 2; ++i)
      call.outputs[0].as<float>()[i] =
          2 * call.inputs[0].as<float>()[i * call.inputs[0].strides[0]];
  };
  const auto record = [&] {
    return engine.call({.name = "twice", .cpu = twice},
                       {{flip(in.values({1, 2}) + 1), Layout::strided}}, {{{2}}, {{3}}})[0];
  };
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"no function for CUDA"}, record));
  Figures().score("cpu", 1).score("cuda:0", 100, 100, 1).load_into(engine);
  engine.set_selection({Strategy::prefer, "cuda:0", {"cuda:0", "cpu"}});
  const Tensor y = record();
  const WorkloadProfile work = engine.workloads({y}).back();
  EXPECT_THAT(engine.explain(y), HasSubstr("cuda:0: the external op has no function for it"));
  const SelectionConfig config = engine.selection();
  engine.set_selection({});
  EXPECT_TRUE(
      fails(ErrorCode::invalid_argument, {"no function for CUDA"}, [&] { engine.eval(y); }));
  engine.set_selection(config);
  EXPECT_THAT(numbers(y), ElementsAre(6, 4));
  EXPECT_EQ(engine.performance_database().best_device(work), "cpu");
}

TEST_F(OnTheGpu, MovingTheDataCountsAgainstAQuickerDevice) {
  const Engine cpu = make_engine(Machine::host);
  Figures().score("cpu", 10, 10).score("cuda:0", 1000, 10000, 5).load_into(cpu);
  cpu.set_selection({Strategy::fastest, "", {"cpu", "cuda:0"}});
  const Tensor x = cpu.tensor(std::vector<float>(100'000));
  EXPECT_EQ(choice_for(cpu, x + 1), "cpu");
  EXPECT_EQ(choice_for(cpu, erf(sin(x))), "cuda:0");
  EXPECT_THAT(
      cpu.explain(x + 1),
      HasSubstr("cuda:0: 1.8 us estimated, and an estimated 162.0 us to move 800000 bytes"));
  EXPECT_EQ(choice_for(cpu, x.to_device(Device::cuda()) + 1), "cuda:0");

  cpu.set_selection({Strategy::energy_efficient, "", {"cpu", "cuda:0"}});
  EXPECT_THAT(cpu.explain(x + 1),
              AllOf(HasSubstr("100 W (assumed)"), HasSubstr("W (its limit, from NVML)")));
  cpu.set_selection({Strategy::balanced, "", {"cpu", "cuda:0"}});
  EXPECT_THAT(cpu.explain(x + 1),
              testing::ContainsRegex("cuda:0: .* with [1-9][0-9]*% of its memory free"));
}

TEST_F(OnTheGpu, AForkedChildChoosesNoGpu) {
  const Engine cpu = make_engine(Machine::host);
  Figures().score("cpu", 1).score("cuda:0", 1).load_into(cpu);
  cpu.set_selection({Strategy::prefer, "cuda:0", {"cpu", "cuda:0"}});
  const pid_t child = fork();
  if (child == 0) _exit((cpu.tensor({20}) + 1).item<int>());
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) == 21) << status;
}

TEST_F(OnTheGpu, TheCalibrationScoresEachDeviceAndLeavesNoTrace) {
  Executor narrow = replaying_executor("narrow");
  narrow.ops = {"exp"};
  add_executor(engine, narrow);
  add_executor(engine, replaying_executor("wide"));
  engine.set_selection({.devices = {"cpu", "cuda:0", "narrow", "wide"}});
  const std::vector<DeviceScore> scores = engine.calibrate();
  ASSERT_EQ(scores.size(), 3);
  for (const DeviceScore& score : scores) {
    EXPECT_THAT((std::array{score.launch_seconds, score.gb_per_second, score.gflop_per_second,
                            score.score()}),
                Each(AllOf(testing::Gt(0), testing::Lt(1e6))))
        << score.device;
    EXPECT_EQ(score.copy_gb_per_second.has_value(), score.device == "cuda:0");
  }
  EXPECT_EQ(scores[2].device, "wide");
  EXPECT_EQ(engine.stats().kernel_launches + engine.stats().cache_entries, 0);
}

TEST_F(OnTheHost, AMissingGpuIsAnErrorOnlyIfItWasNamed) {
  const ScopedVariable driver("KFUSE_CUDA_DRIVER", "no-such-driver.so");
  const Engine alone;
  EXPECT_TRUE(fails(ErrorCode::device_unavailable, {"no-such-driver.so"},
                    [&] { alone.set_selection({Strategy::prefer, "cuda:0"}); }));
  EXPECT_EQ(alone.selection(), SelectionConfig{});
  EXPECT_THAT(alone.explain(alone.tensor({1}) + 1), Not(HasSubstr("device:")));
  alone.set_selection({Strategy::fastest});
  EXPECT_THAT(
      alone.explain(alone.tensor({1}) + 1),
      AllOf(HasSubstr("device: cpu, because no other device"), HasSubstr("no-such-driver.so")));
}

/// For ops on one uint8 input: computes them for its 256 values, and looks each element up.
Executor table_executor(int& calls) {
  const auto run = [engine = Engine({}, {.threads = 1}), &calls](const OpList& list) {
    ++calls;
    const MemoryView& input = list.inputs[0];
    std::vector ops(list.ops.begin(), list.ops.end());
    for (experimental::Op& op : ops) op.shape = op.shape == input.shape ? Shape{256} : op.shape;
    const Tensor table = replay(engine, {.ops = ops, .results = list.results},
                                {engine.arange(0, 256, 1, DType::uint8)})[0];
    engine.eval_into(engine.borrow(list.outputs[0].as<double>(), input.shape),
                     take(table.copy(), astype(engine.borrow(input.as<std::uint8_t>(), input.shape),
                                               DType::int32)));
  };
  return {.name = "table", .ops = {"astype", "sin", "pow"}, .run = run};
}

TEST(Fastest, SettlesOnTheQuickerDeviceForSmallWorkAndForLarge) {
  const Engine engine(FusionConfig::fixed_limits(), {.threads = 1});
  int calls = 0;
  add_executor(engine, table_executor(calls));
  engine.set_selection({Strategy::fastest, "", {"cpu", "table"}});
  for (const std::size_t size : {4UL, 100'000UL}) {
    const Tensor x = engine.tensor(std::vector<std::uint8_t>(size, 3));
    const auto record = [&] {
      Tensor y = astype(x, DType::float64);
      for (int i = 0; i < 7; ++i) y = pow(1.5, sin(std::move(y)));
      return y;
    };
    double expected = 3;
    for (int i = 0; i < 7; ++i) expected = std::pow(1.5, std::sin(expected));
    for (int i = 0; i < 30; ++i) {
      if (i == 20) calls = 0;
      ASSERT_NEAR(record().to_vector<double>().back(), expected, 1e-12);
    }
    const WorkloadProfile work = engine.workloads({record()}).at(0);
    EXPECT_EQ(calls, size == 4 ? 0 : 10) << engine.explain(record());
    EXPECT_EQ(engine.performance_database().best_device(work), size == 4 ? "cpu" : "table");
    EXPECT_TRUE(engine.performance_database().find(work, size == 4 ? "table" : "cpu").has_value());
  }
}

/// Four executors, each of which one strategy should like best.
class Strategies : public OnTheHost {
 protected:
  Strategies() {
    const std::array<std::int64_t, 4> free_bytes = {1000, 9000, 1000, 1000};
    const std::array<double, 4> seconds = {1, 2, 3, 4};
    Figures figures;
    for (std::size_t i = 0; i < names.size(); ++i) {
      Executor executor = replaying_executor(names[i], &calls[i]);
      executor.memory = [free = free_bytes[i]] { return MemoryUse{free, 10000}; };
      executor.ops =
          i == 3 ? std::vector<std::string>{"exp"} : std::vector<std::string>{"exp", "sin"};
      executor.dtypes = {DType::float32};
      add_executor(engine, executor);
      figures.time(engine.workloads({exp(x)})[0], names[i], seconds[i])
          .time(engine.workloads({sin(x)})[0], names[i], 5 - seconds[i]);
    }
    figures.load_into(engine);
  }

  void use(Strategy strategy) const {
    engine.set_selection({strategy, "liked", names, {{"frugal", 10}}});
  }

  const std::vector<std::string> names = {"quick", "roomy", "frugal", "liked"};
  std::array<int, 4> calls{};
  const Tensor x = engine.tensor({0.0F, 0.0F});
};

TEST_F(Strategies, EachChoosesDifferentlyAndSaysWhy) {
  const std::array strategies = {Strategy::fastest, Strategy::balanced, Strategy::energy_efficient,
                                 Strategy::prefer};
  const std::array reasons = {"quick: 1000.00 ms measured in 5 runs", "with 90% of its memory free",
                              "at 10 W (stated)", "because it is preferred"};
  for (std::size_t i = 0; i < strategies.size(); ++i) {
    use(strategies[i]);
    EXPECT_EQ(choice_for(engine, exp(x)), names[i]);
    EXPECT_THAT(engine.explain(exp(x)), HasSubstr(reasons[i]));
    calls = {};
    EXPECT_THAT(exp(x).to_vector<float>(), ElementsAre(1, 1));
    for (std::size_t other = 0; other < calls.size(); ++other) EXPECT_EQ(calls[other], other == i);
  }
}

TEST_F(Strategies, FallBackToADeviceThatSupportsTheWorkOrSayWhyNoneDoes) {
  use(Strategy::prefer);
  EXPECT_THAT(engine.explain(sin(x)),
              AllOf(HasSubstr("device: frugal"), HasSubstr("liked: it does not support sin")));
  EXPECT_THAT(engine.explain(exp(engine.tensor({1.0}))), HasSubstr("it does not support float64"));
  EXPECT_THAT(
      engine.explain(exp(engine.tensor(std::vector<float>(500)))),
      AllOf(HasSubstr("device: roomy"), HasSubstr("it has 1000 bytes free, and this needs 4000")));
  const Tensor y = cos(x);
  EXPECT_TRUE(fails(ErrorCode::device_unavailable,
                    {"cos", "none can run this", "quick: it does not support cos"},
                    [&] { engine.eval(y); }));
  engine.set_selection({});
  EXPECT_THAT(numbers(y), ElementsAre(1, 1));
}

TEST_F(Strategies, AWriteInPlaceStaysWithItsTensor) {
  use(Strategy::prefer);
  Tensor y = engine.tensor({5.0F, 5.0F});
  engine.eval_into(y, exp(x));
  EXPECT_THAT(y.to_vector<float>(), ElementsAre(1, 1));
  EXPECT_THAT(calls, Each(0));
}

TEST_F(OnTheHost, AnotherDeviceIsTriedNowAndThenUnlessItIsHopeless) {
  std::array<int, 3> calls{};
  const std::vector<std::string> names = {"known", "new", "hopeless"};
  for (std::size_t i = 0; i < names.size(); ++i)
    add_executor(engine, replaying_executor(names[i], &calls[i]));
  // With a clock that ticks at each reading, every run takes one second.
  runtime::Handles::state(engine).instruments.clock = [now = 0.0]() mutable { return ++now; };
  const Tensor x = engine.tensor({1.0F});
  Figures().score("known", 8e-9).score("new", 2e-9).score("hopeless", 1e-10).load_into(engine);
  engine.set_selection({Strategy::fastest, "", names});
  for (int i = 0; i < 3; ++i) engine.eval(exp(x));
  EXPECT_THAT(calls, ElementsAre(3, 0, 0));
  EXPECT_THAT(engine.explain(exp(x)), HasSubstr("device: new, because it is being tried"));
  for (int i = 3; i < 63; ++i) engine.eval(exp(x));
  EXPECT_THAT(calls, ElementsAre(60, 3, 0));
  EXPECT_THAT(engine.explain(exp(x)), HasSubstr("device: new, because it is being tried again"));
}

TEST_F(OnTheHost, AnExecutorThatThrowsLeavesTheWorkPending) {
  bool broken = true;
  Executor executor = replaying_executor("flaky");
  executor.ops = {"exp"};
  executor.run = [&, run = executor.run](const OpList& list) {
    if (broken) throw std::runtime_error("lost the device");
    run(list);
  };
  add_executor(engine, executor);
  engine.set_selection({Strategy::prefer, "flaky", {"flaky"}});
  const Tensor y = exp(engine.tensor({0.0F}));
  EXPECT_TRUE(
      fails(ErrorCode::callback_failed, {"flaky", "lost the device"}, [&] { engine.eval(y); }));
  EXPECT_THAT(engine.performance_database().entries(), testing::IsEmpty());
  broken = false;
  EXPECT_EQ(y.item<float>(), 1);
}

TEST_F(OnTheHost, BadSelectionsAndExecutorsAreRefusedByName) {
  const std::vector<std::pair<SelectionConfig, std::string>> configs = {
      {{Strategy::prefer}, "preferred names no device"},
      {{Strategy::prefer, "metal"}, "preferred has \"metal\""},
      {{Strategy::prefer, "cpu", {"cuda:0"}}, "devices leaves out"},
      {{.devices = {"cuda:0x"}}, "devices has \"cuda:0x\""},
      {{.devices = {"cpu", "cpu"}}, "twice"},
      {{.watts = {{"cpu", nan}}}, "watts of cpu is nan"}};
  for (const auto& [config, part] : configs)
    EXPECT_TRUE(fails(ErrorCode::invalid_config, {part}, [&] { engine.set_selection(config); }));
  const auto run = [](const OpList&) {};
  add_executor(engine, {.name = "one", .run = run});
  const std::vector<std::pair<Executor, std::string>> executors = {
      {{.name = "one", .run = run}, "already"},
      {{.name = "cpu", .run = run}, "needs a name"},
      {{.name = "a", .version = 2, .run = run}, "version 2"},
      {{.name = "a", .ops = {"take"}, .run = run}, "lists the op \"take\""},
      {{.name = "a"}, "no run function"}};
  for (const auto& [executor, part] : executors)
    EXPECT_TRUE(
        fails(ErrorCode::invalid_argument, {part}, [&] { add_executor(engine, executor); }));
}

TEST_F(OnTheHost, TheStrategyCanChangeWhileOtherThreadsEvaluate) {
  add_executor(engine, replaying_executor("replay"));
  Figures().score("cpu", 1).score("replay", 1).load_into(engine);
  const Tensor x = in.values({1, 2});
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 300; ++i) ASSERT_THAT((x * i).to_vector<float>(), ElementsAre(i, 2 * i));
    });
  }
  for (int i = 0; i < 300; ++i)
    engine.set_selection({static_cast<Strategy>(i % 5), "replay", {"cpu", "replay"}});
}

TEST_F(OnTheHost, AWorkloadProfileComesFromTheKernel) {
  const Tensor x = engine.tensor(std::vector<float>(600), {20, 30});
  const WorkloadProfile pointwise = engine.workloads({x * x + 1}).at(0);
  EXPECT_THAT(pointwise, testing::FieldsAre("multiply, add", testing::Ne(0), 600, 4800, 0.25, 600));
  EXPECT_THAT(
      engine.workloads({sum(x, 1)}).at(0),
      testing::FieldsAre("sum", testing::Ne(pointwise.kernel_id), 600, 2480, 600.0 / 2480, 20));
  EXPECT_EQ(engine.stats().kernel_launches, 0);
}

class Database : public OnTheHost {
 protected:
  void write(const std::string& text) const { std::ofstream(path, std::ios::binary) << text; }
  [[nodiscard]] nlohmann::json saved(const Engine& from) const {
    from.performance_database().save(path);
    return nlohmann::json::parse(std::ifstream(path));
  }

  TemporaryFolder folder;
  const std::string path = folder.path / "database.json";
  const PerformanceDatabase database = engine.performance_database();
};

// Users keep these files. Every later release has to open this text, and lose nothing of it.
constexpr const char* version_1 = R"({"format": "kfuse performance database", "version": 1,
  "scores": [{"device": "cuda:0", "launch_seconds": 4e-6, "gb_per_second": 2900.5,
              "gflop_per_second": 25000.0, "copy_seconds": 8e-6, "copy_gb_per_second": 12.5}],
  "entries": [{"device": "cpu", "name": "softmax", "kernel_id": "fedcba9876543210", "runs": 7,
               "bytes": 4096, "seconds_per_byte": [0.5, 0.125, 0.25]}]})";

TEST_F(Database, Version1OpensWholeAsAnEditorMaySaveIt) {
  write("\xef\xbb\xbf// a note\r\n" + std::string(version_1));
  database.load(path);
  EXPECT_THAT(database.entries(),
              ElementsAre(testing::FieldsAre("cpu", "softmax", 0xfedcba9876543210, 7, 4096, 1024)));
  EXPECT_EQ(saved(engine), nlohmann::json::parse(version_1));
  database.clear();
  EXPECT_THAT(database.entries(), testing::IsEmpty());
  EXPECT_EQ(saved(engine)["scores"].size(), 1);
}

TEST_F(Database, IsFilledByRealRunsWhileSelectionIsOnAndSurvivesARoundTrip) {
  const Tensor x = engine.tensor(std::vector<float>(100));
  engine.eval(x + 1);
  EXPECT_THAT(database.entries(), testing::IsEmpty());
  engine.set_selection({Strategy::fastest, "", {"cpu"}});
  for (const std::int64_t size : {100, 70, 10}) engine.eval(slice(x, {{.stop = size}}) + 1);
  const PerformanceEntry entry =
      database.find(engine.workloads({slice(x, {{.stop = 90}}) + 1})[0], "cpu")
          .value_or(PerformanceEntry{});
  EXPECT_THAT(entry, testing::FieldsAre("cpu", "add", testing::_, 2, 560, testing::Gt(0)));
  EXPECT_EQ(database.entries().size(), 2);
  EXPECT_EQ(database.best_device(engine.workloads({x * 2})[0]), std::nullopt);
  const nlohmann::json first = saved(engine);
  unfused.performance_database().load(path);
  EXPECT_EQ(saved(unfused), first);
}

TEST_F(Database, ABadFileIsNamedWithItsFaultAndChangesNothing) {
  std::string many;
  for (int i = 0; i < 900'000; ++i) many += "{},";
  std::string zeros;
  for (int i = 0; i < 100; ++i) zeros += "0,";
  std::string devices;
  for (int i = 0; i < 1025; ++i) {
    devices += fmt::format(R"({{"device": "{}", "name": "", "kernel_id": "1", "runs": 1,)"
                           R"("bytes": 1, "seconds_per_byte": [1]}},)",
                           i);
  }
  const std::vector<std::array<std::string, 3>> edits = {
      {"\"entries\": [", "\"entries\": [" + devices, "over 1024 devices"},
      {"\"entries\": [", "\"entries\": [0,", "entry 1 must be an object"},
      {"0.125", zeros + "0", "entry 1 has over 64 values"},
      {"\"version\": 1", "\"version\": 1.5", "must be a whole number"},
      {"\"entries\": [", "\"entries\": [" + many, "entry 1 has no"},
      {"\"entries\": [", "\"entries\": [" + many + many, "over 1000000 objects"},
      {"0.125", std::string(65 << 20, ' '), "over 64 MiB"},
      {"\"version\": 1", "\"version\": 2", "its version is 2"},
      {"performance database", "monitor", "it is no kfuse performance database"},
      {"\"runs\": 7", "\"runs\": -7", "\"runs\" of entry 1 must be a whole number"},
      {"\"runs\": 7", R"("runs": 7, "rnus": 1)", "unknown key \"rnus\""},
      {"\"bytes\": 4096", "\"bytes\": 0", "\"bytes\" of entry 1 must be positive"},
      {"fedc", "xedc", "hexadecimal"},
      {"0.5, 0.125, 0.25", "", "1 to 5 numbers"},
      {"0.125", "[[0.125]]", "nested"},
      {"2900.5", "0", "\"gb_per_second\" of score 1 must be positive"},
      {"]}]}", "", "not valid JSON"}};
  for (const auto& [from, to, part] : edits) {
    std::string text = version_1;
    write(text.replace(text.find(from), from.size(), to));
    EXPECT_TRUE(fails(ErrorCode::invalid_argument, {path, part}, [&] { database.load(path); }));
  }
  EXPECT_EQ(saved(engine)["scores"].size() + database.entries().size(), 0);
  for (const std::string& bad : {path + "/missing", folder.path.string()}) {
    EXPECT_TRUE(fails(ErrorCode::io_failed, {bad}, [&] { database.load(bad); }));
    EXPECT_TRUE(fails(ErrorCode::io_failed, {bad}, [&] { database.save(bad); }));
  }
}

TEST_F(Database, KeepsTheKernelsThatRanLastOnceItIsFull) {
  Figures().score("cpu", 1).load_into(engine);
  engine.set_selection({Strategy::fastest, "", {"cpu"}});
  for (std::uint64_t id = 1; id <= 20'000; ++id)
    engine.submit({.name = "mine", .kernel_id = id, .seconds = 1, .elements = 1, .bytes = 8});
  EXPECT_LE(database.entries().size(), 16384);
  EXPECT_EQ(database.best_device({.kernel_id = 20'000, .bytes = 8}), "cpu");
  EXPECT_EQ(database.best_device({.kernel_id = 1, .bytes = 8}), std::nullopt);
}

TEST_F(Database, AWholeNumberMayBeWrittenAsAFloat) {
  std::string text = version_1;
  const std::string version = "\"version\": 1";
  write(text.insert(text.find(version) + version.size(), ".0"));
  database.load(path);
  EXPECT_EQ(database.entries().at(0).runs, 7);
}

}  // namespace
}  // namespace kfuse::test
