#include "runtime/system/devices.hpp"

#include "ir/fail.hpp"
#include "jit/cuda/backend.hpp"

#include <algorithm>

namespace kfuse::runtime {

void check_options(const EngineOptions& options) {
  const auto refuse = [](std::string_view problem) {
    ir::fail(ErrorCode::invalid_config, "EngineOptions: {}", problem);
  };
  if (options.threads < 0)
    refuse(fmt::format("threads is {}, and must be 0 or more", options.threads));
  if (options.parallel_for.run && options.parallel_for.threads < 1) {
    refuse(fmt::format("parallel_for.threads is {}, and must be at least 1",
                       options.parallel_for.threads));
  }
  if (!options.parallel_for.run && options.parallel_for.threads != 0)
    refuse("parallel_for has threads but no run function");
  if (!options.allocator.allocate != !options.allocator.deallocate)
    refuse("allocator needs both allocate and deallocate");
  if (!options.cuda.allocator.allocate != !options.cuda.allocator.deallocate)
    refuse("cuda.allocator needs both allocate and deallocate");
}

Devices::Devices(EngineOptions engine_options, const Environment& environment,
                 std::unique_ptr<jit::Backend> cpu)
    : options(std::move(engine_options)), environment_(environment) {
  backends_.emplace_back(Device::cpu(), std::move(cpu));
  open(options.device);
}

jit::Backend& Devices::open(Device device) {
  const auto find = [&] {
    return std::ranges::find(backends_, device, [](const auto& each) { return each.first; });
  };
  if (const std::lock_guard lock(mutex_); find() != backends_.end()) return *find()->second;
  if (device.kind != Device::Kind::cuda)
    ir::fail(ErrorCode::device_unavailable, "there is no device {}", to_string(device));
  auto backend = jit::cuda::make_backend(
      device.index, options,
      {environment_.cuda_driver, environment_.nvrtc, environment_.cublaslt, environment_.cudnn});
  const std::lock_guard lock(mutex_);
  if (find() == backends_.end()) backends_.emplace_back(device, std::move(backend));
  return *find()->second;
}

std::vector<std::pair<Device, jit::Backend*>> Devices::opened() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::pair<Device, jit::Backend*>> all;
  all.reserve(backends_.size());
  for (const auto& [device, backend] : backends_) all.emplace_back(device, backend.get());
  return all;
}

int Devices::gpu_count() const {
  return static_cast<int>(jit::cuda::list_devices(environment_.cuda_driver).size());
}

}  // namespace kfuse::runtime
