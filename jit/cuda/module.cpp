#include "jit/cuda/module.hpp"

#include "jit/cuda/codegen/source.hpp"

namespace kfuse::jit::cuda {

kfuse::cuda::CompiledKernel compile_kernel(const ir::Kernel& kernel, const Schedule& schedule,
                                           const Target& target) {
  return target.nvrtc.compile(write_source(kernel, schedule), target.device.architecture);
}

Module::Module(DeviceState& device, const kfuse::cuda::CompiledKernel& compiled,
               const std::string& symbol)
    : device_(device),
      resources_(compiled.resources),
      search_(device.target.device, device.target.optimizer.heuristics(), resources_),
      bytes_(compiled.cubin.size()) {
  const Driver& driver = device.gpu.driver;
  const Gpu::Relaxed relaxed(device.gpu);
  driver.check(driver.module_load(&module_, compiled.cubin.data()), "loading a kernel");
  const Result found = driver.module_function(&function_, module_, symbol.c_str());
  if (found != Result::success) driver.module_unload(module_);
  driver.check(found, "loading a kernel");
}

Module::~Module() {
  // Unloading does not wait for launches that are still queued.
  device_.own_clean_ups.add(nullptr, [&gpu = device_.gpu, module = module_] {
    gpu.clean_up([&] { gpu.driver.check(gpu.driver.module_unload(module), "unloading a kernel"); });
  });
}

BlockSearch::Choice Module::choose(kfuse::cuda::LaunchRequest request) const {
  if (const auto choice = search_.choose(request)) return *choice;
  // The full optimizer says why.
  request.kernel = resources_;
  std::ignore = device_.target.optimizer.optimize(request);
  ir::internal_error("the launch optimizer disagrees with its own search");
}

void Module::launch(BlockSearch::Choice choice, Handle stream,
                    std::vector<std::int64_t>& words) const {
  const Driver& driver = device_.gpu.driver;
  void* parameter = words.data();
  driver.check(
      driver.launch(function_, static_cast<unsigned>(choice.grid), 1, 1,
                    static_cast<unsigned>(choice.block), 1, 1, 0, stream, &parameter, nullptr),
      "launching a kernel");
}

}  // namespace kfuse::jit::cuda
