// Each op's rule is held to PyTorch's in tests/python/gradient_rules_test.py.

#include "tests/support/support.hpp"

#include <numeric>

namespace kfuse::test {
namespace {

TEST_P(OnEveryBackend, AProgramsGradientMatchesFiniteDifferencesAtAnySize) {
  const auto arguments = [&](std::int64_t rows, std::int64_t biases) {
    return Tensors{in.random({rows, 4}, DType::float64), in.random({4, 4}, DType::float64),
                   in.random({biases}, DType::float64)};
  };
  const kfuse::Program loss(engine, arguments(3, 4), [&](const Tensors& inputs) {
    const Tensor hidden = layer_norm(gelu(matmul(inputs[0], inputs[1]) * 0.1 + inputs[2]));
    const Tensor mixed = attention(hidden, hidden, inputs[0], std::nullopt, Causal::yes);
    const Tensor picked = take(mixed, engine.tensor<std::int64_t>({0, -1, 0}), 0);
    return Tensors{mean(sin(picked)) / extent(hidden, 0), hidden};
  });
  const kfuse::Program both = value_and_grad(loss, {2, 1, 0});
  const Tensors inputs = arguments(5, 1);
  const Tensors results = both.run(inputs);
  ASSERT_EQ(results.size(), 5);
  EXPECT_EQ(results[1].shape(), Shape(5, 4));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor direction = in.random(inputs[i].shape(), DType::float64);
    const auto at = [&](double step) {
      Tensors moved = inputs;
      moved[i] = (moved[i] + direction * step).copy();
      return loss.run(moved)[0].item<double>();
    };
    EXPECT_NEAR(sum(results[4 - i] * direction).item<double>(), (at(1e-6) - at(-1e-6)) / 2e-6,
                1e-6);
  }
}

TEST_F(OnTheHost, GradientsNestAndTakeCotangents) {
  const kfuse::Program cubes(engine, {engine.full({}, 0.0)},
                             [](const Tensors& inputs) { return Tensors{pow(inputs[0], 3)}; });
  EXPECT_EQ(grad(grad(cubes)).run({engine.full({}, 5.0)})[0].item<float>(), 30);

  const kfuse::Program pair(engine, {in.random({3}), in.random({3})}, [](const Tensors& inputs) {
    return Tensors{inputs[0] * inputs[0], argmax(inputs[0]), sum(inputs[0])};
  });
  const Tensor x = in.values({1, 2});
  const Tensors results =
      vjp(pair, {0, 1}).run({x, x, in.values({10, 100}), engine.full({}, 0), engine.full({}, 1.0)});
  EXPECT_THAT(numbers(results[3]), ElementsAre(21, 401));
  EXPECT_THAT(numbers(results[4]), ElementsAre(0, 0));
  EXPECT_TRUE(fails(ErrorCode::invalid_shape, {"has to be"}, [&] {
    return vjp(pair).run({x, x, in.values({10}), engine.full({}, 0), engine.full({}, 1.0)});
  }));
  EXPECT_TRUE(fails(ErrorCode::invalid_shape, {"one real number", "float32[3]"},
                    [&] { return grad(pair); }));
  EXPECT_TRUE(
      fails(ErrorCode::invalid_argument, {"has 2", "2 inputs"}, [&] { return vjp(pair, {2}); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"twice"}, [&] { return vjp(pair, {1, 1}); }));
}

/// The most memory that is asked for at once in a replay: the arena, or a pipeline's scratch.
std::size_t largest_request(const std::function<std::function<void()>(Inputs&)>& prepare) {
  CountingAllocator allocator;
  EngineOptions options = allocator.options();
  options.threads = 2;
  Inputs in(make_engine(Machine::host, {}, options));
  const std::function<void()> run = prepare(in);
  run();
  allocator.requests.clear();
  run();
  return std::ranges::max(allocator.requests);
}

TEST(Gradients, AttentionsScoresAreNeverInMemoryForAllHeads) {
  constexpr std::int64_t heads = 64;
  constexpr std::int64_t length = 160;
  for (const Causal causal : {Causal::no, Causal::yes}) {
    const std::size_t bytes = largest_request([&](Inputs& in) {
      const Tensors qkv = {in.random({heads, length, 4}), in.random({heads, length, 4}),
                           in.random({heads, length, 4})};
      const kfuse::Program loss(in.engine, qkv, [&](const Tensors& x) {
        return Tensors{sum(sin(attention(x[0], x[1], x[2], std::nullopt, causal)))};
      });
      return [qkv, derived = grad(loss, {0, 1, 2})] { std::ignore = derived.run(qkv); };
    });
    EXPECT_LT(bytes, heads * length * length * sizeof(float) / 2);
  }
}

TEST(Gradients, AStepInPlaceLetsGoOfEachLayerOnceItHasPassedIt) {
  constexpr std::size_t layers = 8;
  constexpr std::int64_t rows = 16384;
  constexpr std::int64_t width = 32;
  const std::size_t bytes = largest_request([&](Inputs& in) {
    Tensors weights(layers);
    for (Tensor& each : weights) each = in.random({width, width});
    std::vector<std::size_t> all(layers);
    std::iota(all.begin(), all.end(), 0);
    const Tensor batch = in.random({rows, width});
    const kfuse::Program loss(in.engine, weights, [&](const Tensors& w) {
      Tensor x = batch;
      for (const Tensor& each : w) x = tanh(matmul(x, each));
      return Tensors{mean(x)};
    });
    const kfuse::Program step(in.engine, weights, [&](Tensors w) {
      std::vector<Assignment> writes;
      for (const Tensor& gradient : grad(loss, all).record(w))
        writes.emplace_back(w[writes.size()], w[writes.size()] - gradient);
      in.engine.eval_into(writes);
      return Tensors{};
    });
    return [step, weights] { std::ignore = step.run(weights); };
  });
  EXPECT_LT(bytes, (layers + 3) * rows * width * sizeof(float));
}

TEST_F(OnTheHost, AnExternalOpBringsItsGradientOrIsNamed) {
  ExternalOp triple{"triple", [](const ExternalCall& call) {
                      *call.outputs[0].as<float>() = *call.inputs[0].as<float>() * 3;
                    }};
  const auto squared = [&] {
    return kfuse::Program(engine, {engine.full({}, 0.0)}, [&](const Tensors& inputs) {
      return Tensors{square(engine.call(triple, {{inputs[0]}}, {{{}}})[0])};
    });
  };
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"triple has no gradient"},
                    [&] { return grad(squared()); }));
  triple.gradient = [](const Tensors&, const Tensors&, const Tensors& g) {
    return Tensors{g[0] * 3};
  };
  EXPECT_EQ(grad(squared()).run({engine.full({}, 2.0)})[0].item<float>(), 36);
}

TEST_F(OnTheHost, AGradientSeesAValueAsItWasBeforeAWrite) {
  const auto writing = [&](Tensor (*value)(Tensor)) {
    return kfuse::Program(engine, {in.random({2}), in.random({2})}, [&](const Tensors& inputs) {
      const Tensor loss = sum(inputs[0] * inputs[1]);
      engine.eval_into(slice(inputs[1], {}), value(inputs[0]));
      return Tensors{loss};
    });
  };
  const kfuse::Program gradient = grad(writing(stop_gradient));
  for (int run = 0; run < 3; ++run) {
    const Tensor state = in.values({3, 4});
    EXPECT_THAT(numbers(gradient.run({in.values({1, 2}), state})[0]), ElementsAre(3, 4));
    EXPECT_THAT(numbers(state), ElementsAre(1, 2));
  }
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"a write to memory has no gradient"},
                    [&] { return grad(writing(negative)); }));
}

}  // namespace
}  // namespace kfuse::test
