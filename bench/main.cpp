// Times each workload fused, unfused, and against a threaded memcpy of as many bytes as it must
// move. The machine's speed drifts, so the three take turns, and the figures are medians.
// The "overhead" set times each with and without the profiler and the monitor, in turns too.

#include "bench/method.hpp"

#include <benchmark/benchmark.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <cstring>

namespace kfuse::bench {
namespace {

struct Size {
  const char* name;
  std::int64_t elements;
};

constexpr Size tiny{"tiny", 1024};
constexpr Size cache{"cache", std::int64_t{1024} * 1024};
constexpr Size dram{"dram", std::int64_t{32768} * 1024};

class Copy {
 public:
  /// The buffers are the engine's, so that they have the same kind of pages as the workload's.
  Copy(const Engine& engine, std::int64_t bytes_moved)
      : bytes_(static_cast<std::size_t>(bytes_moved / 2)),
        buffers_{engine.full({bytes_}, 1, DType::uint8), engine.full({bytes_}, 2, DType::uint8)},
        from_(buffers_[0].memory().as<std::uint8_t>()),
        to_(buffers_[1].memory().as<std::uint8_t>()) {}

  void operator()() const {
    const auto parts =
        bytes_ < (1 << 17) ? 1 : static_cast<std::size_t>(tbb::this_task_arena::max_concurrency());
    const auto copy_part = [&](std::size_t part) {
      const std::size_t begin = bytes_ * part / parts;
      std::memcpy(to_ + begin, from_ + begin, bytes_ * (part + 1) / parts - begin);
      benchmark::ClobberMemory();
    };
    if (parts == 1) return copy_part(0);
    tbb::parallel_for(std::size_t{0}, parts, copy_part);
  }

 private:
  std::size_t bytes_;
  Tensors buffers_;
  const std::uint8_t* from_;
  std::uint8_t* to_;
};

/// After one call that warms the caches and wakes the threads.
double time_warm(int calls, const auto& call) {
  call();
  return time_calls(calls, call, [] {});
}

bool any_wrong = false;

void run(benchmark::State& state, const Workload& workload, Size size) {
  const FusionConfig fused;
  const Engine engine(fused, {.pool_max_bytes = std::size_t{4} << 30});
  const std::int64_t rows = std::max<std::int64_t>(size.elements / workload.columns, 1);
  const Tensors inputs = make_inputs(engine, workload, rows, workload.columns);
  if (!is_accurate(engine, workload, inputs)) {
    any_wrong = true;
    return state.SkipWithError("the result differs from float64");
  }
  const Copy copy(engine, bytes_of(inputs) + bytes_of(workload.record(inputs)));
  const auto call = [&] { engine.eval(workload.record(inputs)); };
  const int calls =
      static_cast<int>(std::clamp<std::int64_t>(16 * cache.elements / size.elements, 1, 2000));
  std::vector<double> fused_us;
  std::vector<double> unfused_us;
  std::vector<double> copy_us;
  for ([[maybe_unused]] auto turn : state) {
    engine.set_config(fused);
    fused_us.push_back(time_warm(calls, call));
    copy_us.push_back(time_warm(calls, copy));
    engine.set_config(FusionConfig::disabled());
    unfused_us.push_back(time_warm(calls, call));
    state.SetIterationTime(fused_us.back() * 1e-6);
  }
  state.counters["fused_us"] = median(fused_us);
  state.counters["unfused_us"] = median(unfused_us);
  state.counters["copy_us"] = median(copy_us);
  state.counters["speedup"] = median(unfused_us) / median(fused_us);
  state.counters["vs_copy"] = median(fused_us) / median(copy_us);
}

void run_overhead(benchmark::State& state, const Workload& workload, Size size) {
  const Engine engine;
  const std::int64_t rows = std::max<std::int64_t>(size.elements / workload.columns, 1);
  const Tensors inputs = make_inputs(engine, workload, rows, workload.columns);
  const auto call = [&] { engine.eval(workload.record(inputs)); };
  const Profiler profiler(engine);
  const Monitor monitor(engine);
  std::ignore = engine.peak(Device::cpu());
  // Turns are short, so that a pair sees the same machine, but each has its share of the monitor's
  // work, which it does at every fifth launch.
  const int calls = size.elements < cache.elements ? 200 : 9;
  const auto time_on = [&] {
    const Profiler::Scope profiling(profiler);
    const Monitor::Scope monitoring(monitor);
    return time_warm(calls, call);
  };
  std::vector<double> off_us;
  std::vector<double> added_us;
  for ([[maybe_unused]] auto turn : state) {
    for (int pair = 0; pair < 40; ++pair) {
      const double on_first = pair % 2 == 0 ? time_on() : 0;
      off_us.push_back(time_warm(calls, call));
      added_us.push_back((pair % 2 == 0 ? on_first : time_on()) - off_us.back());
    }
    state.SetIterationTime(median(off_us) * 1e-6);
  }
  state.counters["off_us"] = median(off_us);
  state.counters["added_us"] = median(added_us);
  state.counters["added_pct"] = 100 * median(added_us) / median(off_us);
}

void add(const std::string& set, const std::vector<Workload>& workloads, Size size,
         decltype(&run) method = run) {
  for (const Workload& workload : workloads) {
    const std::string name = set + "/" + size.name + "/" + workload.name;
    benchmark::RegisterBenchmark(name.c_str(), method, workload, size)
        ->UseManualTime()
        ->Iterations(11)
        ->Unit(benchmark::kMicrosecond);
  }
}

}  // namespace
}  // namespace kfuse::bench

int main(int argc, char** argv) {
  using namespace kfuse::bench;
  for (const Size size : {tiny, cache, dram}) add("core", core_workloads(), size);
  for (const Size size : {cache, dram}) add("wider", wider_workloads(), size);
  for (const Size size : {tiny, cache}) add("overhead", core_workloads(), size, run_overhead);
  add_host_time_benchmarks();
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return any_wrong ? 1 : 0;
}
