#include "bench/workloads.hpp"
#include "tests/support/support.hpp"

#include <thread>

namespace kfuse::test {
namespace {

using bench::Workload;

TEST_P(OnEveryBackend, EveryWorkloadIsOneKernelWithTheRightValues) {
  for (std::size_t place = 0; const Workload& workload : bench::all_workloads()) {
    if (!is_sampled(place++, 4)) continue;
    SCOPED_TRACE(workload.name);
    const Tensors made =
        bench::make_inputs(unfused, workload, workload.columns > 2000 ? 2 : 19, workload.columns);
    const auto program = [&](Inputs& i) {
      Tensors inputs;
      for (const Tensor& input : made)
        inputs.push_back(i.values(numbers(input), input.shape(), input.dtype()));
      return workload.record(inputs);
    };
    // Sums and differences are judged against the size of their terms.
    const bool relative = workload.name.find("softmax") != std::string::npos;
    const double floor = relative ? 0 : workload.name == "sum_all" ? 128 : 4;
    EXPECT_EQ(check(program, {size_of(workload.dtype) == 2 ? 1.0 : 16.0, floor}).kernel_launches,
              1);
  }
}

TEST(Workloads, TheBenchmarksJudgeAcceptsEachAndRefusesASmallError) {
  const Engine engine;
  for (Workload workload : bench::all_workloads()) {
    const Tensors inputs = bench::make_inputs(engine, workload, 3, workload.columns);
    EXPECT_TRUE(bench::is_accurate(engine, workload, inputs)) << workload.name;
    workload.record = [right = workload.record](const Tensors& in) {
      Tensors results = right(in);
      results.back() = results.back() * (size_of(in[0].dtype()) == 2 ? 1.05 : 1.0001);
      return results;
    };
    EXPECT_FALSE(bench::is_accurate(engine, workload, inputs)) << workload.name;
  }
}

TEST(Workloads, AThousandScalarsCompileOneKernel) {
  const Engine engine;
  const Tensor x = engine.tensor(std::vector<float>{1, 2, 3});
  for (int i = 0; i < 1000; ++i) {
    const auto scalar = static_cast<float>(i - 500) / 4;
    ASSERT_THAT((x * scalar + i).to_vector<float>(),
                ElementsAre(scalar + static_cast<float>(i), 2 * scalar + static_cast<float>(i),
                            3 * scalar + static_cast<float>(i)));
  }
  EXPECT_EQ(engine.stats().compilations, 1);
  EXPECT_EQ(engine.stats().cache_hits, 999);
}

class EachCoreWorkload : public testing::TestWithParam<Workload> {};

TEST_P(EachCoreWorkload, SweepingTheSizesCompilesAtMostEightKernels) {
  const Engine engine;
  const Workload& workload = GetParam();
  constexpr std::int64_t most = 2000;
  const Tensors largest = bench::make_inputs(engine, workload, most, most);
  const auto run = [&](std::int64_t rows, std::int64_t columns) {
    Tensors inputs;
    for (const Tensor& input : largest) {
      inputs.push_back(engine.borrow(input.memory().as<float>(),
                                     input.ndim() == 2 ? Shape{rows, columns} : Shape{columns}));
    }
    engine.eval(workload.record(inputs));
  };
  int runs = 0;
  for (const std::int64_t other : {1, 7, 2000}) {
    for (std::int64_t swept = 1; swept <= most; swept += is_exhaustive() || swept < 300 ? 1 : 17) {
      run(swept, other);
      run(other, swept);
      runs += 2;
    }
  }
  EXPECT_LE(engine.stats().compilations, 8);
  EXPECT_EQ(engine.stats().kernel_launches, runs);
}

TEST_P(EachCoreWorkload, AllocatesOnlyItsOutputAndReductionPartials) {
  CountingAllocator allocator;
  const Engine engine({}, allocator.options());
  const Tensors inputs = bench::make_inputs(engine, GetParam(), 32768, 1024);
  allocator.requests.clear();
  const Tensors outputs = GetParam().record(inputs);
  engine.eval(outputs);
  const auto output_bytes = static_cast<std::size_t>(outputs[0].size()) * sizeof(float);
  if (GetParam().name == "col_sum") {
    EXPECT_THAT(allocator.requests, ElementsAre(output_bytes, testing::Lt(2 << 20)));
  } else {
    EXPECT_THAT(allocator.requests, ElementsAre(output_bytes));
  }
}

INSTANTIATE_TEST_SUITE_P(, EachCoreWorkload, testing::ValuesIn(bench::core_workloads()),
                         [](const auto& each) { return each.param.name; });

TEST(Workloads, EightThreadsCompileTheSameKernelsAsOne) {
  const auto run = [](int thread_count) {
    const Engine engine;
    std::vector<std::jthread> threads;
    threads.reserve(static_cast<std::size_t>(thread_count));
    for (int i = 0; i < thread_count; ++i) {
      threads.emplace_back([&] {
        for (const Workload& workload : bench::core_workloads()) {
          engine.eval(workload.record(bench::make_inputs(engine, workload, 16, 300)));
        }
      });
    }
    threads.clear();
    return engine.stats();
  };
  const FusionStatsSnapshot one = run(1);
  const FusionStatsSnapshot eight = run(8);
  EXPECT_EQ(one.compilations, 8);
  EXPECT_EQ(eight.compilations, one.compilations);
  EXPECT_EQ(eight.cache_entries, one.cache_entries);
  EXPECT_EQ(eight.kernel_launches, 8 * one.kernel_launches);
  EXPECT_EQ(eight.operations_recorded, 8 * one.operations_recorded);
}

}  // namespace
}  // namespace kfuse::test
