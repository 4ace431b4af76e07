// Launches do not wait: what is ordered after what, and what is kept alive meanwhile. The stand-in
// runs a stream only when it is waited for, so each test waits first for the one that must come
// second.

#include "tests/support/streams.hpp"

#include <map>
#include <thread>

namespace kfuse::test {
namespace {

TEST_F(OnTheStandIn, ALaunchDoesNotWaitAndGoesThroughTheCacheAndTheStats) {
  const Tensor x = in.values({1, 2, 3});
  Tensor y;
  for (int i = 1; i <= 10; ++i) y = evaluated(engine, x * i + 1);
  std::ignore = y.memory();
  EXPECT_GE(driver->census().queued, 10);
  EXPECT_EQ(driver->traffic(x.memory().data).read, 0);
  const FusionStatsSnapshot stats = engine.stats();
  EXPECT_TRUE(stats.compilations == 1 && stats.cache_hits == 9 &&
              stats.kernel_launches_saved == 10 && stats.cache_bytes > 1000);
  engine.synchronize();
  EXPECT_EQ(driver->census().queued, 0);
  EXPECT_THAT(y.to_vector<float>(), ElementsAre(11, 21, 31));
}

TEST_F(OnTheStandIn, AnEvictedKernelIsUnloadedOnlyAfterItHasRun) {
  engine.set_config(FusionConfig{}.with_cache_size(1));
  const Tensor x = in.values({1, 4});
  const OnAStream on(engine);
  const Tensor first = on([&] { return evaluated(engine, -x); });
  const Tensor second = evaluated(engine, sqrt(x));
  EXPECT_EQ(engine.stats().cache_evictions, 1);
  engine.synchronize();
  EXPECT_EQ(driver->census().modules, 2);
  EXPECT_THAT(numbers(first), ElementsAre(-1, -4));
  EXPECT_EQ(driver->census().modules, 1);
}

TEST_F(OnTheGpu, WorkRunsOnTheHostsStreamInItsMemory) {
  const OnAStream on(engine);
  auto* memory = reinterpret_cast<float*>(on.host.allocate(16));
  on.host.write(memory, {1, 2, 3, 4}, on.stream);
  on([&] {
    Tensor x = engine.borrow(memory, {4});
    engine.eval_into(x, flip(x) * 2);
  });
  std::vector<float> seen(4);
  on.host.read(seen.data(), memory, 16, on.stream);
  EXPECT_THAT(seen, ElementsAre(8, 6, 4, 2));
  on.host.free(memory);
}

TEST_F(OnTheGpu, BorrowingRefusesWhatAKernelCouldNotRead) {
  std::vector<float> on_the_cpu(4);
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"borrow", "not memory that a GPU can reach"},
                    [&] { return engine.borrow(on_the_cpu.data(), {4}); }));
  const Tensor x = in.values({1, 2, 3});
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"not aligned for elements of 4 bytes"}, [&] {
    return engine.borrow(static_cast<std::byte*>(x.memory().data) + 2, DType::float32, {2});
  }));
  EXPECT_EQ(engine.borrow(on_the_cpu.data(), {0}).size(), 0);
}

TEST_F(OnTheStandIn, BorrowedMemoryIsReleasedOnlyAfterItsReadersHaveRun) {
  const OnAStream on(engine);
  auto* memory = reinterpret_cast<float*>(on.host.allocate(8));
  on.host.write(memory, {1, 2});
  int releases = 0;
  Tensor x = engine.borrow(memory, {2}, {}, [&] {
    on.host.free(memory);
    ++releases;
  });
  const Tensor y = on([&] { return evaluated(engine, x + 1); });
  x = {};
  engine.synchronize();
  EXPECT_EQ(releases, 0);
  EXPECT_THAT(numbers(y), ElementsAre(2, 3));
  EXPECT_EQ(releases, 1);
}

TEST_F(OnTheStandIn, AFailedQueryIsReportedAndReleasesNothing) {
  const OnAStream on(engine);
  const Tensor x = in.values({1, 2});
  int releases = 0;
  const Tensor y = on([&] {
    const Tensor borrowed = engine.borrow(x.memory().as<float>(), {2}, {}, [&] { ++releases; });
    const Tensor result = evaluated(engine, borrowed + 1);
    driver->fail_next("cuEventQuery", 999);
    return result;
  });
  EXPECT_EQ(releases, 0);
  EXPECT_TRUE(fails(ErrorCode::device_failed, {"whether work has finished"},
                    [&] { engine.synchronize(); }));
  EXPECT_THAT(numbers(y), ElementsAre(2, 3));
  EXPECT_EQ(releases, 1);
}

TEST_F(OnTheGpu, OneStreamSeesWhatAnotherComputed) {
  const OnAStream a(engine);
  const OnAStream b(engine);
  const Tensor x = in.values({1, 2});
  const Tensor stored = a([&] { return evaluated(engine, x * 10); });
  const Tensor lazy = a([&] { return x * 100; });
  EXPECT_THAT(b([&] { return numbers(flip(stored) + lazy); }), ElementsAre(120, 210));
  const Tensor direct = a([&] { return evaluated(engine, x * 3); });
  EXPECT_THAT(direct.to_vector<float>(), ElementsAre(3, 6));
}

TEST_F(OnTheGpu, AWriteOrAFreeWaitsForReadersOnOtherStreams) {
  const OnAStream reader(engine);
  Tensor x = in.values({1, 2});
  const Tensor before = reader([&] { return evaluated(engine, x + 0); });
  engine.eval_into(x, x * 5);
  engine.synchronize();
  engine.eval_into(x, x + 1);
  const Tensor after = reader([&] { return evaluated(engine, x + 0); });
  x = {};
  engine.synchronize();
  EXPECT_THAT(numbers(before), ElementsAre(1, 2));
  EXPECT_THAT(numbers(after), ElementsAre(6, 11));
}

TEST_F(OnTheGpu, TwoBorrowsOfOneMemoryAreOrderedAndSoIsSettle) {
  const OnAStream reader(engine);
  auto* memory = reinterpret_cast<float*>(reader.host.allocate(8));
  reader.host.write(memory, {1, 2});
  const Tensor theirs = reader([&] { return engine.borrow(memory, {2}); });
  const Tensor queued = reader([&] { return evaluated(engine, theirs + 0); });
  engine.eval_into(engine.borrow(memory, {2}), engine.full({2}, 7.0));
  engine.synchronize();
  const Tensor lazy = reader([&] { return theirs * 2; });
  engine.settle(memory, 8);
  reader.host.write(memory, {0, 0});
  EXPECT_THAT(numbers(queued), ElementsAre(1, 2));
  EXPECT_THAT(numbers(lazy), ElementsAre(14, 14));
  reader.host.free(memory);
}

TEST_F(OnTheStandIn, StreamsThatShareWeightsDoNotWaitForEachOther) {
  const OnAStream a(engine);
  const OnAStream b(engine);
  const Tensor weights = in.values({1, 2});
  std::array states = {a([&] { return evaluated(engine, weights * 1); }),
                       b([&] { return evaluated(engine, weights * 2); })};
  const std::int64_t waits = driver->census().stream_waits;
  for (int step = 0; step < 5; ++step) {
    a([&] { engine.eval_into(states[0], states[0] + weights); });
    b([&] { states[1] = evaluated(engine, states[1] + weights); });
  }
  EXPECT_EQ(driver->census().stream_waits, waits);
  EXPECT_THAT(numbers(states[0] + states[1]), ElementsAre(13, 26));
}

TEST_F(OnTheStandIn, RequestsDoNotWaitForEachOtherOrForUnrelatedBorrows) {
  const Tensor weights = evaluated(engine, in.values({1, 2}) * 1);
  engine.synchronize();
  const CudaHost host;
  auto* memory = reinterpret_cast<float*>(host.allocate(16));
  const auto request = [&](float* cache) {
    engine.eval_into(engine.borrow(cache, {2}), weights + 1);
  };
  OnAStream{engine}([&] { request(memory); });
  const OnAStream next(engine);
  next([&] {
    request(memory + 2);
    engine.synchronize();
  });
  EXPECT_EQ(driver->traffic(memory).written, 8);
  EXPECT_THAT(numbers(engine.borrow(memory, {4}) + 0), ElementsAre(2, 3, 2, 3));
  host.free(memory);
}

TEST_F(OnTheGpu, AWriteAfterSettleIsSeenWhateverElseOtherStreamsRead) {
  const OnAStream writer(engine);
  const OnAStream reader(engine);
  const Tensor twos = in.values({2, 2});
  auto* memory = reinterpret_cast<float*>(writer.host.allocate(16));
  writer.host.write(memory, {1, 1, 1, 1});
  const Tensor x = engine.borrow(memory, {2});
  writer([&] { engine.settle(x); });
  reader([&] { engine.eval(engine.borrow(memory + 2, {2}) + 0); });
  {
    const jit::cuda::Gpu::Current current(writer.host.gpu);
    writer.host.gpu.driver.copy(reinterpret_cast<std::byte*>(memory),
                                static_cast<std::byte*>(twos.memory().data), 8, writer.stream);
  }
  EXPECT_THAT(reader([&] { return numbers(x + 0); }), ElementsAre(2, 2));
  writer.host.free(memory);
}

TEST_F(OnTheGpu, OrderHoldsPastTheBoundOnBorrowedRanges) {
  const OnAStream reader(engine);
  auto* memory = reinterpret_cast<float*>(reader.host.allocate(20'000));
  reader.host.write(memory, {1, 2});
  const Tensor queued = reader([&] { return evaluated(engine, engine.borrow(memory, {2}) + 0); });
  for (int i = 2; i < 5000; ++i) engine.settle(memory + i, 4);
  engine.eval_into(engine.borrow(memory, {2}), engine.full({2}, 7.0));
  engine.synchronize();
  EXPECT_THAT(numbers(queued), ElementsAre(1, 2));
  reader.host.free(memory);
}

TEST_F(OnTheStandIn, AWaitReleasesItsOwnBorrowsAndAnEvictionReleasesNone) {
  engine.set_config(FusionConfig{}.with_cache_size(1));
  const Tensor x = in.values({1, 2});
  const OnAStream slow(engine);
  const OnAStream quick(engine);
  std::string released;
  const auto use = [&](char name) {
    engine.eval(engine.borrow(x.memory().as<float>(), {2}, {}, [&, name] { released += name; }) +
                1);
  };
  slow([&] { use('s'); });
  quick([&] {
    use('q');
    engine.synchronize();
  });
  EXPECT_EQ(released, "q");
  float ignored = 0;
  slow.host.read(&ignored, x.memory().data, 4, slow.stream);
  engine.eval(-x);
  EXPECT_EQ(released, "q");
  engine.synchronize();
  EXPECT_EQ(released, "qs");
}

TEST_F(OnTheGpu, TensorsOutliveTheirContextAndItsStream) {
  const Tensor x = in.values({1, 2});
  Tensors kept;
  for (int request = 1; request <= 3; ++request) {
    const OnAStream on(engine);
    on([&] {
      const Tensor inside = x * request;
      kept = {evaluated(engine, inside + (kept.empty() ? x : kept[0])), inside};
    });
  }
  EXPECT_THAT(numbers(kept[0]), ElementsAre(7, 14));
  EXPECT_THAT(numbers(kept[1]), ElementsAre(3, 6));
}

TEST_F(OnTheGpu, AnExternalOpGetsTheStreamWithItsContextCurrent) {
  const OnAStream on(engine);
  const auto copy = [&](const ExternalCall& call) {
    EXPECT_EQ(call.stream, on.stream);
    EXPECT_EQ(on.host.current_context(), on.host.gpu.context());
    const jit::cuda::Driver& driver = on.host.gpu.driver;
    driver.check(driver.copy(static_cast<std::byte*>(call.outputs[0].data),
                             static_cast<std::byte*>(call.inputs[0].data), 8, call.stream),
                 "copying");
  };
  const Tensor x = evaluated(engine, in.values({1, 2}) * 2);
  const auto run = [&] {
    return numbers(engine.call({.name = "copy", .cuda = copy}, {{x}}, {{{2}}})[0] + 1);
  };
  EXPECT_THAT(on(run), ElementsAre(3, 5));
}

TEST_F(OnTheGpu, ABadIndexIsReportedToItsOwnContextAlone) {
  const OnAStream on(engine);
  const Tensor x = in.values({1, 2});
  const Tensor bad = in.values({5}, DType::int64);
  on([&] { engine.eval(take(x, bad, 0)); });
  EXPECT_NO_THROW(engine.synchronize());
  EXPECT_TRUE(fails(ErrorCode::index_out_of_range, {"index 5"},
                    [&] { on([&] { engine.synchronize(); }); }));
  const Tensor lazy = on([&] { return take(x, bad + 1, 0); });
  EXPECT_TRUE(fails(ErrorCode::index_out_of_range, {"index 6"}, [&] { return numbers(lazy); }));
  EXPECT_TRUE(fails(ErrorCode::index_out_of_range, {"index 6"},
                    [&] { on([&] { engine.synchronize(); }); }));
  // Nor does the next owner of a context hear of one.
  for (int request = 0; request < 3; ++request) {
    OnAStream{engine}([&] {
      EXPECT_NO_THROW(engine.synchronize());
      engine.eval(take(x, bad, 0));
    });
  }
}

TEST_F(OnTheGpu, ThreadsWithStreamsOfTheirOwnShareTensorsAndOneCompilation) {
  const Tensor x = in.values({1, 2, 3});
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (int t = 0; t < 6; ++t) {
    threads.emplace_back([&, t] {
      for (int i = 0; i < 20; ++i) {
        const OnAStream on(engine);
        const Tensor y = on([&] { return evaluated(engine, x * t + i); });
        EXPECT_THAT(y.to_vector<float>(), ElementsAre(t + i, 2 * t + i, 3 * t + i));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(engine.stats().compilations, 1);
}

TEST_F(OnTheGpu, ThePoolKeepsFreedMemoryWithinItsBound) {
  constexpr std::size_t bound = 64 << 20;
  const Engine bounded = make_engine(Machine::cuda, {}, {.pool_max_bytes = bound});
  const std::vector<std::uint8_t> bytes(bound / 2);
  Tensors held(6);
  for (Tensor& tensor : held) tensor = bounded.tensor(bytes);
  held.clear();
  bounded.synchronize();
  EXPECT_THAT(bounded.stats().pool_bytes, testing::AllOf(testing::Gt(0), testing::Le(2 * bound)));
  bounded.trim();
  EXPECT_EQ(bounded.stats().pool_bytes, 0);

  const Tensor huge = engine.full({std::int64_t{1} << 40}, 1.0) + 1;
  EXPECT_TRUE(fails(ErrorCode::out_of_memory, {"4398046511104 bytes on cuda:0"},
                    [&] { engine.eval(huge); }));
  EXPECT_THAT(numbers(in.values({1}) + 1), ElementsAre(2));
}

TEST_F(OnTheStandIn, ASmallBlockIsReusedByItsOwnStreamWithoutTheDriver) {
  const Engine pooled = make_engine(Machine::cuda);
  const OnAStream other(pooled);
  const Tensor x = pooled.tensor({1.0F, 2.0F});
  const void* first = evaluated(pooled, x + 1).memory().data;
  EXPECT_GT(pooled.stats().pool_bytes, 0);
  const Tensor elsewhere = other([&] { return evaluated(pooled, x + 2); });
  EXPECT_NE(elsewhere.memory().data, first);
  Tensor again = evaluated(pooled, x + 3);
  EXPECT_EQ(again.memory().data, first);

  // Another stream has yet to read it, so this time it may not be handed straight back.
  const Tensor read_late = other([&] { return evaluated(pooled, again + 10); });
  again = {};
  EXPECT_THAT((x + 4).to_vector<float>(), ElementsAre(5, 6));
  EXPECT_THAT(read_late.to_vector<float>(), ElementsAre(14, 15));

  const std::int64_t before = driver->census().allocations;
  for (std::size_t size = 1; size < 200; ++size)
    std::ignore = pooled.tensor(std::vector<float>(size));
  EXPECT_LE(driver->census().allocations, before + 32);
  pooled.trim();
  EXPECT_EQ(pooled.stats().pool_bytes, 0);
}

TEST_F(OnTheGpu, TheHostsAllocatorServesEverythingAndInPlaceStepsNeedNothing) {
  const CudaHost host;
  std::map<void*, std::size_t> live;
  std::vector<void*> made;
  const CudaAllocator allocator = {
      [&](std::size_t bytes, std::size_t /*alignment*/, int /*device*/, void* /*stream*/) {
        live[made.emplace_back(host.allocate(bytes))] = bytes;
        return made.back();
      },
      [&](void* memory, std::size_t bytes, int /*device*/, void* /*stream*/) {
        EXPECT_EQ(live.extract(memory).mapped(), bytes);
      }};
  {
    const Engine lent = make_engine(Machine::cuda, {}, {.cuda = {.allocator = allocator}});
    Tensor p = lent.tensor(std::vector<float>(50'000, 1));
    Tensor m = lent.tensor(std::vector<float>(50'000, 2));
    const Tensor next = m * 0.5 + 1;
    lent.eval_into({{m, next}, {p, p - next}});
    EXPECT_EQ(made.size(), 2);
    EXPECT_EQ(lent.stats().kernel_launches, 1);
    EXPECT_EQ(sum(p).item<float>(), -50'000);
    EXPECT_EQ(made.size(), 4) << "the result, and the partials";
    EXPECT_EQ(lent.stats().pool_bytes, 0);
  }
  EXPECT_THAT(live, testing::IsEmpty());
  for (void* memory : made) host.free(memory);
}

TEST_F(OnTheGpu, ARowsResultMayOverwriteWhatItsTeamReads) {
  for (const std::int64_t length : {40, 3000}) {
    const Tensor x = in.random({3, length}, DType::int32);
    Tensor peak = in.values({1, 2, 3}, {3, 1}, DType::int32);
    Tensor out = in.random({3, length}, DType::int32);
    const Tensor top = max(x, 1, keepdims);
    const Tensors values = {top + peak, x - top + peak};
    const std::vector<Contents> expected = interpret(values);
    engine.eval_into({{peak, values[0]}, {out, values[1]}});
    EXPECT_TRUE(agree(read(peak), expected[0]));
    EXPECT_TRUE(agree(read(out), expected[1]));
  }
}

}  // namespace
}  // namespace kfuse::test
