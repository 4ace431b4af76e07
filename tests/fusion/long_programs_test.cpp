// What long loops and long expressions compile, counted in kernels and in lines of assembly.

#include "tests/support/scoped.hpp"
#include "tests/support/support.hpp"

#include <bit>
#include <fstream>
#include <regex>

namespace kfuse::test {
namespace {

struct Assembly {
  int kernels = 0;
  int lines = 0;
  int most_lines = 0;   ///< In one kernel.
  int stack_lines = 0;  ///< On x86-64.
};

/// Of what a new engine on the default config compiles for a program.
Assembly assembly_of(const Program& program) {
  const TemporaryFolder folder;
  const ScopedVariable dumps("KFUSE_DUMP_DIR", folder.path);
  Inputs inputs((Engine()));
  inputs.engine.eval(program(inputs));
  Assembly all;
  for (const auto& entry : std::filesystem::directory_iterator(folder.path)) {
    if (entry.path().extension() != ".s") continue;
    std::ifstream file(entry.path());
    int lines = 0;
    for (std::string line; std::getline(file, line);) {
      if (!line.starts_with('\t') || line.starts_with("\t.")) continue;
      ++lines;
      all.stack_lines += line.find("(%rsp)") != std::string::npos ? 1 : 0;
    }
    all = {all.kernels + 1, all.lines + lines, std::max(all.most_lines, lines), all.stack_lines};
  }
  EXPECT_GT(all.lines, 0);
  return all;
}

using LoopStep = Tensor (*)(const Tensor& state, const Tensor& other);

Program unread_loop(int steps, const Shape& shape, DType dtype, LoopStep step) {
  return [=](Inputs& i) {
    Tensor state = i.random(shape, dtype);
    const Tensor other = i.random({shape.back()}, dtype);
    for (int k = 0; k < steps; ++k) state = step(state, other);
    return Tensors{state};
  };
}

Program permutations(int steps) {
  return [=](Inputs& i) {
    std::vector<double> places(101);
    for (std::size_t k = 0; k < places.size(); ++k) places[k] = static_cast<double>(k * 7 % 101);
    const Tensor permutation = i.values(places, DType::int64);
    Tensor state = i.random({101});
    for (int k = 0; k < steps; ++k) state = take(std::move(state), permutation);
    return Tensors{state};
  };
}

/// Ops that follow no pattern, each on two of the `reach` values before it.
Program tangle(int ops, std::int64_t size, std::size_t reach = 12) {
  return [=](Inputs& i) {
    std::mt19937 dice(1);
    Tensors live = {i.random({size}, DType::float64), i.random({size}, DType::float64)};
    for (int k = 0; k < ops; k += 2) {
      const Tensor a = live.back();
      const Tensor b = live[dice() % live.size()];
      live.push_back(dice() % 2 == 0 ? a * 0.5 + b * (1.0 / (k + 3)) : a * 0.25 - b * 0.5);
      if (live.size() > reach) live.erase(live.begin());
    }
    return Tensors{live.back()};
  };
}

/// All the terms are made before the first is added.
Program sum_of_terms(int count) {
  return [=](Inputs& i) {
    const Tensor x = i.random({1000}, DType::float64);
    const Tensor y = i.random({1000}, DType::float64);
    Tensors terms = {x * y};
    for (int k = 1; k < count; ++k) terms.push_back(k % 3 == 0 ? (x + k) * y : (y - k) * x);
    Tensor total = x;
    for (Tensor& term : terms) total = std::move(total) + std::move(term);
    return Tensors{total};
  };
}

TEST_F(OnTheHost, EveryCountOfStepsSharesAFewKernels) {
  const std::array<std::function<Program(int)>, 2> loops = {
      permutations, [](int steps) {
        return unread_loop(5 * steps, {101}, DType::float32,
                           [](const Tensor& x, const Tensor& y) { return x * 0.5 + y; });
      }};
  for (const auto& loop : loops) {
    std::uint64_t kernels = 0;
    for (int steps = 60; steps < 100; ++steps) kernels += check(loop(steps), {}, true).cache_misses;
    EXPECT_LE(kernels, 12);
  }
}

TEST(LongLoops, CompileNoMoreForTwentyTimesTheSteps) {
  const std::array<std::function<Program(int)>, 4> loops = {
      permutations,
      [](int steps) {
        return unread_loop(steps, {256, 256}, DType::complex128,
                           [](const Tensor& p, const Tensor& x) { return p * x + x; });
      },
      [](int steps) {
        return unread_loop(steps, {4096, 26}, DType::float64, [](const Tensor& x, const Tensor& w) {
          return abs(x * w - 0.5) * 0.25 + w;
        });
      },
      [](int steps) {
        return unread_loop(steps, {16384, 26}, DType::float32, [](const Tensor& x, const Tensor&) {
          return (x - mean(x, {1}, keepdims)) * 0.9 + abs(x) * 0.05;
        });
      }};
  for (const auto& loop : loops) {
    const Assembly few = assembly_of(loop(100));
    const Assembly many = assembly_of(loop(2000));
    EXPECT_LT(many.lines, 2 * few.lines);
    EXPECT_LT(std::max(few.most_lines, many.most_lines), 4000);
  }
}

TEST_F(OnTheHost, ALoopOfLongStepsKeepsItsKernelsPastTheLimitOnPendingOps) {
  for (const int length : {23, 61, 95, 170}) {
    Tensor x = in.random({100});
    const auto run = [&](int steps) {
      const FusionStatsSnapshot before = engine.stats();
      for (int k = 0; k < steps * length; ++k)
        x = k % length == 0 ? abs(x) : std::has_single_bit(unsigned(k % length)) ? x * 0.5 : x + 1;
      return (engine.stats() - before).cache_misses;
    };
    run(5000 / length);
    EXPECT_LE(run(20'000 / length), 1) << length;
  }
}

TEST(LongLoops, MakeNoKernelOfManyStridedStores) {
  const auto longest_kernel = [](int steps) {
    const auto program = [steps](Inputs& i) {
      Tensor a = i.random({700, 3}, DType::float64);
      Tensor b = i.random({700, 3}, DType::float64);
      for (int step = 0; step < steps; ++step) {
        a = a * 0.9;
        b = slice_update(b, {{1}}, (slice(b, {{0, -1}}) + slice(a, {{1}})) * 0.5);
      }
      return Tensors{a, b};
    };
    return assembly_of(program).most_lines;
  };
  // A store's code grows with the processor's vectors, so only a ratio holds on all of them.
  EXPECT_LT(longest_kernel(64), longest_kernel(16) * 5 / 4);
}

TEST(LongExpressions, MakeCodeInProportionToTheirOps) {
  const Assembly some = assembly_of(tangle(500, 1000));
  const Assembly more = assembly_of(tangle(2000, 1000));
  EXPECT_LT(more.lines, 5 * some.lines);
  EXPECT_LT(more.most_lines, 4000);
}

TEST(LongExpressions, KeepFewValuesOnTheStack) {
  const Assembly assembly = assembly_of(sum_of_terms(70));
  EXPECT_EQ(assembly.kernels, 1);
  EXPECT_LT(assembly.stack_lines, assembly.lines / 10);
}

TEST_F(OnTheHost, ALongExpressionIsCutWhereLeastIsStored) {
  const auto program = [](Inputs& i) {
    Tensor x = i.random({500}, DType::float64);
    for (int stage = 0; stage < 12; ++stage) {
      Tensors fan = {x};
      for (int k = 0; k < 20 + stage; ++k) fan.push_back(fan.back() * 0.5 + k);
      x = fan.back();
      for (; !fan.empty(); fan.pop_back()) x = x * 0.125 - fan.back();
    }
    return Tensors{x};
  };
  const std::string plan = explain(program);
  const std::regex stored(", stored");
  const std::uint64_t kernels = check(program, {}, true).kernel_launches;
  EXPECT_GT(kernels, 1);
  EXPECT_EQ(std::distance(std::sregex_iterator(plan.begin(), plan.end(), stored), {}), kernels);
}

TEST_P(OnEveryBackend, ALongExpressionIsRightInPieces) {
  EXPECT_GT(check(tangle(700, on_gpu() ? 100 : 40'003), {}, true).kernel_launches, 1);
}

TEST_F(OnTheHost, TheBlocksOfAComplexLoopFormAPipeline) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    const auto program = [&](Inputs& i) {
      const Tensor c = make_complex(i.random({70'001}, dtype), i.random({70'001}, dtype));
      Tensor z = c;
      Tensor counts = real(c);
      for (int step = 0; step < 20; ++step) {
        const Tensor is_near = abs(z) < 2;
        z = where(is_near, z * z + c, z);
        counts = counts + astype(is_near, dtype);
      }
      return Tensors{counts, imag(z)};
    };
    EXPECT_THAT(explain(program), HasSubstr("starts a pipeline"));
    Inputs plain(unfused);
    Inputs fused(engine);
    const Tensors expected = program(plain);
    const Tensors results = program(fused);
    engine.eval(results);
    for (std::size_t i = 0; i < 2; ++i) EXPECT_TRUE(agree(read(results[i]), read(expected[i])));
  }
}

TEST(LongExpressions, HoldNoWholeTensorBetweenTheirPieces) {
  constexpr std::int64_t size = 1 << 21;
  CountingAllocator allocator;
  Inputs inputs(Engine({}, allocator.options()));
  const Tensors result = tangle(700, size)(inputs);
  allocator.requests.clear();
  inputs.engine.eval(result);
  EXPECT_GT(inputs.engine.stats().kernel_launches, 1);
  EXPECT_EQ(std::ranges::count_if(allocator.requests, [](auto bytes) { return bytes >= size * 8; }),
            1);
}

}  // namespace
}  // namespace kfuse::test
