// The C ABI for occupancy and for the offline CUDA compiler.

#include "capi/structs.hpp"

using namespace kfuse;
using namespace kfuse::capi;

namespace {

constexpr Mirror<cuda::DeviceProperties, kfuse_cuda_device> c_device{"the device"};
constexpr Mirror<cuda::Occupancy, kfuse_cuda_occupancy> c_occupancy{"the occupancy"};
constexpr Mirror<cuda::LaunchHeuristics, kfuse_cuda_heuristics> c_heuristics{"the heuristics"};

static_assert(KFUSE_CUDA_FACTOR_WARP_ALLOCATION == static_cast<int>(cuda::Factor::warp_allocation));

cuda::LaunchRequest read_request(const kfuse_cuda_request* pointer) {
  kfuse_cuda_request request = sized_struct(pointer, "the request");
  if (request.name == nullptr) request.name = "";
  return from_c<cuda::LaunchRequest>(request, "the request");
}

}  // namespace

kfuse_status kfuse_cuda_device_of(const char* architecture, kfuse_cuda_device* device) {
  return guard(__func__, [&] {
    c_device.write(device, cuda::DeviceProperties::of(&given(architecture, "the architecture")));
  });
}

kfuse_status kfuse_cuda_devices(void (*visit)(void*, const kfuse_cuda_device*), void* user) {
  return show(__func__, visit, user, cuda::devices);
}

kfuse_status kfuse_cuda_analyze(const kfuse_cuda_device* device, const kfuse_cuda_resources* kernel,
                                int32_t threads, kfuse_cuda_occupancy* occupancy) {
  return guard(__func__, [&] {
    const auto resources = from_c<cuda::KernelResources>(given(kernel, "the kernel"), "the kernel");
    c_occupancy.write(occupancy,
                      cuda::OccupancyAnalyzer(c_device.read(device)).analyze(resources, threads));
  });
}

kfuse_status kfuse_cuda_heuristics_default(kfuse_cuda_heuristics* heuristics, size_t size) {
  return guard(__func__, [&] { c_heuristics.write_default(heuristics, size); });
}

kfuse_status kfuse_cuda_optimize(const kfuse_cuda_device* device,
                                 const kfuse_cuda_heuristics* heuristics,
                                 const kfuse_cuda_request* request, kfuse_cuda_launch* launch) {
  return guard(__func__, [&] {
    const cuda::LaunchOptimizer optimizer(c_device.read(device), heuristics != nullptr
                                                                     ? c_heuristics.read(heuristics)
                                                                     : cuda::LaunchHeuristics{});
    put(result(launch), optimizer.optimize(read_request(request)));
  });
}

kfuse_status kfuse_cuda_compile(kfuse_tensor* const* tensors, size_t count,
                                const kfuse_cuda_device* device,
                                void (*visit)(void*, const kfuse_cuda_kernel*), void* user) {
  return show(__func__, visit, user,
              [&] { return cuda::compile(tensors_from(tensors, count), c_device.read(device)); });
}

kfuse_status kfuse_cuda_explain(kfuse_tensor* const* tensors, size_t count,
                                const kfuse_cuda_device* device, char** text) {
  return produce(__func__, text, [&] {
    return copy_of(cuda::explain(tensors_from(tensors, count), c_device.read(device)));
  });
}
