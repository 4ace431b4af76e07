#include "jit/cuda/driver/power.hpp"

namespace kfuse::jit::cuda {

std::optional<double> power_limit_watts(const Gpu& gpu) {
  int (*start)() = nullptr;
  int (*find)(const char*, Handle*) = nullptr;
  int (*limit)(Handle, unsigned*) = nullptr;
  int (*stop)() = nullptr;
  try {
    // It comes with the driver, so one that is not the system's has to bring its own.
    const std::string& driver = gpu.driver.library.path();
    const SharedLibrary nvml("NVML",
                             gpu.driver.library.has("nvmlInit_v2") ? driver : "libnvidia-ml.so.1");
    nvml.find("nvmlInit_v2", start);
    nvml.find("nvmlDeviceGetHandleByPciBusId_v2", find);
    nvml.find("nvmlDeviceGetEnforcedPowerLimit", limit);
    nvml.find("nvmlShutdown", stop);
  } catch (const Error&) {
    return std::nullopt;  // `explain` then calls the figure that is used instead assumed.
  }
  // NVML numbers the GPUs in another order.
  std::array<char, 32> bus{};
  int device = 0;
  require_usable_driver();
  gpu.driver.check(gpu.driver.device_get(&device, gpu.index), "finding the GPU");
  gpu.driver.check(gpu.driver.device_bus(bus.data(), bus.size() - 1, device), "finding the GPU");
  if (start() != 0) return std::nullopt;
  Handle handle = nullptr;
  unsigned milliwatts = 0;
  const bool known = find(bus.data(), &handle) == 0 && limit(handle, &milliwatts) == 0;
  stop();
  return known && milliwatts > 0 ? std::optional(milliwatts * 1e-3) : std::nullopt;
}

}  // namespace kfuse::jit::cuda
