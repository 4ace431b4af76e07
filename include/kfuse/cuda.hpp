#pragma once

// A look at the CUDA back end: its devices, and the kernels that it makes.

#include <kfuse/export.hpp>
#include <kfuse/occupancy.hpp>
#include <kfuse/tensor.hpp>

#include <string>
#include <string_view>
#include <vector>

namespace kfuse::cuda {

/// What the driver says of each GPU. Throws, with the cause, if there is none to be had.
KFUSE_API std::vector<DeviceProperties> devices();

/// The kernels that evaluating the tensors together would launch on a GPU. The tensors may be on
/// any device, and stay lazy. This needs NVRTC, but no GPU or driver.
KFUSE_API std::vector<CompiledKernel> compile(const std::vector<Tensor>& tensors,
                                              const DeviceProperties& device);
/// `Engine::explain` for the same, with each kernel's resources and launch.
KFUSE_API std::string explain(const std::vector<Tensor>& tensors, const DeviceProperties& device);

/// For a typical card of an architecture, such as "sm_90".
inline std::vector<CompiledKernel> compile(const std::vector<Tensor>& tensors,
                                           std::string_view architecture) {
  return compile(tensors, DeviceProperties::of(architecture));
}
inline std::string explain(const std::vector<Tensor>& tensors, std::string_view architecture) {
  return explain(tensors, DeviceProperties::of(architecture));
}

/// Evaluates tensors that are on a GPU, and gives the kernels that ran, with `measured` filled in.
/// It compiles and runs each of them several times, and waits.
KFUSE_API std::vector<CompiledKernel> measure(const std::vector<Tensor>& tensors);

}  // namespace kfuse::cuda
