#include "tests/support/support.hpp"

namespace kfuse::test {
namespace {

using T = const Tensor&;

struct Spelling {
  const char* pattern;
  Tensor (*record)(T x, T g, T h);
};

Tensor row_max(T x) { return max(x, -1, keepdims); }
Tensor row_sum(T x) { return sum(x, -1, keepdims); }
Tensor row_mean(T x) { return mean(x, -1, keepdims); }

const std::vector<Spelling> spellings = {
    {"softmax", [](T x, T, T) { return softmax(x); }},
    {"softmax", [](T x, T, T) { return exp(x - row_max(x)) / row_sum(exp(x - row_max(x))); }},
    {"softmax",
     [](T x, T, T) {
       const Tensor e = exp(x);
       return reciprocal(row_sum(e)) * e;
     }},
    {"softmax",
     [](T x, T, T) {
       const Tensor e = exp(x - expand_dims(max(x, 1), 1));
       return e * (1 / expand_dims(sum(e, 1), 1));
     }},
    {"softmax",
     [](T x, T, T) {
       const Tensor e = exp(x - max(x, 0));
       return e / sum(e, 0);
     }},
    {"log_softmax", [](T x, T, T) { return log_softmax(x, 0); }},
    {"log_softmax",
     [](T x, T, T) {
       const Tensor d = x - row_max(x);
       return d - log(row_sum(exp(d)));
     }},
    {"log_softmax",
     [](T x, T, T) {
       const Tensor m = row_max(x);
       return x - (m + log(row_sum(exp(x - m))));
     }},
    {"layer_norm", [](T x, T, T h) { return layer_norm(x, std::nullopt, h); }},
    {"layer_norm",
     [](T x, T g, T h) {
       const Tensor d = x - row_mean(x);
       return d / sqrt(row_mean(d * d) + 1e-5) * g + h;
     }},
    {"layer_norm",
     [](T x, T g, T h) { return h + g * (x - row_mean(x)) * rsqrt(var(x, -1, keepdims) + 1e-5); }},
    {"layer_norm",
     [](T x, T, T) {
       const Tensor d = x - row_sum(x) / 37;
       return d * pow(row_sum(pow(d, 2)) / 37 + 1e-5, -0.5);
     }},
    {"layer_norm",
     [](T x, T, T) {
       const Tensor m = row_mean(x);
       return (x - m) * rsqrt(row_mean(square(x)) - m * m + 1e-5);
     }},
    {"rms_norm", [](T x, T g, T) { return rms_norm(x, g); }},
    {"rms_norm", [](T x, T g, T) { return x * rsqrt(row_mean(x * x) + 1e-6) * g; }},
    {"rms_norm",
     [](T x, T g, T) {
       const Tensor w = astype(x, DType::float64);
       return g * astype(w / sqrt(row_mean(pow(w, 2)) + 1e-6), DType::float32);
     }},
    {"gelu", [](T x, T, T) { return gelu(x); }},
    {"gelu", [](T x, T, T) { return x * 0.5 * (1 + erf(x / 1.41421356)); }},
    {"gelu",
     [](T x, T, T) { return 0.5 * x * (1 + tanh(0.79788456 * (x + 0.044715 * pow(x, 3)))); }},
    {"gelu",
     [](T x, T, T) { return x * (0.5 * (tanh((x + 0.044715 * x * x * x) * 0.79788456) + 1)); }},
    {"gelu",
     [](T x, T, T) { return 0.5 * x * (1 + tanh(x * 0.79788456 * (1 + 0.044715 * x * x))); }},
    {"silu", [](T x, T, T) { return silu(x); }},
    {"silu", [](T x, T, T) { return sigmoid(x) * x; }},
    {"silu", [](T x, T, T) { return x / (1 + exp(-x)); }},
};

Program program_of(Tensor (*record)(T, T, T)) {
  return [record](Inputs& i) {
    const Tensor x = i.random({5, 37});
    const Tensor g = i.random({37});
    return Tensors{record(x, g, i.random({37}))};
  };
}

TEST_F(OnTheHost, APatternIsNamedAndCountsAsOneOp) {
  engine.set_config(FusionConfig{}.with_min_fusion_ops(1).with_max_fusion_ops(1));
  for (const Spelling& spelling : spellings) {
    const std::string plan = explain(program_of(spelling.record));
    SCOPED_TRACE(plan);
    EXPECT_THAT(plan, HasSubstr(std::string("pattern \"") + spelling.pattern + '"'));
    EXPECT_EQ(check(program_of(spelling.record), {8, 2}).kernel_launches, 1);
  }
}

TEST_F(OnTheHost, APatternIsNotCutByTheOpLimit) {
  const auto program = [](Inputs& i) {
    Tensor x = i.random({4, 20});
    for (int op = 0; op < 14; ++op) x = x * 1.01;
    const Tensor e = exp(x - row_max(x));
    return Tensors{e / row_sum(e) * 2};
  };
  EXPECT_THAT(explain(program), HasSubstr("kernel 1: 20 ops, pattern \"softmax\""));
  EXPECT_EQ(check(program, {8}).kernel_launches, 1);
}

TEST_F(OnTheHost, ANearMissIsNotNamedButStillFuses) {
  using Record = Tensor (*)(T, T, T);
  for (const Record record : std::initializer_list<Record>{
           [](T x, T g, T) { return exp(x - row_max(x)) / row_sum(exp(x * g)); },
           [](T x, T, T) {
             const Tensor e = tanh(x - row_max(x)) + 2;
             return e / row_sum(e);
           },
           [](T x, T g, T) { return x * sigmoid(x + g); },
           [](T x, T, T) { return x * rsqrt(row_max(x * x) + 1e-6); }}) {
    EXPECT_THAT(explain(program_of(record)), Not(HasSubstr("pattern")));
    EXPECT_EQ(check(program_of(record), {8, 1}).kernel_launches, 1);
  }
}

TEST_F(OnTheHost, ASoftCappedSoftmaxIsOneKernel) {
  const auto capped = [](T x, T mask, T) {
    const Tensor scores = tanh(x / 30) * 30 + mask;
    const Tensor e = exp(scores - row_max(scores));
    return e / (row_sum(e) + 1e-9);
  };
  EXPECT_EQ(check(program_of(capped), {32, 0.1}).kernel_launches, 1);
}

TEST_F(OnTheHost, WithoutAdvancedPatternsNothingFusesPastAReduction) {
  engine.set_config(FusionConfig{}.with_advanced_patterns(false));
  const auto spelled = [](T x, T, T) {
    const Tensor e = exp(x - row_max(x));
    return e / row_sum(e);
  };
  const std::string plan = explain(program_of(spelled));
  EXPECT_THAT(plan, Not(HasSubstr("pattern \"")));
  EXPECT_THAT(plan, HasSubstr("detect_advanced_patterns is off"));
  EXPECT_EQ(check(program_of(spelled), {8}).kernel_launches, 3);
  EXPECT_EQ(check(program_of([](T x, T g, T) { return softmax(x + g) * 2; }), {8}).kernel_launches,
            2);
}

TEST_F(OnTheHost, ALongChainOfPatternsLowersThoughEachIsManyOps) {
  engine.set_config(
      FusionConfig::fixed_limits().with_max_fusion_ops(256).with_max_pending_ops(100'000));
  const auto chain = [](const Engine& on) {
    Tensor x = Inputs(on).values({0.5, 3.5, 7}, DType::float16);
    const auto up = [&] { return astype(x, DType::float32); };
    for (int i = 0; i < 256; ++i) {
      const Tensor inner = 0.7978845608 * (up() + 0.044715 * up() * up() * up());
      x = astype(0.5 * up() * (1 + tanh(inner)), DType::float16);
    }
    return x;
  };
  EXPECT_TRUE(agree(read(chain(engine)), read(chain(unfused))));
  EXPECT_LE(engine.stats().kernel_launches, 4);
}

}  // namespace
}  // namespace kfuse::test
