// Nothing costly is computed twice: not for a read, a limit on pending ops, or a repeat.

#include "examples/train/models.hpp"
#include "tests/support/support.hpp"

namespace kfuse::test {
namespace {

using train::Update;

struct TrainingRun {
  std::vector<FusionStatsSnapshot> steps;
  float last_loss;
};

TrainingRun train_an_mlp(const FusionConfig& config, Update update, bool reads_early) {
  const Engine engine(config);
  Inputs inputs(engine);
  const train::Model model = train::make_mlp(engine, {48, 64, 64, 64, 10});
  train::Adam adam(model.parameters, 1e-3, update);
  const Tensor batch = inputs.random({32, 48});
  const Tensor labels = engine.tensor(std::vector<std::int64_t>(32, 3));
  TrainingRun run{};
  for (int step = 0; step < 6; ++step) {
    const FusionStatsSnapshot before = engine.stats();
    const train::Var loss = cross_entropy(model.logits(batch), labels);
    if (reads_early) run.last_loss = loss.value().item<float>();
    loss.backward();
    adam.step();
    run.last_loss = loss.value().item<float>();
    run.steps.push_back(engine.stats() - before);
  }
  return run;
}

TEST(Training, DoesNoMoreArithmeticThanWithFusionOff) {
  for (const Update update : {Update::in_place, Update::rebinding}) {
    const TrainingRun plain = train_an_mlp(FusionConfig::disabled(), update, true);
    for (const FusionConfig& config : {FusionConfig{}, FusionConfig::fixed_limits()}) {
      for (const bool reads_early : {true, false}) {
        const TrainingRun run = train_an_mlp(config, update, reads_early);
        const auto flops = [](const TrainingRun& each) {
          return static_cast<double>(each.steps[3].flops + each.steps[4].flops);
        };
        EXPECT_LE(flops(run), 1.02 * flops(plain)) << config.to_json() << reads_early;
        EXPECT_NEAR(run.last_loss, plain.last_loss, 1e-4);
      }
    }
  }
}

TEST(Training, SettlesOnItsKernelsByTheSecondStep) {
  for (const Update update : {Update::in_place, Update::rebinding}) {
    for (const bool reads_early : {true, false}) {
      const TrainingRun run = train_an_mlp({}, update, reads_early);
      for (const FusionStatsSnapshot& step : std::span(run.steps).subspan(2)) {
        EXPECT_EQ(step.cache_misses, 0) << reads_early;
        EXPECT_EQ(step.kernel_launches, run.steps[2].kernel_launches);
      }
    }
  }
}

TEST(Training, SettlesThoughNothingIsEverRead) {
  const Engine engine;
  const train::Model model = train::make_transformer(engine, {11, 8, 16, 2, 1});
  train::Adam adam(model.parameters, 1e-3, Update::rebinding);
  const Tensor tokens = engine.tensor(std::vector<std::int64_t>(16, 3), {2, 8});
  FusionStatsSnapshot settled;
  for (int step = 0; step < 40; ++step) {
    if (step == 3) settled = engine.stats();  // By now the second step has run.
    cross_entropy(model.logits(tokens), reshape(tokens, {-1})).backward();
    adam.step();
  }
  const FusionStatsSnapshot rest = engine.stats() - settled;
  EXPECT_EQ(rest.cache_misses, 0);
  EXPECT_EQ(rest.kernel_launches % 37, 0);
  EXPECT_GT(rest.kernel_launches, 0);
}

TEST_F(OnTheHost, AnActivationOnATapeIsComputedOnce) {
  const Tensor product = matmul(in.random({32, 64}), in.random({64, 64}));
  const Tensor gate = sigmoid(product);
  engine.eval(sum(gate * product));
  engine.eval(gate * (1 - gate));
  EXPECT_EQ(engine.stats().recomputed_ops, 0);
}

TEST_F(OnTheHost, GradientDescentByRebindingSettlesByItsSecondStep) {
  const Tensor x = in.random({40, 30});
  const Tensor y = in.random({40, 20});
  Tensor w = in.random({30, 20});
  FusionStatsSnapshot settled;
  for (int step = 0; step < 12; ++step) {
    if (step == 2) settled = engine.stats();
    const Tensor error = matmul(x, w) - y;
    EXPECT_GT(mean(error * error).item<float>(), 0);
    w = w - 0.01 * matmul(matrix_transpose(x), error);
  }
  EXPECT_EQ((engine.stats() - settled).cache_misses, 0);
  EXPECT_EQ(engine.stats().recomputed_ops, 0);
}

const std::array<Tensor (*)(const Tensor&), 5> costly_ops = {
    [](const Tensor& x) { return matmul(x, x); }, [](const Tensor& x) { return sort(x); },
    [](const Tensor& x) { return sum(x, 1); }, [](const Tensor& x) { return softmax(x); },
    [](const Tensor& x) { return cumulative_sum(x, 1); }};

TEST_F(OnTheHost, ACostlyValueThatIsHeldRunsOnceHoweverOftenItsUsersAreRead) {
  for (const auto costly : costly_ops) {
    const Tensor held = costly(in.random({64, 64}));
    engine.eval(held * 2);
    engine.eval(held + 1);
    engine.eval(held);
  }
  EXPECT_EQ(engine.stats().recomputed_ops, 0);
}

TEST_F(OnTheHost, OnlyTheCheapOpsOnACostlyValueAreRunAgain) {
  for (const auto costly : costly_ops) {
    const Tensor x = in.random({64, 64});
    const Tensor held = costly(x) + 1;
    const FusionStatsSnapshot before = engine.stats();
    engine.eval(held * 2);
    engine.eval(held * 3);
    EXPECT_LE((engine.stats() - before).recomputed_flops, x.size());
  }
}

TEST_F(OnTheHost, ALimitOnPendingOpsRepeatsNoProduct) {
  for (const std::int64_t limit : {1, 3, 7, 20}) {
    engine.set_config(FusionConfig{}.with_max_pending_ops(limit));
    const Tensor w = in.random({64, 64}) / 8;
    const FusionStatsSnapshot before = engine.stats();
    Tensors tape = {in.random({64, 64})};
    for (int layer = 0; layer < 20; ++layer) tape.push_back(relu(matmul(tape.back(), w) + 1));
    Tensor gradient = tape.back();
    for (; !tape.empty(); tape.pop_back()) gradient = where(tape.back() > 1, gradient, 0);
    engine.eval(gradient);
    EXPECT_LT((engine.stats() - before).recomputed_flops, 2 * 64 * 64 * 64) << limit;
  }
}

TEST_F(OnTheHost, ARepeatedExpressionIsComputedOnce) {
  for (const auto costly : costly_ops) {
    const auto repeated = [&](bool shares) {
      return [=](Inputs& i) {
        const Tensor x = i.random({64, 64});
        const auto value = [&] { return exp(costly(matrix_transpose(x) * 0.125)); };
        const Tensor first = value();
        return Tensors{first * 2 + sqrt(shares ? first : value())};
      };
    };
    const FusionStatsSnapshot once = check(repeated(true), {64, 1});
    const FusionStatsSnapshot twice = check(repeated(false), {64, 1});
    EXPECT_EQ(twice.flops, once.flops);
    EXPECT_EQ(twice.kernel_launches, once.kernel_launches);
  }
}

TEST_F(OnTheHost, ARepeatIsComputedOnceWhenTooManyOpsArePending) {
  const auto flops = [&](int repeats) {
    engine.set_config(FusionConfig{}.with_max_pending_ops(40));
    const Tensor x = in.random({64, 64});
    const FusionStatsSnapshot before = engine.stats();
    Tensor total = x;
    for (int i = 0; i < repeats; ++i) total = total + matmul(x, x);
    engine.eval(total);
    return (engine.stats() - before).flops;
  };
  EXPECT_LT(flops(30), 4 * flops(1));
}

TEST_F(OnTheHost, ExpressionsThatNearlyRepeatStayApart) {
  check(
      [](Inputs& i) {
        const Tensor x = i.random({8, 8});
        const Tensor low = slice(x, {{0, 4}});
        return Tensors{1 / (abs(x) * 0.0),
                       1 / (abs(x) * -0.0),
                       sum(x, 0),
                       sum(x, 1),
                       sort(x, -1, SortOrder::ascending),
                       sort(x, -1, SortOrder::descending),
                       exp(x),
                       exp(matrix_transpose(x)),
                       exp(low),
                       exp(slice(x, {{4, 8}})),
                       exp(astype(x, DType::float64)),
                       matmul(x, matrix_transpose(x)),
                       matmul(matrix_transpose(x), x)};
      },
      {16, 1});
}

TEST_F(OnTheHost, TwoResultsOfOneExpressionCanBeWrittenApart) {
  const Tensor x = in.values({1, 2, 3, 4}, {2, 2}, DType::float32);
  Tensor first = matmul(x, x);
  const Tensor second = matmul(x, x);
  engine.eval({first, second});
  engine.eval_into(first, first * 0);
  EXPECT_THAT(numbers(first), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(numbers(second), ElementsAre(7, 10, 15, 22));
}

TEST_F(OnTheHost, AnExpressionIsNoRepeatOfOneFromBeforeAWrite) {
  Tensor x = in.values({1, 2, 3, 4}, {2, 2}, DType::float32);
  const Tensor before = matmul(x, x);
  engine.eval_into(x, x * 2);
  EXPECT_THAT(numbers(matmul(x, x) - before), ElementsAre(21, 30, 45, 66));
}

}  // namespace
}  // namespace kfuse::test
