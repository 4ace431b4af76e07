#include "tests/support/support.hpp"

namespace kfuse::test {
namespace {

Tensor turned(const Tensor& x) {
  return x.shape().size() == 2 ? permute_dims(x, {1, 0}) : permute_dims(x, {0, 2, 1});
}

Tensor soft_capped(const Tensor& q, const Tensor& k, const Tensor& v) {
  return matmul(softmax(tanh(matmul(q, turned(k)) / 5) * 5), v);
}

/// Each starts with a product that is larger than its operands.
const std::array<Program, 9> pipelines = {
    [](Inputs& i) {
      return Tensors{
          soft_capped(i.random({5, 131, 7}), i.random({5, 67, 7}), i.random({5, 67, 24}))};
    },
    // The keys are what is streamed, and the queries are packed.
    [](Inputs& i) {
      return Tensors{
          soft_capped(i.random({9, 16, 8}), i.random({1, 301, 8}), i.random({9, 301, 3}))};
    },
    [](Inputs& i) {
      const Tensor distances = matmul(i.random({1013, 5}), i.random({5, 40})) + i.random({40});
      return Tensors{argmin(distances, 1), min(distances, 1)};
    },
    // A link is a result too.
    [](Inputs& i) {
      const Tensor weights = softmax(matmul(i.random({700, 4}), i.random({4, 33})));
      return Tensors{weights, matmul(weights, i.random({33, 16}))};
    },
    // Attention's gradients, which sum along both axes of the scores.
    [](Inputs& i) {
      const Tensor q = i.random({16, 50, 8});
      const Tensor k = i.random({16, 37, 8});
      const Tensor gradient = i.random({16, 50, 8});
      const Tensor weights = sigmoid(matmul(q, turned(k)));
      const Tensor scores = weights * matmul(gradient, turned(i.random({16, 37, 8})));
      return Tensors{matmul(scores, k), matmul(turned(scores), q),
                     matmul(turned(weights), gradient)};
    },
    // Rows that need their neighbours, or all the others, cannot be parted from them.
    [](Inputs& i) {
      const Tensor x = matmul(i.random({8, 60, 4}), i.random({8, 4, 40}));
      return Tensors{max(slice(x, {{}, {1}}) - slice(x, {{}, {0, -1}}), 2)};
    },
    [](Inputs& i) { return Tensors{softmax(matmul(i.random({300, 4}), i.random({4, 40})), 0)}; },
    [](Inputs& i) {
      const Tensor x = matmul(i.random({400, 4}), i.random({4, 30}));
      return Tensors{max(flip(x, 0), 1), max(reshape(x, {100, 120}), 1)};
    },
    [](Inputs& i) {
      const Tensor logits = matmul(i.random({200, 6}), i.random({6, 50}));
      return Tensors{
          take_along_axis(log_softmax(logits), argmax(i.random({200, 50}), 1, KeepDims::yes))};
    }};

TEST_P(OnEveryBackend, PipelinesMatchTheInterpreter) {
  for (std::size_t place = 0; const Program& program : pipelines) {
    SCOPED_TRACE(place);
    if (!is_sampled(place++, 4)) continue;
    EXPECT_EQ(explain(program).find("starts a pipeline") != std::string::npos, !on_gpu());
    check(program, {64, 4});
  }
}

TEST(Threads, HowAPipelineIsCutChangesNoBit) {
  const auto results = [](int threads, const Program& program) {
    const auto backwards = [](int count, const std::function<void(int)>& body) {
      while (count-- > 0) body(count);
    };
    Inputs in(make_engine(Machine::baseline, {}, {.parallel_for = {threads, backwards}}));
    const Tensors tensors = program(in);
    in.engine.eval(tensors);
    return numbers(tensors.back());
  };
  const Program large = [](Inputs& i) {
    return Tensors{
        soft_capped(i.random({2, 500, 16}), i.random({2, 900, 16}), i.random({2, 900, 16}))};
  };
  // Each head ends in a block of a few rows, and the next head has the same values.
  const Program ragged = [](Inputs& i) {
    return Tensors{
        soft_capped(i.random({40, 59, 8}), i.random({1, 500, 8}), i.random({1, 500, 16}))};
  };
  // So many threads would have too few blocks, and take the whole.
  for (const Program& program : {large, ragged, pipelines[1], pipelines[4]}) {
    const std::vector<double> alone = results(1, program);
    EXPECT_TRUE(alone == results(3, program));
    EXPECT_TRUE(alone == results(97, program));
  }
}

TEST(Pipelines, TheScoresAreNeverInMemory) {
  constexpr std::int64_t length = 3000;
  CountingAllocator allocator;
  EngineOptions options = allocator.options();
  options.threads = 2;
  Inputs in(make_engine(Machine::host, {}, options));
  const Tensor x = in.random({1, length, 8});
  const kfuse::Program replayed(in.engine, {x}, [](const Tensors& given) {
    return Tensors{attention(given[0], given[0], given[0], std::nullopt, Causal::yes)};
  });
  const Profiler profiler(in.engine);
  const Profiler::Scope scope(profiler);
  in.engine.eval({soft_capped(x, x, x)});
  in.engine.eval_into(in.random({1, length, 8}), attention(x, x, x));
  for (int run = 0; run < 3; ++run) std::ignore = replayed.run({x});
  EXPECT_LT(std::ranges::max(allocator.requests), length * length * sizeof(float) / 8);
  EXPECT_THAT(profiler.summary(), HasSubstr("softmax | matmul"));
}

TEST(Pipelines, TheStagesShareTheirWorkingMemory) {
  const auto bytes_for = [](int blocks) {
    CountingAllocator allocator;
    Inputs in(make_engine(Machine::host, {}, allocator.options()));
    const Tensor inward = in.random({64, 256, 1, 1});
    const Tensor across = in.random({64, 64, 3, 3});
    const Tensor outward = in.random({256, 64, 1, 1});
    Tensor x = conv(in.random({1, 16, 28, 28}), in.random({256, 16, 1, 1}));
    for (int block = 0; block < blocks; ++block)
      x = relu(x + conv(conv(conv(x, inward), across, {.padding = 1}), outward));
    x = conv(std::move(x), inward);
    allocator.requests.clear();
    in.engine.eval({x});
    return std::reduce(allocator.requests.begin(), allocator.requests.end());
  };
  EXPECT_EQ(bytes_for(6), bytes_for(2));
}

TEST_F(OnTheHost, StepsBetweenAPipelinesStagesMoveAside) {
  const Program program = [](Inputs& i) {
    const Tensor scores = matmul(i.random({2, 90, 4}), i.random({2, 4, 70}));
    const Tensor top = max(scores, 2);
    const Tensor after = cumulative_sum(top, 0);
    const Tensor weights = softmax(scores);
    const Tensor before = softmax(i.random({2, 70, 8}), 1);
    return Tensors{matmul(weights, before), after};
  };
  EXPECT_THAT(explain(program), HasSubstr("starts a pipeline"));
  check(program, {64, 4});
}

}  // namespace
}  // namespace kfuse::test
