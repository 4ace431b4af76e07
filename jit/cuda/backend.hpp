#pragma once

#include "jit/backend.hpp"
#include "jit/cuda/codegen/target.hpp"
#include "jit/cuda/libraries.hpp"

#include <kfuse/host.hpp>

#include <filesystem>
#include <memory>
#include <vector>

namespace kfuse::jit::cuda {

/// Throws, with the cause, if the GPU cannot be had.
std::unique_ptr<Backend> make_backend(int index, const EngineOptions& options,
                                      const Libraries& libraries);

std::vector<kfuse::cuda::DeviceProperties> list_devices(const std::filesystem::path& driver);

/// Compiles a kernel and chooses its launch, as the target's device would. It needs no GPU.
kfuse::cuda::CompiledKernel inspect(const ir::Kernel& kernel, const ir::Arguments& arguments,
                                    const Target& target);
/// The same for all that is generated to run it. A product has none, or those round cuBLASLt's.
std::vector<kfuse::cuda::CompiledKernel> inspect_all(const ir::Kernel& kernel,
                                                     const ir::Arguments& arguments,
                                                     const Target& target);
Describe describer(const Target& target);

/// Runs a GPU's loaded launch several times, so it must not write in place.
std::vector<kfuse::cuda::CompiledKernel> measure(Launch& loaded, std::int64_t bytes_moved);

}  // namespace kfuse::jit::cuda
