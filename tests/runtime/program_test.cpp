#include "tests/support/support.hpp"

#include <thread>

namespace kfuse::test {
namespace {

using kfuse::Program;

TEST_P(OnEveryBackend, AProgramIsCapturedOnceAndRunsOnAnySize) {
  int calls = 0;
  const auto function = [&](const Engine& on, const Tensors& inputs) {
    ++calls;
    const Tensor& x = inputs[0];
    const Size rows = extent(x, 0);
    const Size half = extent(x, -1) / 2;
    const Tensor pairs = reshape(slice(x, {{}, {.stop = half * 2}}), {rows, half, 2});
    const Tensor padded =
        slice_update(on.full({rows + 1, half}, 7, DType::int32), {{.stop = rows}}, sum(pairs, -1));
    return Tensors{padded * on.arange(1, half + 1) - on.full({}, rows % 3), x + inputs[1],
                   broadcast_to(on.arange(2), {rows, 2})};
  };
  const Program program(engine, {in.random({4, 6}, DType::int32), in.random({6}, DType::int32)},
                        [&](const Tensors& inputs) { return function(engine, inputs); });
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(engine.stats().operations_recorded + engine.stats().kernel_launches, 0);
  // With extents that broadcast, or are empty, where the examples' did not.
  for (const auto& [shape, other] :
       {std::pair<Shape, Shape>{{4, 6}, {6}}, {{1, 35}, {1}}, {{0, 4}, {4}}, {{5, 1}, {3}}}) {
    const Tensors inputs = {in.random(shape, DType::int32), in.random(other, DType::int32)};
    const Tensors expected = function(engine, inputs);
    const int before = calls;
    const Tensors results = program.run(inputs);
    EXPECT_EQ(calls, before);
    for (std::size_t i = 0; i < results.size(); ++i) {
      EXPECT_TRUE(results[i].is_evaluated());
      EXPECT_TRUE(agree(read(results[i]), read(expected[i]))) << shape << " result " << i;
    }
  }
}

TEST_F(OnTheHost, EveryKindOfOpIsCaptured) {
  const Tensor weight = in.random({6});
  const Tensor order = in.values({1, 0}, DType::int64);
  const auto function = [&](const Tensors& inputs) {
    const Tensor& x = inputs[0];
    const Tensor turned = flip(squeeze(expand_dims(permute_dims(x, {1, 0}), 1), 1), 0);
    return Tensors{layer_norm(gelu(x), weight, weight),
                   rms_norm(pow(x, 2), weight),
                   log_softmax(-x),
                   softmax(x, 0),
                   clip(x, std::nullopt, 0.5),
                   where(x > 0, x, 1),
                   astype(var(x, 0, keepdims, 1), DType::float64),
                   argmax(x),
                   argmin(x, 1),
                   max(x, 0),
                   turned,
                   concat({x, x}, 1),
                   take(x, order, 0),
                   take_along_axis(x, argmax(x, 1, keepdims), 1),
                   reshape(slice(x, {{}, {1, 3}}), {-1}),
                   slice_update(x, {{0, 1}}, 9),
                   x + broadcast_to(engine.full({}, 2.0), {6}),
                   x,
                   weight};
  };
  const Program program(engine, {in.random({2, 6})}, function);
  const Tensors inputs = {in.random({5, 6})};
  const Tensors results = program.record(inputs);
  const Tensors expected = function(inputs);
  for (std::size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(agree(read(results[i]), read(expected[i]), {4, 1})) << i;
}

TEST_F(OnTheHost, TheConfigCutsNeitherACaptureNorARun) {
  const auto chain = [](const Tensors& inputs) {
    Tensor x = inputs[0];
    for (int i = 0; i < 12; ++i) x += 1;
    return Tensors{x};
  };
  const Tensor x = in.values({1, 2});
  engine.set_config(FusionConfig::disabled());
  const Program program(engine, {x}, chain);
  EXPECT_EQ(engine.stats().kernel_launches, 0);
  EXPECT_THAT(numbers(program.run({x})[0]), ElementsAre(13, 14));
  EXPECT_EQ(engine.stats().kernel_launches, 12);
  engine.set_config(FusionConfig{}.with_max_pending_ops(2));
  engine.reset_stats();
  EXPECT_THAT(numbers(program.run({x})[0]), ElementsAre(13, 14));
  EXPECT_EQ(engine.stats().kernel_launches, 1);
  EXPECT_EQ(engine.stats().operations_recorded, 12);
}

TEST_F(OnTheHost, AProgramTakesSizesCallsTheHostAndNests) {
  const auto reverse = [](const ExternalCall& call) {
    const float* from = call.inputs[0].as<float>();
    std::reverse_copy(from, from + call.inputs[0].shape[0], call.outputs[0].as<float>());
  };
  const Program inner(engine, {in.random({4})}, {1},
                      [&](const Tensors& inputs, const Program::Sizes& sizes) {
                        const Tensor tail = slice(inputs[0], {{.start = sizes[0]}});
                        return engine.call({"reverse", reverse}, {{tail}}, {{{extent(tail, 0)}}});
                      });
  const Program outer(engine, {in.random({6})}, [&](const Tensors& inputs) {
    return inner.run({inputs[0] * 2}, {extent(inputs[0], 0) - 2});
  });
  EXPECT_THAT(numbers(inner.run({in.values({1, 2, 3, 4, 5})}, {2})[0]), ElementsAre(5, 4, 3));
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&] {
      EXPECT_THAT(numbers(outer.run({engine.tensor({1.0F, 2.0F, 3.0F})})[0]), ElementsAre(6, 4));
    });
  }
}

TEST_F(OnTheHost, MisusingAProgramIsAnError) {
  constexpr ErrorCode code = ErrorCode::invalid_argument;
  Tensor x = in.values({1, 2});
  Tensor leaked;
  Size leaked_size = 0;
  const Program program(engine, {x}, [&](const Tensors& inputs) {
    leaked = inputs[0] + x;
    leaked_size = extent(leaked, 0);
    EXPECT_TRUE(fails(code, {"no values"}, [&] { return leaked.to_vector<float>(); }));
    EXPECT_TRUE(
        fails(ErrorCode::invalid_shape, {"add"}, [&] { return leaked + engine.full({3}, 1); }));
    return Tensors{leaked};
  });
  EXPECT_TRUE(fails(code, {"no values"}, [&] { return leaked + 1; }));
  EXPECT_TRUE(fails(code, {"a tensor of another capture"}, [&] {
    return Program(engine, {}, [&](const Tensors&) { return Tensors{leaked}; });
  }));
  EXPECT_TRUE(fails(code, {"a size of another capture"}, [&] {
    return Program(engine, {},
                   [&](const Tensors&) { return Tensors{engine.full({}, leaked_size)}; });
  }));
  EXPECT_TRUE(fails(code, {"takes 1 tensors", "given 2"}, [&] { return program.run({x, x}); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_dtype, {"input 0 is int64[2]"},
                    [&] { return program.run({engine.arange(2)}); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_shape, {"[3]", "[2]"},
                    [&] { return program.run({in.random({3})}); }));
  EXPECT_TRUE(fails(code, {"7 / 0"}, [] { return Size(7) / 0; }));
  EXPECT_TRUE(fails(code, {"no int64"}, [] { return Size(INT64_MAX) * 2; }));
  EXPECT_EQ((Size(-7) / 2).example(), -4);
  EXPECT_EQ((Size(-7) % 2).example(), 1);
}

TEST_F(OnTheHost, AConstantThatIsOverwrittenIsNeverUsedStale) {
  Tensor weight = in.values({1, 2});
  const Tensor old = weight;
  const Tensor x = in.values({10, 10});
  const auto adding = [&](const Tensor& constant) {
    return Program(engine, {x},
                   [&](const Tensors& inputs) { return Tensors{inputs[0] + constant}; });
  };
  const Program direct = adding(weight);
  const Program of_copy = adding(weight.copy());
  const Program of_view = adding(flip(weight));
  for (int run = 0; run < 3; ++run) EXPECT_THAT(numbers(direct.run({x})[0]), ElementsAre(11, 12));
  engine.eval_into(weight, weight * 10);
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"constant 0", "float32[2]", "overwritten"},
                    [&] { return direct.run({x}); }));
  EXPECT_THAT(numbers(of_copy.run({x})[0]), ElementsAre(11, 12));
  EXPECT_THAT(numbers(of_view.run({x})[0]), ElementsAre(12, 11));
  EXPECT_THAT(numbers(adding(old).run({x})[0]), ElementsAre(11, 12));
  const Program fresh = adding(weight);
  engine.eval_into(slice(weight, {{1}}), engine.full({1}, 0.0));
  EXPECT_THAT(numbers(fresh.run({x})[0]), ElementsAre(20, 10));
}

TEST_F(OnTheHost, AnExtentThatIsReadAsANumberIsGuarded) {
  const auto over = [&](const auto& divisor) {
    return Program(engine, {in.random({8, 2})}, [&](const Tensors& inputs) {
      return Tensors{sum(inputs[0]) / divisor(inputs[0])};
    });
  };
  const Tensors short_batch = {engine.full({1, 2}, 0.125)};
  const auto refuses = [&](const Program& program, const std::string& what) {
    std::ignore = program.run({in.random({8, 2})});
    return fails(ErrorCode::invalid_shape, {what, "is 1", "has to be 8"},
                 [&] { return program.run(short_batch); });
  };
  EXPECT_TRUE(refuses(over([](const Tensor& x) { return x.shape()[0]; }), "axis 0 of input 0"));
  EXPECT_TRUE(refuses(over([](const Tensor& x) { return x.size(); }), "axis 0 of input 0"));
  EXPECT_TRUE(refuses(over([](const Tensor& x) { return *x.shape().begin(); }), "axis 0"));
  EXPECT_TRUE(refuses(over([](const Tensor& x) { return matrix_transpose(x).shape().back(); }),
                      "axis 1 of a tensor that had shape [2, 8]"));
  const auto value_of = [&](const Program& program) {
    return numbers(program.run(short_batch)[0]);
  };
  EXPECT_THAT(value_of(over([](const Tensor& x) { return extent(x, 0); })), ElementsAre(0.25));
  EXPECT_THAT(value_of(over([](const Tensor& x) { return x.shape()[1]; })), ElementsAre(0.125));
  EXPECT_THAT(value_of(over([](const Tensor& x) { return to_string(x.shape()).size() - 5; })),
              ElementsAre(0.25));
}

TEST_F(OnTheHost, AShapeThatIsPassedOnOrComparedFollowsTheRun) {
  const Program program(engine, {in.random({4, 2}), in.random({4, 2})}, [&](const Tensors& inputs) {
    Shape wider = inputs[0].shape();
    wider[1] = 3;
    wider.push_back(extent(inputs[0], 0) + 1);
    return Tensors{engine.full(wider, inputs[0].shape() == inputs[1].shape())};
  });
  EXPECT_EQ(program.run({in.random({5, 2}), in.random({5, 2})})[0].shape(), Shape(5, 3, 6));
  EXPECT_TRUE(fails(ErrorCode::invalid_shape, {"is 5", "has to be 6"},
                    [&] { return program.run({in.random({5, 2}), in.random({6, 2})}); }));
}

TEST_P(OnEveryBackend, APreparedProgramNeverMeetsTheCompiler) {
  int calls = 0;
  const auto count = [&](const ExternalCall&) { ++calls; };
  const Tensor weight = in.random({32, 32});
  const auto input = [&](std::int64_t length) { return engine.full({2, length, 32}, 0.5); };
  const Program program(engine, {input(8)}, [&](const Tensors& inputs) {
    const Tensor q = matmul(layer_norm(inputs[0]), weight);
    const Tensor y = attention(q, q, inputs[0], std::nullopt, Causal::yes);
    return Tensors{softmax(y, 1), mean(y, 1),
                   engine.call({"count", count, count}, {{y}}, {{{1}}})[0]};
  });
  std::vector<Program::Arguments> runs;
  for (const std::int64_t length : {1, 2, 7, 33, on_gpu() ? 34 : 300})
    runs.push_back({{input(length)}});
  engine.reset_stats();
  program.prepare_async(runs).get();
  EXPECT_EQ(calls, 0);
  EXPECT_EQ(engine.stats().kernel_launches + engine.stats().operations_recorded, 0);
  EXPECT_GT(engine.stats().cache_misses, 0);
  for (const Program::Arguments& run : runs) engine.eval(run.inputs);
  engine.reset_stats();
  for (int turn = 0; turn < 3; ++turn) {
    for (const Program::Arguments& run : runs) std::ignore = program.run(run.inputs);
  }
  EXPECT_EQ(engine.stats().cache_misses, 0);

  engine.set_config(FusionConfig{}.with_cache_size(1));
  EXPECT_TRUE(fails(ErrorCode::invalid_config, {"has not kept them all"},
                    [&] { program.prepare({runs[1]}); }));
}

TEST_F(OnTheHost, AProgramIsExplainedWithoutRunning) {
  const Tensor cache = in.values({1, 2, 3});
  const Program program(engine, {cache}, [&](const Tensors& inputs) {
    engine.eval_into(slice(inputs[0], {{.stop = 1}}), engine.full({1}, 9.0));
    return Tensors{softmax(inputs[0] * 2)};
  });
  EXPECT_THAT(engine.explain(program), HasSubstr("softmax"));
  EXPECT_THAT(engine.explain(program, {engine.full({77}, 0.0)}), HasSubstr("77"));
  EXPECT_THAT(engine.explain_dot(program, {cache}), HasSubstr("digraph"));
  EXPECT_EQ(engine.stats().kernel_launches, 0);
  EXPECT_THAT(numbers(cache), ElementsAre(1, 2, 3));
}

}  // namespace
}  // namespace kfuse::test
