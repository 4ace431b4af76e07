#include "runtime/program/arena.hpp"
#include "tests/support/support.hpp"
#include "tests/support/system_faults.hpp"

namespace kfuse::test {
namespace {

using Sizes = kfuse::Program::Sizes;

Tensors several_kernels(const Tensors& in) {
  const Tensor y = softmax(in[0] * 2 + in[1]);
  return {y - mean(y, 0, keepdims), sum(exp(y), 1)};
}

void expect_same(const Tensors& actual, const Tensors& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i)
    EXPECT_TRUE(agree(read(actual[i]), read(expected[i]))) << "result " << i;
}

Tensors recorded(const Engine& engine, const kfuse::Program& program, const Tensors& inputs) {
  const Tensors results = program.record(inputs);
  engine.eval(results);
  return results;
}

TEST_P(OnEveryBackend, AReplayHasTheValuesStatsAndProfileOfARecording) {
  const kfuse::Program program(engine, {in.random({5, 8}), in.random({8})}, several_kernels);
  std::ignore = program.run({in.random({5, 8}), in.random({8})});
  const Tensors given = {in.random({5, 8}).copy(), in.random({8}).copy()};
  std::ignore = program.run(given);
  std::ignore = program.run(given);
  const auto watch = [&](const auto& call) {
    const Profiler profiler(engine);
    const Profiler::Scope scope(profiler);
    engine.reset_stats();
    const Tensors results = call();
    FusionStatsSnapshot stats = engine.stats();
    std::vector<std::string> names;
    engine.synchronize();
    for (const LaunchRecord& record : profiler.records()) names.push_back(record.name);
    EXPECT_GT(stats.launch_nanoseconds, 0);
    EXPECT_EQ(stats.record_nanoseconds > 0, stats.replays == 0);
    EXPECT_EQ(stats.plan_nanoseconds > 0, stats.replays == 0);
    const ProfileTotals totals = profiler.totals();
    EXPECT_NEAR(totals.record_seconds * 1e9, static_cast<double>(stats.record_nanoseconds), 1);
    EXPECT_NEAR(totals.plan_seconds * 1e9, static_cast<double>(stats.plan_nanoseconds), 1);
    EXPECT_NEAR(totals.launch_seconds * 1e9, static_cast<double>(stats.launch_nanoseconds), 1);
    stats.record_nanoseconds = stats.plan_nanoseconds = stats.launch_nanoseconds = 0;
    stats.pool_bytes = 0;
    return std::tuple(results, stats, names);
  };
  auto [results, stats, names] = watch([&] { return program.run(given); });
  const auto [expected, their_stats, their_names] =
      watch([&] { return recorded(engine, program, given); });
  expect_same(results, expected);
  EXPECT_EQ(std::exchange(stats.replays, 0), 1);
  EXPECT_EQ(stats, their_stats);
  EXPECT_EQ(names, their_names);
  EXPECT_GT(names.size(), 1);
}

TEST_P(OnEveryBackend, OtherShapesStridesAndAlignmentsAreBoundAgain) {
  const Tensor wide = in.random({12, 40}).copy();
  const Tensor row = in.random({16}).copy();
  const kfuse::Program program(engine, {in.random({4, 16}), row},
                               [](const Tensors& x) { return Tensors{x[0] * x[1] + 1}; });
  const auto window = [&](std::int64_t rows, std::int64_t start, std::int64_t step) {
    return slice(wide, {{0, rows}, {start, start + 16 * step, step}});
  };
  for (int round = 0; round < 3; ++round) {
    for (const Tensor& x : {window(4, 0, 1), window(4, 1, 1), window(4, 4, 1), window(7, 0, 1),
                            window(4, 0, 2), row}) {
      const Tensors inputs = {x.ndim() == 2 ? x : expand_dims(x, 0), row};
      expect_same(program.run(inputs), {inputs[0] * row + 1});
    }
  }
  EXPECT_GE(engine.stats().replays, 6);
}

TEST_F(OnTheHost, AWarmRunAllocatesOnlyItsResults) {
  const Tensors inputs = {in.random({5, 8}), in.random({8})};
  const kfuse::Program program(engine, inputs, several_kernels);
  std::ignore = program.run(inputs);
  Tensors given = inputs;
  allocations_that_succeed = 1000;
  const Tensors results = program.run(std::move(given));
  const std::int64_t allocations = 1000 - std::exchange(allocations_that_succeed, -1);
  EXPECT_EQ(engine.stats().replays, 1);
  EXPECT_LE(allocations, 1 + 2 * std::ssize(results))
      << "the list, and a node and a buffer for each";
}

TEST_F(OnTheHost, SizesThatNeverComeAgainAreNotTraced) {
  const Tensor x = in.random({100});
  const kfuse::Program program(engine, {x}, {1}, [](const Tensors& inputs, const Sizes& sizes) {
    return Tensors{sum(slice(inputs[0], {{.stop = sizes[0]}}))};
  });
  std::ignore = program.run({x}, {2});
  const std::uint64_t bytes = engine.stats().cache_bytes;
  for (int length = 3; length < 8; ++length) std::ignore = program.run({x}, {length});
  EXPECT_EQ(engine.stats().cache_bytes, bytes);
  for (int again = 0; again < 2; ++again) std::ignore = program.run({x}, {7});
  EXPECT_GT(engine.stats().cache_bytes, bytes);
  EXPECT_EQ(engine.stats().replays, 1);
  EXPECT_EQ(engine.stats().compilations, 1);
}

TEST_F(OnTheHost, EverySizeOfALongCycleIsReplayedInItsThirdRound) {
  constexpr int positions = 1000;
  const Tensor x = in.random({positions});
  const kfuse::Program program(engine, {x}, {1}, [](const Tensors& inputs, const Sizes& at) {
    return Tensors{slice(inputs[0], {{at[0], at[0] + 1}}) * 2};
  });
  for (int round = 0; round < 3; ++round) {
    engine.reset_stats();
    for (int at = 0; at < positions; ++at) std::ignore = program.run({x}, {at});
  }
  EXPECT_EQ(engine.stats().replays, positions);
}

TEST_F(OnTheHost, ExecutablesKeepToTheCachesBytesAndGoWithTheirProgram) {
  const Tensor x = in.random({100});
  std::optional<kfuse::Program> program(
      std::in_place, engine, Tensors{x}, Sizes{1}, [](const Tensors& inputs, const Sizes& sizes) {
        return Tensors{slice(inputs[0], {{.stop = sizes[0]}}) + 1};
      });
  engine.eval(slice(x, {{.stop = 5}}) + 1);
  const std::uint64_t kernel = engine.stats().cache_bytes;
  const std::uint64_t limit = 20 * kernel;
  engine.set_config(FusionConfig{}.with_cache_bytes(static_cast<std::int64_t>(limit)));
  for (int i = 6; i < 180; ++i) {
    EXPECT_EQ(program->run({x}, {i / 3})[0].size(), i / 3);
    ASSERT_LE(engine.stats().cache_bytes, limit);
  }
  EXPECT_GT(engine.stats().cache_bytes, limit / 2);
  program.reset();
  EXPECT_EQ(engine.stats().cache_bytes, kernel);
}

TEST_P(OnEveryBackend, AProgramWritesAtAPositionThatIsAnArgument) {
  std::vector<const void*> seen;
  const auto note = [&](const ExternalCall& call) { seen.push_back(call.inputs[0].data); };
  const Tensor cache = engine.full({4, 2}, 0.0).copy();
  const Tensor entry = in.values({1, 2}).copy();
  const kfuse::Program step(engine, {cache, entry}, {0}, [&](const Tensors& x, const Sizes& at) {
    engine.eval_into(slice(x[0], {{at[0], at[0] + 1}}),
                     expand_dims(x[1] * engine.full({}, at[0] + 1), 0));
    return Tensors{sum(x[0]), engine.call({"note", note, note}, {{x[0]}}, {{{}}})[0]};
  });
  const void* memory = cache.memory().data;
  for (int round = 0; round < 3; ++round) {
    engine.eval_into(slice(cache, {}), engine.full({4, 2}, 0.0));
    for (int at = 0; at < 4; ++at) {
      const Tensor view = slice(cache, {{at, at + 1}});
      const Tensor lazy = sum(cache) * 1;
      EXPECT_THAT(numbers(step.run({cache, entry}, {at})[0]),
                  ElementsAre(3 * (at + 1) * (at + 2) / 2));
      EXPECT_THAT(numbers(view), ElementsAre(0, 0));
      EXPECT_THAT(numbers(lazy), ElementsAre(3 * at * (at + 1) / 2));
    }
    EXPECT_THAT(numbers(cache), ElementsAre(1, 2, 2, 4, 3, 6, 4, 8));
  }
  EXPECT_GE(engine.stats().replays, 4);
  EXPECT_THAT(seen, testing::AllOf(testing::SizeIs(12), testing::Each(memory)));
}

TEST_F(OnTheHost, WritesInAProgramFollowTheRulesOfAnyOthers) {
  const auto function = [&](const Tensors& x) {
    const Tensor before = x[1] + 0;
    Tensor local = x[0] * 10;
    const Tensor copy = local;
    engine.eval_into(local, flip(local, 0));
    Tensor whole = x[0];
    engine.eval_into(whole, local + x[1]);
    return Tensors{before, copy, x[1] + 0};
  };
  const kfuse::Program program(engine, {in.random({2}), in.random({2})}, function);
  for (int round = 0; round < 3; ++round) {
    const Tensor a = engine.tensor({1.0F, 2.0F});
    const Tensors apart = program.run({a, engine.tensor({3.0F, 4.0F})});
    EXPECT_THAT(numbers(a), ElementsAre(23, 14));
    expect_same(apart, {in.values({3, 4}), in.values({10, 20}), in.values({3, 4})});
    const Tensor b = engine.tensor({1.0F, 2.0F});
    expect_same(program.run({b, b}), {in.values({1, 2}), in.values({10, 20}), in.values({21, 12})});
    const std::array<float, 2> fixed = {1, 2};
    EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"const memory"},
                      [&] { return program.run({engine.borrow(fixed.data(), {2}), a}); }));
  }
  EXPECT_EQ(engine.stats().replays, 2);
  const Tensor constant = in.values({1, 2});
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"constant", "as an argument"}, [&] {
    return kfuse::Program(engine, {constant}, [&](const Tensors& x) {
      engine.eval_into(flip(constant, 0), x[0]);
      return x;
    });
  }));
}

TEST_F(OnTheHost, ResultsOfAReplayAliasAsRecordedOnesDo) {
  const kfuse::Program program(engine, {in.random({4})}, [](const Tensors& x) {
    const Tensor y = x[0] * 2;
    return Tensors{
        y, slice(y, {{0, 2}}), flip(y, 0), slice(x[0], {{2, 4}}), broadcast_to(y, {2, 4}), x[0]};
  });
  for (int round = 0; round < 2; ++round) {
    const Tensor x = engine.tensor({1.0F, 2.0F, 3.0F, 4.0F});
    Tensors out = program.run({x});
    engine.eval_into(out[1], in.values({-1, -2}));
    engine.eval_into(out[3], in.values({-3, -4}));
    EXPECT_THAT(numbers(out[0]), ElementsAre(-1, -2, 6, 8));
    EXPECT_THAT(numbers(out[2]), ElementsAre(8, 6, 4, 2));
    EXPECT_THAT(numbers(x), ElementsAre(1, 2, -3, -4));
    EXPECT_THAT(numbers(out[5]), ElementsAre(1, 2, -3, -4));
    EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"would not reach its base"},
                      [&] { engine.eval_into(out[4], out[4] + 1); }));
  }
  EXPECT_EQ(engine.stats().replays, 1);
}

TEST_F(OnTheHost, AReplayReportsBadIndicesAndSurvivesAFailureAndItsOwnCallback) {
  bool throws = false;
  int depth = 0;
  std::optional<kfuse::Program> program;
  const Tensor table = in.values({5, 6});
  const auto relay = [&](const ExternalCall& call) {
    if (throws) throw std::runtime_error("no");
    float inner = 0;
    if (depth++ == 0) inner = program->run({engine.tensor({0})})[0].to_vector<float>()[0];
    --depth;
    *call.outputs[0].as<float>() = *call.inputs[0].as<float>() + inner;
  };
  program.emplace(engine, Tensors{engine.tensor({0})}, [&](const Tensors& x) {
    return Tensors{engine.call({"relay", relay}, {{take(table, x[0], 0)}}, {{{1}}})[0] * 2};
  });
  for (int round = 0; round < 3; ++round) {
    EXPECT_THAT(numbers(program->run({engine.tensor({1})})[0]), ElementsAre(32));
    throws = true;
    EXPECT_TRUE(fails(ErrorCode::callback_failed, {"no"},
                      [&] { return program->run({engine.tensor({1})}); }));
    throws = false;
  }
  depth = 1;
  EXPECT_TRUE(fails(ErrorCode::index_out_of_range, {"index 2"},
                    [&] { return program->run({engine.tensor({2})})[0].to_vector<float>(); }));
  EXPECT_GE(engine.stats().replays, 5);
}

TEST_F(OnTheHost, ALazyArgumentIsFusedOnceAndThenEvaluated) {
  const Tensor lazy = engine.full({3}, 2.0);
  const kfuse::Program program(engine, {lazy}, [](const Tensors& x) { return Tensors{x[0] + 1}; });
  EXPECT_THAT(numbers(program.run({lazy})[0]), ElementsAre(3, 3, 3));
  EXPECT_FALSE(lazy.is_evaluated());
  for (int i = 0; i < 3; ++i) EXPECT_THAT(numbers(program.run({lazy})[0]), ElementsAre(3, 3, 3));
  EXPECT_EQ(engine.stats().replays, 2);
}

TEST(Arena, TemporariesThatAreLiveTogetherDoNotOverlapAndOthersShare) {
  std::mt19937 dice(3);
  std::vector<runtime::Lifetime> lifetimes;
  lifetimes.reserve(400);
  for (std::size_t step = 0; step < 400; ++step)
    lifetimes.push_back({1 + dice() % 5000, step / 2, step / 2 + dice() % 4});
  const runtime::ArenaLayout arena(lifetimes);
  for (std::size_t i = 0; i < lifetimes.size(); ++i) {
    EXPECT_EQ(arena.offsets[i] % 64, 0);
    EXPECT_LE(arena.offsets[i] + lifetimes[i].bytes, arena.bytes);
    for (std::size_t j = 0; j < i; ++j) {
      EXPECT_TRUE(lifetimes[j].last_step < lifetimes[i].first_step ||
                  arena.offsets[j] + lifetimes[j].bytes <= arena.offsets[i] ||
                  arena.offsets[i] + lifetimes[i].bytes <= arena.offsets[j]);
    }
  }
  EXPECT_LE(arena.bytes, 8 * 5056) << "at most eight are live at once";
}

TEST_F(OnTheHost, AWriteFindsItsViewsAmongManyAndInContextsThatWereDropped) {
  const Tensor x = engine.arange(300).copy();
  Tensor other = engine.arange(4).copy();
  std::vector<Context> contexts;
  Tensors views;
  for (std::int64_t i = 0; i < 200; ++i) {
    const Context::Scope scope(contexts.emplace_back(engine.make_context()));
    if (i % 50 != 0) continue;
    for (std::int64_t j = i; j < i + 50; ++j) views.push_back(slice(x, {{j, j + 1 + j % 90}}));
  }
  contexts.clear();
  engine.eval_into(other, other + 1);  // This sorts the views in, and retires the empty contexts.
  const Context::Scope scope(engine.make_context());
  const Tensor late = flip(x, 0);
  engine.eval_into(slice(x, {{100, 110}}), engine.full({10}, -1));
  EXPECT_EQ(numbers(x)[105], -1);
  EXPECT_EQ(numbers(late)[194], 105);
  for (std::size_t j = 0; j < views.size(); ++j) {
    const std::vector<double> values = numbers(views[j]);
    for (std::size_t k = 0; k < values.size(); ++k) ASSERT_EQ(values[k], j + k) << j;
  }
}

}  // namespace
}  // namespace kfuse::test
