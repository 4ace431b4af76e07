// Times each workload on the first GPU, in turn with a device copy that moves as many bytes, and
// prints a line of JSON for it. The GPU bundle runs this, and sets PyTorch's times beside these.
// With no calls, it only runs each workload once for a profiler such as ncu.

#include "bench/method.hpp"

#include <dlfcn.h>
#include <nlohmann/json.hpp>

#include <cstdlib>
#include <iostream>
#include <regex>

namespace kfuse::bench {
namespace {

constexpr const char* usage = "usage: kfuse_gpu_bench BYTES_PER_MATRIX CALLS_PER_TURN NAME_REGEX\n";
constexpr int turns = 5;

template <class Function>
Function* driver_function(const char* name) {
  const char* path = std::getenv("KFUSE_CUDA_DRIVER");
  void* driver = dlopen(path != nullptr && *path != '\0' ? path : "libcuda.so.1", RTLD_NOW);
  return reinterpret_cast<Function*>(dlsym(driver, name));
}

/// The driver's own copy, as an external op.
void copy_on_device(const ExternalCall& call) {
  static auto* const copy =
      driver_function<int(void*, const void*, std::size_t, void*)>("cuMemcpyDtoDAsync_v2");
  const auto bytes = static_cast<std::size_t>(call.inputs[0].shape[0]);
  if (copy(call.outputs[0].data, call.inputs[0].data, bytes, call.stream) != 0)
    throw std::runtime_error("the device copy failed");
}

/// The profiler is on for these launches alone. A last one, of `logical_xor`, ends them in its
/// list.
void run_for_profiler(const Engine& engine, const Workload& workload, const Tensors& inputs) {
  // An external op's function has the context current.
  const auto tell_driver = [&](const char* name) {
    const auto call = [name](const ExternalCall&) {
      if (driver_function<int()>(name)() != 0) throw std::runtime_error("the driver refused");
    };
    engine.eval(engine.call({.name = name, .cuda = call}, {}, {{{1}}}));
  };
  tell_driver("cuProfilerStart");
  engine.eval(workload.record(inputs));
  engine.eval(logical_xor(engine.arange(2), true));
  tell_driver("cuProfilerStop");
  engine.synchronize();
}

/// The host's time to record, allocate and launch, with one row so that the device keeps up.
double host_microseconds(const Engine& engine, const Workload& workload, int calls) {
  const Tensors inputs = make_inputs(engine, workload, 1, workload.columns);
  std::vector<double> times;
  for (int turn = 0; turn < turns; ++turn) {
    engine.synchronize();
    times.push_back(time_calls(calls, [&] { engine.eval(workload.record(inputs)); }, [] {}));
  }
  return median(times);
}

nlohmann::json run(const Workload& workload, std::int64_t matrix_bytes, int calls) {
  const Engine engine({}, {.pool_max_bytes = SIZE_MAX, .device = Device::cuda()});
  const std::int64_t row_bytes =
      workload.columns * static_cast<std::int64_t>(size_of(workload.dtype));
  const std::int64_t rows = (matrix_bytes + row_bytes - 1) / row_bytes;
  const Tensors inputs = make_inputs(engine, workload, rows, workload.columns);
  if (calls == 0) {
    run_for_profiler(engine, workload, inputs);
    return {{"name", workload.name}};
  }
  const bool accurate = is_accurate(engine, workload, inputs);
  const cuda::CompiledKernel kernel = cuda::measure(workload.record(inputs)).at(0);

  const std::int64_t bytes = bytes_of(inputs) + bytes_of(workload.record(inputs));
  const Tensor source = engine.full({bytes / 2}, 1, DType::uint8);
  engine.eval(source);
  const auto fused = [&] { engine.eval(workload.record(inputs)); };
  const auto copy = [&] {
    engine.eval(engine.call({.name = "copy", .cuda = copy_on_device}, {{source}},
                            {{source.shape(), DType::uint8}}));
  };
  const auto wait = [&] { engine.synchronize(); };
  std::vector<double> fused_us;
  std::vector<double> copy_us;
  for (int turn = 0; turn < turns; ++turn) {
    fused_us.push_back(time_calls(calls, fused, wait));
    copy_us.push_back(time_calls(calls, copy, wait));
  }
  return {{"name", workload.name},
          {"device", cuda::devices()[0].name},
          {"accurate", accurate},
          {"bytes", bytes},
          {"kfuse_us", median(fused_us)},
          {"copy_us", median(copy_us)},
          {"host_us", host_microseconds(engine, workload, 4 * calls)},
          {"schedule", kernel.schedule},
          {"registers", kernel.resources.registers},
          {"block", kernel.launch.block},
          {"grid", kernel.launch.grid},
          {"estimated_occupancy", kernel.launch.estimated_occupancy},
          {"achieved_occupancy", kernel.measured.value_or(cuda::Measurement{}).achieved_occupancy}};
}

}  // namespace
}  // namespace kfuse::bench

int main(int argc, char** argv) try {
  using namespace kfuse::bench;
  const auto number = [&](int i) { return std::strtoll(argv[i], nullptr, 10); };
  if (argc != 4 || number(1) < 1 || number(2) < 0 || number(2) > INT32_MAX) {
    std::cerr << usage;
    return 2;
  }
  bool all_accurate = true;
  for (const Workload& workload : all_workloads()) {
    if (!std::regex_search(workload.name, std::regex(argv[3]))) continue;
    const nlohmann::json result = run(workload, number(1), static_cast<int>(number(2)));
    all_accurate = all_accurate && result.value("accurate", true);
    std::cout << result << '\n' << std::flush;
  }
  return all_accurate ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
