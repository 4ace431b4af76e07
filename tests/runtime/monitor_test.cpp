#include "tests/support/clock.hpp"
#include "tests/support/support.hpp"

#include <kfuse/kfuse.h>

#include <nlohmann/json.hpp>

#include <cmath>

// Most of these read a figure that must be there, and throw if it is not.
// NOLINTBEGIN(bugprone-unchecked-optional-access)

namespace kfuse::test {
namespace {

using testing::DoubleNear;
using testing::IsEmpty;
using testing::Optional;
using testing::Pair;

constexpr double us = 1e-6;

using Kinds = std::vector<std::pair<AlertType, Severity>>;

Kinds take_kinds(const Monitor& monitor) {
  Kinds kinds;
  for (const Alert& alert : monitor.take_alerts()) kinds.emplace_back(alert.type, alert.severity);
  return kinds;
}

const auto slowdown = Pair(AlertType::unexpected_slowdown, Severity::info);
const auto degraded = Pair(AlertType::degradation, Severity::warning);
const auto critical = Pair(AlertType::degradation, Severity::critical);

/// Real launches, that take as long as the test says.
class Monitoring : public testing::Test {
 protected:
  Monitoring() {
    clock.install(engine);
    monitor.start();
  }

  void launch(int count, double seconds, std::int64_t elements = 1024) {
    const Tensor x = engine.tensor(std::vector<float>(static_cast<std::size_t>(elements)));
    clock.step = seconds;
    for (int i = 0; i < count; ++i) engine.eval(x + 1);
    clock.step = 0;
  }
  KernelWindow window() { return monitor.windows().at(0); }

  FakeClock clock;
  Engine engine;
  Monitor monitor{engine, {.sustain_seconds = 0}};
};

TEST_F(Monitoring, AWindowHasStatisticsFromFiveSamplesAndKeepsAHundred) {
  for (const double seconds : {1, 2, 3, 4}) launch(1, seconds * us);
  EXPECT_EQ(window().count, 4);
  EXPECT_FALSE(window().mean_seconds || window().throughput.gb_per_second);
  EXPECT_FALSE(monitor.predicted_seconds("add", "cpu", 1024));
  launch(1, 5 * us);
  EXPECT_THAT(window().mean_seconds, Optional(DoubleNear(3 * us, 1e-12)));
  EXPECT_THAT(window().min_seconds, Optional(DoubleNear(1 * us, 1e-12)));
  EXPECT_THAT(window().max_seconds, Optional(DoubleNear(5 * us, 1e-12)));
  EXPECT_THAT(window().stddev_seconds, Optional(DoubleNear(std::sqrt(2.5) * us, 1e-12)));
  EXPECT_THAT(window().throughput.gb_per_second, Optional(DoubleNear(8.192 / 3, 1e-5)));
  EXPECT_THAT(window().throughput.estimated_gflop_per_second,
              Optional(DoubleNear(1.024 / 3, 1e-5)));
  EXPECT_FALSE(window().estimated_occupancy);
  launch(100, 2 * us);
  EXPECT_EQ(window().count, 100);
  EXPECT_THAT(window().max_seconds, Optional(DoubleNear(2 * us, 1e-12)));
  monitor.set_options({.window_samples = 3, .min_samples = 2});
  launch(2, us);
  EXPECT_TRUE(window().mean_seconds);
  launch(9, us);
  EXPECT_EQ(window().count, 3);
}

TEST_F(Monitoring, KernelsDevicesAndSizeClassesHaveWindowsOfTheirOwn) {
  for (const std::int64_t elements : {1023, 1024, 2047, 2048}) launch(1, us, elements);
  engine.eval(engine.tensor(std::vector<double>(1024)) + 1);
  engine.submit(
      {.name = "add", .kernel_id = window().kernel_id, .device = "metal", .elements = 1024});
  std::vector<std::string> seen;
  for (const KernelWindow& each : monitor.windows())
    seen.push_back(fmt::format("{} {} {} {}", each.name, each.device, each.size_class, each.count));
  EXPECT_THAT(seen,
              testing::UnorderedElementsAre("add cpu 512 1", "add cpu 1024 2", "add cpu 2048 1",
                                            "add cpu 1024 1", "add metal 1024 1"));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"both named", "kernel_id"},
                    [&] { std::ignore = monitor.predicted_seconds("add", "cpu", 1); }));
}

TEST_F(Monitoring, EachTrend) {
  launch(9, 100 * us);
  EXPECT_EQ(window().trend, Trend::insufficient);
  launch(1, 100 * us);
  EXPECT_EQ(window().trend, Trend::stable);
  launch(5, 104 * us);
  EXPECT_EQ(window().trend, Trend::stable);
  launch(5, 110 * us);
  EXPECT_EQ(window().trend, Trend::degrading);
  launch(5, 104 * us);
  EXPECT_EQ(window().trend, Trend::improving);
  monitor.set_options({.trend_change = 0.1});
  EXPECT_EQ(window().trend, Trend::stable);
}

TEST_F(Monitoring, DegradationRingsOnceAndAgainWhenItBecomesCritical) {
  launch(500, 100 * us);
  launch(100, 115 * us);
  EXPECT_THAT(take_kinds(monitor), IsEmpty());
  launch(100, 130 * us);
  EXPECT_THAT(take_kinds(monitor), ElementsAre(degraded));
  const double start = clock.now;
  launch(100, 250 * us);
  const std::vector<Alert> alerts = monitor.take_alerts();
  ASSERT_EQ(alerts.size(), 1);
  EXPECT_EQ(alerts[0].severity, Severity::critical);
  EXPECT_EQ(alerts[0].name, "add");
  EXPECT_EQ(alerts[0].kernel_id, window().kernel_id);
  EXPECT_EQ(alerts[0].device, "cpu");
  EXPECT_EQ(alerts[0].elements, 1024);
  EXPECT_EQ(alerts[0].message,
            "add on cpu at 1024 elements: even the quick ones of the last 50 launches take 2.50 "
            "times the usual 100 us");
  EXPECT_GT(alerts[0].time_seconds, start);
  EXPECT_LT(alerts[0].time_seconds, clock.now);
}

TEST_F(Monitoring, AnAlertRingsAgainOnlyAfterARecoveryAndAQuietTime) {
  const auto relapse = [&] {
    launch(50, 150 * us);
    launch(300, 100 * us);
    return take_kinds(monitor);
  };
  launch(300, 100 * us);
  EXPECT_THAT(relapse(), ElementsAre(degraded));
  EXPECT_THAT(relapse(), IsEmpty());
  clock.now += 60;
  launch(50, 150 * us);
  EXPECT_THAT(take_kinds(monitor), ElementsAre(degraded));
  clock.now += 60;
  EXPECT_THAT(relapse(), IsEmpty()) << "it had not recovered";
}

TEST_F(Monitoring, ASlowSlideIsNoticed) {
  for (int step = 0; step < 200; ++step) launch(step == 0 ? 2000 : 20, (100 + step) * us);
  EXPECT_THAT(take_kinds(monitor), testing::Contains(degraded));
}

TEST_F(Monitoring, OneSlowLaunchOrAShortBurstIsNoDegradation) {
  launch(200, 100 * us);
  launch(1, 290 * us);
  EXPECT_THAT(take_kinds(monitor), IsEmpty());
  launch(1, 1000 * us);
  EXPECT_THAT(take_kinds(monitor), ElementsAre(slowdown));
  clock.now += 60;
  launch(20, 1000 * us);
  launch(200, 100 * us);
  EXPECT_THAT(take_kinds(monitor), IsEmpty());
}

TEST_F(Monitoring, SizesWithinAClassRaiseNothing) {
  for (const bool follows_the_size : {true, false}) {
    for (const std::int64_t elements : {1024, 2047, 1024, 1500}) {
      launch(5, (follows_the_size ? static_cast<double>(elements) : 100) * us, elements);
      if (window().count >= 10) {
        EXPECT_EQ(window().trend, Trend::stable);
      }
      launch(200, (follows_the_size ? static_cast<double>(elements) : 100) * us, elements);
    }
    EXPECT_THAT(take_kinds(monitor), IsEmpty());
    monitor.clear();
  }
}

TEST_F(Monitoring, HighVariation) {
  monitor.set_options({.max_variation = 0.3});
  const auto swing = [&](double by) {
    for (int i = 0; i < 100; ++i) {
      for (const double factor : {1 - by, 1.0, 1 + by}) launch(1, factor * 100 * us);
    }
    return take_kinds(monitor);
  };
  EXPECT_THAT(swing(0.3), IsEmpty());
  EXPECT_THAT(swing(0.6), ElementsAre(Pair(AlertType::high_variation, Severity::info)));
}

TEST_F(Monitoring, LowBandwidthIsJudgedByThePeakAndSparesShortAndComputeBoundLaunches) {
  monitor.set_options({.min_bandwidth_share = 0.2});
  engine.set_peak("cpu", {0.1, 1000});
  launch(100, 200 * us);  // 0.041 GB/s.
  EXPECT_THAT(take_kinds(monitor), IsEmpty());
  engine.set_peak("cpu", {1, 0.01});
  launch(100, 200 * us);
  EXPECT_THAT(take_kinds(monitor), IsEmpty());
  engine.set_peak("cpu", {1, 1000});
  launch(100, 90 * us, 8);
  EXPECT_THAT(take_kinds(monitor), IsEmpty());
  launch(1000, 200 * us);
  EXPECT_THAT(take_kinds(monitor), ElementsAre(Pair(AlertType::low_bandwidth, Severity::warning)));
}

TEST(Monitor, MeasuresNoPeakAndTakesNoTensorMemory) {
  FakeClock clock{.step = 1};
  CountingAllocator allocator;
  const Engine engine({}, allocator.options());
  clock.install(engine);
  const Monitor monitor(engine, {.min_bandwidth_share = 0.2});
  const Monitor::Scope scope(monitor);
  for (int i = 0; i < 10; ++i) engine.eval(engine.arange(100));
  EXPECT_FALSE(monitor.windows().at(0).throughput.bandwidth_share);
  EXPECT_THAT(monitor.to_json(), Not(HasSubstr("\"bandwidth_share")));
  EXPECT_THAT(take_kinds(monitor), IsEmpty());
  EXPECT_EQ(allocator.requests.size(), 10);

  engine.set_peak("cpu", {1, 1});
  for (int i = 0; i < 5; ++i) engine.eval(engine.arange(100));
  EXPECT_THAT(take_kinds(monitor), ElementsAre(Pair(AlertType::low_bandwidth, Severity::warning)));
}

TEST_F(Monitoring, LowOccupancyOfAHostsOwnKernels) {
  monitor.set_options({.min_occupancy = 0.5});
  const auto submit = [&](const char* name, double seconds, double occupancy) {
    for (int i = 0; i < 100; ++i)
      engine.submit(
          {.name = name, .device = "metal", .seconds = seconds, .estimated_occupancy = occupancy});
    return take_kinds(monitor);
  };
  EXPECT_THAT(submit("full", 500 * us, 0.5), IsEmpty());
  EXPECT_THAT(window().estimated_occupancy, Optional(0.5));
  EXPECT_THAT(submit("tiny", 5 * us, 0.01), IsEmpty());
  EXPECT_THAT(submit("thin", 500 * us, 0.4),
              ElementsAre(Pair(AlertType::low_occupancy, Severity::info)));
}

TEST_F(OnTheGpu, AKernelThatCannotFillTheDeviceRaisesLowOccupancy) {
  const Monitor monitor(engine, {.min_occupancy = 0.5, .short_launch_seconds = 0});
  std::vector<AlertType> heard;
  monitor.on_alert([&](const Alert& alert) { heard.push_back(alert.type); });
  const Tensor x = in.random({32});
  monitor.start();
  for (int i = 0; i < 10; ++i) engine.eval(exp(x));
  engine.synchronize();
  EXPECT_THAT(heard, ElementsAre(AlertType::low_occupancy));
}

TEST_F(Monitoring, ACallbackMayThrowOrUseTheEngineAndTheMonitor) {
  int calls = 0;
  monitor.on_alert([&](const Alert& alert) {
    ++calls;
    EXPECT_EQ(sum(engine.arange(5)).item<std::int64_t>(), 10);
    engine.synchronize();
    EXPECT_FALSE(monitor.windows().empty());
    if (alert.type == AlertType::unexpected_slowdown) throw std::runtime_error("pager is down");
    monitor.on_alert(nullptr);
  });
  launch(100, 100 * us);
  launch(1, 400 * us);
  EXPECT_EQ(calls, 1);
  const std::vector<Alert> alerts = monitor.take_alerts();
  ASSERT_EQ(alerts.size(), 2);
  EXPECT_EQ(alerts[1].type, AlertType::callback_failed);
  EXPECT_THAT(alerts[1].message, HasSubstr("pager is down"));
  launch(50, 150 * us);
  launch(50, 250 * us);
  EXPECT_EQ(calls, 2);
  EXPECT_THAT(take_kinds(monitor), ElementsAre(degraded, critical));
}

TEST_F(Monitoring, LiveMetricsPredictionsAndJson) {
  EXPECT_FALSE(monitor.metrics().gb_per_second);
  launch(1, us);
  monitor.clear();
  launch(9, 8.192 * us);
  launch(1, 4.096 * us);
  const LiveMetrics metrics = monitor.metrics();
  EXPECT_EQ(metrics.operations, 10);
  EXPECT_NEAR(metrics.busy_seconds, 77.824 * us, 1e-10);
  EXPECT_NEAR(metrics.utilization, 0.5, 1e-6);
  EXPECT_NEAR(metrics.operations_per_second, 10 / (2 * 77.824 * us), 1);
  EXPECT_NEAR(metrics.gb_per_second.value(), 1.1, 1e-6);
  EXPECT_NEAR(metrics.estimated_gflop_per_second.value(), 1.1 / 8, 1e-6);

  launch(5, 20.192 * us, 4096);
  launch(1, us, 2);
  monitor.set_options({.quiet_seconds = 1});
  for (const auto& [elements, expected] : {std::pair(1024, 8.192), {2048, 12.192}, {8192, 40.384}})
    EXPECT_NEAR(monitor.predicted_seconds("add", "cpu", elements).value() / us, expected, 1e-5);
  EXPECT_FALSE(monitor.predicted_seconds("add", "cuda:0", 1024));

  const auto exported = nlohmann::json::parse(monitor.to_json());
  EXPECT_EQ(exported["version"], 1);
  EXPECT_EQ(exported["options"]["quiet_seconds"], 1);
  EXPECT_EQ(exported["metrics"]["operations"], 16);
  ASSERT_EQ(exported["windows"].size(), 3);
  for (const auto& each : exported["windows"]) {
    EXPECT_EQ(each.contains("mean_seconds"), each["count"] >= 5);
    EXPECT_EQ(each["trend"], each["count"] == 10 ? "improving" : "insufficient");
  }
  monitor.clear();
  EXPECT_THAT(monitor.windows(), IsEmpty());
  EXPECT_EQ(monitor.metrics().operations, 0);
}

TEST_F(Monitoring, WindowsAndAlertsAreBoundedAndKeepWhatMatters) {
  monitor.set_options(
      {.window_samples = 2, .min_samples = 1, .sustain_seconds = 0, .min_occupancy = 0.5});
  engine.submit({.name = "hot", .seconds = 1});
  engine.submit({.name = "hot", .seconds = 2.5});
  for (int i = 0; i < 5000; ++i) {
    engine.submit({.name = std::to_string(i), .seconds = 1, .estimated_occupancy = 0});
    if (i % 100 == 0) engine.submit({.name = "hot", .seconds = 1});
  }
  const std::vector<KernelWindow> windows = monitor.windows();
  EXPECT_LE(windows.size(), 4096);
  EXPECT_EQ(std::ranges::find(windows, "hot", &KernelWindow::name)->count, 2);
  EXPECT_EQ(monitor.metrics().dropped_alerts, 5001 - 1024);
  const Kinds kinds = take_kinds(monitor);
  EXPECT_EQ(kinds.size(), 1024);
  EXPECT_THAT(kinds[0], critical);
}

TEST_F(Monitoring, BadOptionsNameTheirField) {
  const auto refused = [&](const char* field, const MonitorOptions& options) {
    return fails(ErrorCode::invalid_config, {field}, [&] { monitor.set_options(options); });
  };
  EXPECT_TRUE(refused("window_samples", {.window_samples = 0}));
  EXPECT_TRUE(refused("min_samples", {.min_samples = 101}));
  EXPECT_TRUE(refused("critical_ratio", {.degradation_ratio = 3}));
  EXPECT_TRUE(refused("min_lost_share", {.min_lost_share = 10}));
  EXPECT_TRUE(refused("min_occupancy", {.min_occupancy = 50}));
  EXPECT_TRUE(refused("max_variation", {.max_variation = nan}));
  EXPECT_EQ(monitor.options().window_samples, 100);
}

/// A host's loop of kernels, one after another, under a monitor with the default options.
class MonitoredLoop : public testing::Test {
 protected:
  MonitoredLoop() { monitor.start(); }

  /// `slowness` gives each launch's time over its usual one, from its kernel's place.
  Kinds run_for(double seconds, const std::function<double(std::size_t)>& slowness) {
    for (const double end = now + seconds; now < end;) {
      for (std::size_t i = 0; i < usual_seconds.size(); ++i) {
        const double taken = usual_seconds[i] * slowness(i);
        engine.submit({.name = std::to_string(i),
                       .start_seconds = now,
                       .seconds = taken,
                       .elements = 1000,
                       .bytes = 8,
                       .estimated_occupancy = 0.1});
        now += taken;
      }
    }
    return take_kinds(monitor);
  }
  Kinds run_for(double seconds, double slowness = 1) {
    return run_for(seconds, [&](std::size_t) { return slowness; });
  }

  std::vector<double> usual_seconds = {2000 * us};
  double now = 0;
  Engine engine;
  Monitor monitor{engine};
};

TEST_F(MonitoredLoop, NoiseAndBusyNeighboursRaiseNothing) {
  usual_seconds = {1500 * us, 400 * us, 100 * us};
  engine.set_peak("cpu", {100, 100});
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto with_noise = [&](double level) {
    return [&random, level](std::size_t) {
      const double preempted = random() % 200 == 0 ? 30 : 1;
      return level * preempted * (1 + static_cast<double>(random() % 100) / 100);
    };
  };
  for (int round = 0; round < 3; ++round) {
    EXPECT_THAT(run_for(3, with_noise(1)), IsEmpty());
    EXPECT_THAT(run_for(1, with_noise(1.8)), IsEmpty());
  }
}

TEST_F(MonitoredLoop, ADegradationMustLastAndTheWorseTheLessLong) {
  run_for(5);
  EXPECT_THAT(run_for(1.9, 1.5), IsEmpty());
  EXPECT_THAT(run_for(0.5, 1.5), ElementsAre(degraded));
  monitor.clear();
  run_for(5);
  EXPECT_THAT(run_for(0.5, 3), IsEmpty());
  EXPECT_THAT(run_for(0.5, 3), ElementsAre(critical));
  EXPECT_THAT(run_for(5, 3), IsEmpty());
}

TEST_F(MonitoredLoop, ASlowdownSoonAfterTheStartIsCaught) {
  run_for(0.2);
  EXPECT_THAT(run_for(3, 1.5), ElementsAre(degraded));
}

TEST_F(MonitoredLoop, ALoopOfLongStepsRingsWithinTwentyOfThem) {
  usual_seconds = {0.25};
  run_for(25);
  EXPECT_THAT(run_for(5 * 0.375, 1.5), IsEmpty());
  run_for(5);
  EXPECT_THAT(run_for(20 * 0.375, 1.5), ElementsAre(degraded));
}

TEST_F(MonitoredLoop, OnlyAKernelThatCostsTheProgramTimeRings) {
  usual_seconds = {2000 * us, 20 * us};
  run_for(3);
  EXPECT_THAT(run_for(3, [](std::size_t i) { return i == 1 ? 3 : 1; }), IsEmpty());
  EXPECT_THAT(run_for(2, [](std::size_t i) { return i == 1 ? 100 : 1; }), ElementsAre(critical));
}

TEST_F(MonitoredLoop, SmallKernelsThatSlowDownTogetherRing) {
  usual_seconds.assign(20, 500 * us);
  run_for(2);
  EXPECT_EQ(run_for(4, 1.5), Kinds(20, {AlertType::degradation, Severity::warning}));
}

TEST_F(MonitoredLoop, OneLaunchRingsOnlyIfItHoldsTheProgramUp) {
  run_for(1);
  EXPECT_THAT(run_for(us, 50), IsEmpty());
  EXPECT_THAT(run_for(us, 500), ElementsAre(slowdown));
}

TEST_F(OnTheGpu, ASteadyWorkloadIsNeverCriticalAndAThreefoldSlowdownIs) {
  if (stand_in_controls() != nullptr) GTEST_SKIP() << "the stand-in's speed means nothing";
  const Tensor x = engine.full({8192, 1024}, 1.0);
  engine.eval(x);
  int repeats = 1;
  const auto work = [&](const ExternalCall&) {
    for (int i = 0; i < repeats; ++i)
      unfused.eval(exp(unfused.borrow(x.memory().as<float>(), x.shape())));
  };
  const Monitor monitor(engine);
  monitor.start();
  const auto launch = [&](int count) {
    for (int i = 0; i < count; ++i) {
      engine.eval(softmax(x));
      engine.eval(engine.call({"work", nullptr, work}, {}, {{{1}}}));
    }
    engine.synchronize();
    return take_kinds(monitor);
  };
  EXPECT_THAT(launch(10'000), Not(testing::Contains(critical)));
  repeats = 3;
  EXPECT_THAT(launch(10'000), testing::Contains(critical).Times(1));
}

TEST(CApiProfiling, TheMonitor) {
  kfuse_engine* engine = nullptr;
  kfuse_monitor* monitor = nullptr;
  kfuse_monitor_options options{sizeof options};
  ASSERT_EQ(kfuse_engine_create(nullptr, nullptr, &engine), KFUSE_OK);
  EXPECT_EQ(kfuse_monitor_create(engine, &options, &monitor), KFUSE_INVALID_CONFIG);
  kfuse_monitor_options_default(&options, sizeof options);
  options.window_samples = 10;
  options.sustain_seconds = 0;
  ASSERT_EQ(kfuse_monitor_create(engine, &options, &monitor), KFUSE_OK);
  std::string seen;
  const auto note_alert = [](void* text, const kfuse_alert* alert) {
    *static_cast<std::string*>(text) +=
        fmt::format("{} {} {}; ", alert->name, alert->type, alert->severity);
  };
  const auto note_window = [](void* text, const kfuse_kernel_window* w) {
    *static_cast<std::string*>(text) +=
        fmt::format("{} {} {} {}; ", w->count, w->trend, w->mean_seconds, w->estimated_occupancy);
  };
  kfuse_monitor_on_alert(
      monitor, note_alert, [](void* text) { *static_cast<std::string*>(text) += "released"; },
      &seen);
  kfuse_monitor_start(monitor);
  kfuse_launch_record own{sizeof own};
  kfuse_launch_record_default(&own, sizeof own);
  own.name = "own";
  own.elements = 8;
  for (int i = 0; i < 10; ++i) {
    own.seconds = i < 5 ? 2 : 5;
    EXPECT_EQ(kfuse_engine_submit(engine, &own), KFUSE_OK);
  }
  kfuse_monitor_windows(monitor, note_window, &seen);
  kfuse_monitor_take_alerts(monitor, note_alert, &seen);
  kfuse_live_metrics metrics{sizeof metrics};
  EXPECT_EQ(kfuse_monitor_metrics(monitor, &metrics), KFUSE_OK);
  EXPECT_EQ(metrics.operations, 10);
  EXPECT_TRUE(std::isnan(metrics.gb_per_second));
  double seconds = 0;
  EXPECT_EQ(kfuse_monitor_predicted_seconds(monitor, "own", "cpu", 16, 0, &seconds), KFUSE_OK);
  EXPECT_EQ(seconds, 4);
  char* exported = nullptr;
  ASSERT_EQ(kfuse_monitor_to_json(monitor, &exported), KFUSE_OK);
  EXPECT_THAT(exported, HasSubstr("\"window_samples\": 10"));
  kfuse_string_free(exported);
  kfuse_engine_free(engine);
  kfuse_monitor_free(monitor);
  EXPECT_EQ(seen, "own 0 2; 10 3 3.5 nan; own 0 2; released");
}

}  // namespace
}  // namespace kfuse::test

// NOLINTEND(bugprone-unchecked-optional-access)
