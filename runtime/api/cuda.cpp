// The functions of kfuse/cuda.hpp.

#include "jit/cuda/backend.hpp"
#include "runtime/api/explain.hpp"
#include "runtime/lazy/current_context.hpp"
#include "runtime/lazy/evaluate.hpp"
#include "runtime/lazy/targets.hpp"

#include <kfuse/cuda.hpp>

#include <fmt/ranges.h>

namespace kfuse::cuda {
namespace {

runtime::EngineState& engine_of(std::string_view op, const std::vector<Tensor>& tensors) {
  if (tensors.empty()) ir::fail(ErrorCode::invalid_argument, "{}: no tensors were given", op);
  return runtime::engine_of(op, tensors[0]);
}

jit::cuda::Target target_for(const runtime::EngineState& engine, const DeviceProperties& device) {
  return {device, engine.devices.options.cuda.heuristics,
          jit::cuda::Nvrtc::load(engine.environment.nvrtc)};
}

/// The step's ops, as in "multiply, softmax".
std::string name_of(const runtime::Snapshot& snapshot, const fusion::Step& step) {
  std::vector<std::string_view> names;
  names.reserve(step.group.members.size());
  for (const ir::NodeId id : step.group.members) names.emplace_back(snapshot.names[id]);
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace

std::vector<DeviceProperties> devices() {
  return jit::cuda::list_devices(runtime::read_environment().cuda_driver);
}

std::vector<CompiledKernel> compile(const std::vector<Tensor>& tensors,
                                    const DeviceProperties& device) {
  const runtime::EngineState& engine = engine_of("compile", tensors);
  const jit::cuda::Target target = target_for(engine, device);
  std::vector<CompiledKernel> kernels;
  for (const runtime::Snapshot& snapshot :
       runtime::snapshots(engine, "compile", tensors, Device::Kind::cuda)) {
    const fusion::Plan plan = fusion::make_plan(snapshot.graph.structure, engine.config());
    for (const fusion::Step& step : plan.steps) {
      for (const fusion::KernelPlan& kernel : step.kernels) {
        for (CompiledKernel& each :
             jit::cuda::inspect_all(kernel.kernel, snapshot.bind(kernel), target))
          kernels.emplace_back(std::move(each)).name = name_of(snapshot, step);
      }
    }
  }
  return kernels;
}

std::string explain(const std::vector<Tensor>& tensors, const DeviceProperties& device) {
  const runtime::EngineState& engine = engine_of("explain", tensors);
  return runtime::explain(engine, tensors, runtime::to_text,
                          jit::cuda::describer(target_for(engine, device)));
}

std::vector<CompiledKernel> measure(const std::vector<Tensor>& tensors) {
  runtime::EngineState& engine = engine_of("measure", tensors);
  for (const Tensor& tensor : tensors) {
    if (runtime::Handles::node("measure", tensor, engine).context->device.kind ==
        Device::Kind::cuda)
      continue;
    ir::fail(ErrorCode::invalid_argument,
             "measure: the tensor of shape {} is on the CPU, and only a GPU can be measured",
             tensor.shape());
  }
  std::vector<CompiledKernel> kernels;
  const auto measure_in = [&](runtime::ContextState& context,
                              std::span<const runtime::Target> targets) {
    const auto observer = [&](const runtime::BoundGraph& bound, const fusion::Step& step,
                              const fusion::KernelPlan& kernel, jit::Launch& launch) {
      for (CompiledKernel& each :
           jit::cuda::measure(launch, fusion::bytes_moved(kernel, bound.graph)))
        kernels.emplace_back(std::move(each)).name =
            name_of(runtime::snapshot(bound, context.site()), step);
    };
    runtime::evaluate_for(runtime::current_context(engine, context.device), context, targets,
                          observer);
  };
  runtime::for_each_context(engine, "measure", tensors, measure_in);
  return kernels;
}

}  // namespace kfuse::cuda
