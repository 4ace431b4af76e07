#include "jit/cuda/backend.hpp"

#include "jit/cuda/driver/power.hpp"
#include "jit/cuda/measure.hpp"
#include "jit/cuda/step_launch.hpp"

#include <fmt/ranges.h>

namespace kfuse::jit::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(const Driver& driver, int index, const EngineOptions& options,
              const Libraries& libraries)
      : owned_(std::make_unique<DeviceState>(driver, index, options, libraries)),
        device_(*owned_) {}
  CudaBackend(const CudaBackend&) = delete;
  CudaBackend& operator=(const CudaBackend&) = delete;
  ~CudaBackend() override { DeviceState::close(std::move(owned_)); }

  std::unique_ptr<Queue> make_queue() override { return std::make_unique<CudaQueue>(device_); }
  [[nodiscard]] Describe describer() const override { return cuda::describer(device_.target); }
  [[nodiscard]] std::string target_name() const override {
    return fmt::format("sm_{} {}", device_.target.device.architecture, device_.target.nvrtc.name());
  }
  [[nodiscard]] std::string capacity() const override {
    return fmt::format("{} with {} SMs", device_.gpu.properties.name,
                       device_.gpu.properties.sm_count);
  }
  [[nodiscard]] std::size_t alignment(bool /*written*/) const override { return vector_bytes; }
  [[nodiscard]] std::size_t pool_bytes() const override {
    return device_.memory.idle_bytes() + device_.exports.bytes();
  }
  std::optional<WholeOp> take_whole(const Attention& attention, float scale) override {
    return device_.dnn.take_whole(attention, scale);
  }
  void trim() override {
    device_.graphs.collect();
    device_.exports.collect(device_.streams.default_stream);
    device_.memory.trim();
    device_.collect();
  }
  void take_back(std::shared_ptr<Buffer>&& exported) override {
    if (Driver::is_usable()) device_.exports.add(std::move(exported));
  }
  [[nodiscard]] MemoryFigures memory() const override {
    const Gpu& gpu = device_.gpu;
    const Gpu::Relaxed relaxed(gpu);
    std::size_t free = 0;
    std::size_t total = 0;
    gpu.driver.check(gpu.driver.memory_info(&free, &total), "asking about the GPU's memory");
    return {static_cast<std::int64_t>(free), static_cast<std::int64_t>(total)};
  }
  [[nodiscard]] std::optional<double> power_limit_watts() const override {
    return cuda::power_limit_watts(device_.gpu);
  }
  [[nodiscard]] bool is_usable() const override { return Driver::is_usable(); }
  DevicePeak measure_peak() override { return cuda::measure_peak(device_); }

 private:
  std::unique_ptr<DeviceState> owned_;
  DeviceState& device_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(int index, const EngineOptions& options,
                                      const Libraries& libraries) {
  return std::make_unique<CudaBackend>(Driver::load(libraries.driver), index, options, libraries);
}

std::vector<kfuse::cuda::DeviceProperties> list_devices(const std::filesystem::path& driver) {
  return query_devices(Driver::load(driver));
}

kfuse::cuda::CompiledKernel inspect(const ir::Kernel& kernel, const ir::Arguments& arguments,
                                    const Target& target) {
  Schedule schedule;
  Geometry geometry;
  choose_schedule(kernel, arguments, target, schedule, geometry);
  kfuse::cuda::CompiledKernel compiled = compile_kernel(kernel, schedule, target);
  compiled.schedule = describe(schedule, geometry);
  kfuse::cuda::LaunchRequest request =
      request_for(schedule, geometry.phases[geometry.largest_phase()]);
  request.name = compiled.schedule;
  request.kernel = compiled.resources;
  compiled.launch = target.optimizer.optimize(request);
  return compiled;
}

std::vector<kfuse::cuda::CompiledKernel> inspect_all(const ir::Kernel& kernel,
                                                     const ir::Arguments& arguments,
                                                     const Target& target) {
  const std::unique_ptr<Recipe> recipe = make_recipe(kernel, arguments);
  if (!recipe) return {inspect(kernel, arguments, target)};
  std::vector<kfuse::cuda::CompiledKernel> all;
  all.reserve(recipe->kernels.size());
  for (const Recipe::Launch& each : recipe->kernels)
    all.push_back(inspect(each.kernel, each.arguments, target));
  if (recipe->terms.empty()) all[0].schedule += ", with all its few rows at once";
  return all;
}

Describe describer(const Target& target) {
  return [target](const ir::Kernel& kernel, const ir::Arguments& arguments) {
    const std::unique_ptr<Recipe> recipe = make_recipe(kernel, arguments);
    if (const std::unique_ptr<Recipe> whole = make_convolution_recipe(kernel, arguments)) {
      return std::vector{"schedule: " + whole->describe(),
                         "without cuDNN: " + (recipe && !recipe->terms.empty() ? recipe->describe()
                                                                               : "a reduction")};
    }
    if (recipe && !recipe->terms.empty()) return std::vector{"schedule: " + recipe->describe()};
    const kfuse::cuda::CompiledKernel compiled = inspect_all(kernel, arguments, target)[0];
    const kfuse::cuda::LaunchConfig& launch = compiled.launch;
    return std::vector{
        "schedule: " + compiled.schedule,
        fmt::format("on sm_{}: {} registers, {} bytes of shared memory, {} bytes spilled",
                    target.device.architecture, compiled.resources.registers,
                    compiled.resources.shared_bytes, compiled.spill_bytes),
        fmt::format("launch: {} block{} of {} threads, expected occupancy {:.0f}%", launch.grid,
                    launch.grid == 1 ? "" : "s", launch.block, 100 * launch.estimated_occupancy),
        fmt::format("because: {}", fmt::join(launch.reasons, "; "))};
  };
}

}  // namespace kfuse::jit::cuda
