// The host captures a stream into a CUDA graph, and launches that when it likes.

#include "tests/support/streams.hpp"

#include <thread>

namespace kfuse::test {
namespace {

testing::AssertionResult refused_in_capture(const char* action, const std::function<void()>& work) {
  return fails(ErrorCode::invalid_argument, {action, "captured into a CUDA graph"}, work);
}

TEST_F(OnTheGpu, AGraphComputesAfreshAtEachLaunch) {
  for (const bool blocking : {false, true}) {
    const OnAStream on(engine, blocking);
    auto* memory = reinterpret_cast<float*>(on.host.allocate(8));
    // It is still queued on another stream, and nothing has been compiled for this one.
    const Tensor weights = evaluated(engine, in.values({1, 10}) * 2);
    Tensor total = in.values({0, 0});
    Tensor y;
    const HostGraph graph(on, [&] {
      y = evaluated(engine, engine.borrow(memory, {2}) * weights);
      engine.eval_into(total, total + y);
    });
    for (const float step : {1.0F, 2.0F, 3.0F}) {
      on.host.write(memory, {step, -step}, on.stream);
      graph.launch();
      // On the default stream, which has to wait again after each launch.
      EXPECT_THAT(y.to_vector<float>(), ElementsAre(2 * step, -20 * step));
    }
    EXPECT_THAT(numbers(total), ElementsAre(12, -120));
    on.host.free(memory);
  }
}

TEST_F(OnTheGpu, AGraphKeepsItsKernelsAndItsMemory) {
  CachingAllocator allocator;
  for (const EngineOptions& options : {EngineOptions{}, allocator.options()}) {
    const Engine small = make_engine(Machine::cuda, FusionConfig{}.with_cache_size(1), options);
    const OnAStream on(small);
    Tensor x = small.tensor(std::vector<float>(40'000, 1));
    Tensor y;
    const HostGraph graph(on, [&] {
      // A temporary, an input that is let go, and a split's partials.
      const Tensor doubled = evaluated(small, std::move(x) * 2);
      y = evaluated(small, sum(doubled));
    });
    // These would take the same blocks, and they evict both kernels.
    const Tensors others = on([&] {
      return Tensors{evaluated(small, small.full({40'000}, 5.0)),
                     evaluated(small, small.full({40'000}, 7.0))};
    });
    on([&] { small.synchronize(); });
    small.trim();
    graph.launch();
    EXPECT_EQ(y.item<float>(), 80'000);
    EXPECT_THAT(numbers(others[0] + others[1]), testing::Each(12));
  }
}

TEST_F(OnTheStandIn, WhatAGraphKeptGoesAfterItsLastLaunch) {
  engine.set_config(FusionConfig{}.with_cache(false));
  const OnAStream on(engine);
  auto* memory = reinterpret_cast<float*>(on.host.allocate(8));
  const stand_in::Census before = driver->census();
  int releases = 0;
  {
    const HostGraph graph(
        on, [&] { engine.eval(engine.borrow(memory, {2}, {}, [&] { ++releases; }) + 1); });
    on([&] { engine.synchronize(); });
    graph.launch();
  }
  engine.synchronize();
  EXPECT_EQ(releases, 0);
  EXPECT_EQ(driver->census().modules, before.modules + 1);
  on([&] { engine.synchronize(); });
  EXPECT_EQ(releases, 1);
  EXPECT_EQ(driver->census().modules, before.modules);
  on([&] { engine.synchronize(); });
  EXPECT_EQ(driver->census().allocations, before.allocations);
  on.host.free(memory);
}

TEST_F(OnTheStandIn, AGraphsTemporariesShareMemory) {
  const OnAStream on(engine);
  Tensor y = in.values({0, 1});
  const std::int64_t before = driver->census().allocations;
  const HostGraph graph(on, [&] {
    for (int step = 0; step < 100; ++step) y = evaluated(engine, y + 1);
  });
  EXPECT_EQ(driver->census().allocations, before + 2);
  graph.launch();
  graph.launch();
  EXPECT_THAT(numbers(y), ElementsAre(100, 101));
}

TEST_F(OnTheGpu, AGraphOutlivesItsEngine) {
  const CudaHost host;
  void* stream = host.make_stream();
  auto* memory = reinterpret_cast<float*>(host.allocate(4));
  int releases = 0;
  {
    std::optional<HostGraph> graph;
    {
      const Engine brief = make_engine(Machine::cuda);
      const Tensor table = brief.tensor({3.0F, 4.0F});
      graph.emplace(stream, [&] {
        const Context::Scope scope(brief.make_context(Device::cuda(), stream));
        brief.eval_into(brief.borrow(memory, {1}, {}, [&] { ++releases; }),
                        take(table, brief.arange(1, 2), 0) * 2);
      });
    }
    graph->launch();
    float result = 0;
    host.read(&result, memory, 4, stream);
    EXPECT_EQ(result, 8);
  }
  // Closing another engine frees the rest, but what the callback uses might be gone by now.
  make_engine(Machine::cuda);
  EXPECT_EQ(releases, 0);
  host.free(memory);
  host.destroy_stream(stream);
}

TEST_F(OnTheGpu, StreamsOfOneCaptureFollowEachOther) {
  const CudaHost host;
  const std::array streams = {host.make_stream(), host.make_stream(), host.make_stream()};
  const auto join = [&](void* earlier, void* later) {
    void* event = nullptr;
    host.call("cuEventCreate", &event, 0U);
    host.call("cuEventRecord", event, earlier);
    host.call("cuStreamWaitEvent", later, event, 0U);
    host.call("cuEventDestroy_v2", event);
  };
  const auto on = [&](const Context& context, const std::function<Tensor()>& record) {
    const Context::Scope scope(context);
    return evaluated(engine, record());
  };
  const Tensor x = in.values({1, 2});
  {
    const Context first = engine.make_context(Device::cuda(), streams[0]);
    const Context second = engine.make_context(Device::cuda(), streams[1]);
    Tensor y;
    const HostGraph graph(streams[0], [&] {
      join(streams[0], streams[1]);
      join(streams[0], streams[2]);
      // One of the three has a context only for the moment.
      const Tensor a = on(engine.make_context(Device::cuda(), streams[2]), [&] { return x + 1; });
      const Tensor b = on(second, [&] { return x * 10; });
      y = on(first, [&] { return a + b; });
      join(streams[1], streams[0]);
      join(streams[2], streams[0]);
    });
    graph.launch();
    EXPECT_THAT(numbers(y), ElementsAre(12, 23));
  }
  for (void* stream : streams) host.destroy_stream(stream);
}

TEST_F(OnTheGpu, WhatACaptureCannotDoIsRefusedAndLeavesItWhole) {
  const OnAStream on(engine);
  const OnAStream other(engine);
  const Tensor x = in.values({1, 2});
  Tensor y;
  const HostGraph graph(on, [&] {
    y = evaluated(engine, x + 1);
    EXPECT_TRUE(refused_in_capture("Reading", [&] { return y.to_vector<float>(); }));
    EXPECT_TRUE(refused_in_capture("Reading", [&] { return y.to_device(Device::cpu()); }));
    EXPECT_TRUE(refused_in_capture("Copying", [&] { return engine.tensor({1.0F}); }));
    EXPECT_TRUE(refused_in_capture("Waiting", [&] { engine.synchronize(); }));
    EXPECT_TRUE(refused_in_capture("Measuring", [&] { cuda::measure({x * 2}); }));
    EXPECT_TRUE(refused_in_capture("Timer", [&] { Timer(engine.context()).start(); }));
    EXPECT_TRUE(
        refused_in_capture("outside its capture", [&] { other([&] { engine.eval(-y); }); }));
  });
  graph.launch();
  EXPECT_THAT(numbers(y), ElementsAre(2, 3));
}

TEST_F(OnTheGpu, AContextThatEndsInACaptureReportsItsEarlierWork) {
  const CudaHost host;
  void* stream = host.make_stream();
  const Tensor x = in.values({1, 2});
  auto scope = std::make_unique<Context::Scope>(engine.make_context(Device::cuda(), stream));
  const Tensor earlier = evaluated(engine, x + 1);
  host.call("cuStreamSynchronize", stream);
  const HostGraph graph(stream, [&] { scope.reset(); });
  EXPECT_TRUE(refused_in_capture("Ending a Context", [&] { engine.synchronize(); }));
  host.destroy_stream(stream);
}

TEST_F(OnTheGpu, CleanUpsAndOtherThreadsDoNotSpoilACapture) {
  for (const bool blocking : {false, true}) {
    engine.set_config(FusionConfig{}.with_cache_size(1));
    const OnAStream on(engine, blocking);
    const OnAStream other(engine);
    const Tensor x = in.values({1, 2});
    const Tensor theirs = other([&] { return in.values({5}); });
    int releases = 0;
    Tensors dropped = {engine.borrow(x.memory().as<float>(), {2}, {}, [&] { ++releases; }),
                       evaluated(engine, x * 3)};
    on([&] { dropped.push_back(evaluated(engine, dropped[0] + dropped[1])); });
    std::optional unrelated = make_engine(Machine::cuda);
    Tensor y;
    const HostGraph graph(on, [&] {
      dropped.clear();
      unrelated.reset();
      y = evaluated(engine, -x);
      std::ignore = engine.stats();
      std::jthread([&] { other([&] { EXPECT_EQ(square(theirs).item<float>(), 25); }); });
    });
    graph.launch();
    EXPECT_THAT(numbers(y), ElementsAre(-1, -2));
    engine.synchronize();
    EXPECT_EQ(releases, 1);
  }
}

TEST_F(OnTheGpu, ABadIndexInAGraphIsReportedAfterEachLaunch) {
  const OnAStream on(engine);
  const Tensor x = in.values({1, 2});
  const Tensor bad = in.values({5}, DType::int64);
  Tensor y;
  const HostGraph graph(on, [&] { std::ignore = (y = take(x, bad, 0)).memory(); });
  EXPECT_NO_THROW(on([&] { engine.synchronize(); }));
  for (int launch = 0; launch < 2; ++launch) {
    graph.launch();
    EXPECT_TRUE(fails(ErrorCode::index_out_of_range, {"index 5"},
                      [&] { on([&] { return y.to_vector<float>(); }); }));
  }
}

TEST_F(OnTheGpu, AProfilerCountsACapturedLaunchAsUntimed) {
  const OnAStream on(engine);
  const Tensor x = in.values({1, 2});
  const Profiler profiler(engine);
  profiler.start();
  engine.eval(x + 1);
  const HostGraph graph(on, [&] { engine.eval(x + 2); });
  profiler.stop();
  EXPECT_EQ(profiler.totals().launches, 1);
  EXPECT_EQ(profiler.totals().untimed_launches, 1);
}

/// The stand-in is worth trusting with all that only if it has CUDA's rules.
TEST_F(OnTheStandIn, ACaptureIsSpoiledByWhatCudaForbids) {
  const CudaHost host;
  void* outside = host.make_stream();
  void* event = nullptr;
  host.call("cuEventCreate", &event, 0U);
  using Misuse = std::function<void(void*)>;
  const std::vector<std::pair<const char*, Misuse>> misuses = {
      {"boundary", [&](void* stream) { host.call("cuStreamWaitEvent", stream, event, 0U); }},
      {"unsafe", [&](void*) { host.call("cuEventQuery", event); }},
      {"default stream", [&](void*) { host.call("cuEventRecord", event, nullptr); }},
      {"whole context", [&](void*) { host.call("cuCtxSynchronize"); }},
      {"cannot be captured", [&](void* stream) {
         const jit::cuda::Gpu::Relaxed relaxed(host.gpu);
         host.call("cuStreamSynchronize", stream);
       }}};
  for (const auto& [complaint, misuse] : misuses) {
    void* stream = host.make_stream(true);
    void* graph = nullptr;
    host.call("cuEventRecord", event, outside);
    host.call("cuStreamBeginCapture_v2", stream, 0);
    EXPECT_THROW(misuse(stream), Error);
    EXPECT_THROW(host.call("cuStreamEndCapture", stream, &graph), Error);
    EXPECT_THAT(driver->take_faults(), ElementsAre(HasSubstr(complaint), HasSubstr("has failed")));
  }
  host.call("cuEventDestroy_v2", event);
}

}  // namespace
}  // namespace kfuse::test
