#include "runtime/selection/task.hpp"

#include "cache/lru_cache.hpp"
#include "fusion/work.hpp"

#include <algorithm>

namespace kfuse::runtime {
namespace {

std::int64_t dense_bytes(const Shape& shape, DType dtype) {
  return ir::element_count(shape) * static_cast<std::int64_t>(size_of(dtype));
}

double flops_of(const WorkloadProfile& workload) {
  return workload.estimated_flops_per_byte.value_or(0) * static_cast<double>(workload.bytes);
}

}  // namespace

ExternalFacts::ExternalFacts(const ExternalOp& op, const std::vector<ExternalOutput>& outputs)
    : name(op.name), on_cpu(op.cpu != nullptr), on_cuda(op.cuda != nullptr) {
  for (const ExternalOutput& output : outputs) {
    output_elements += ir::element_count(output.shape);
    output_bytes += dense_bytes(output.shape, output.dtype);
  }
}

ir::Region region_of(const ir::Graph& graph, ir::NodeId id, std::byte* address) {
  const ir::Node& node = graph.structure[id];
  const Shape shape = graph.shape(id);
  return {shape,
          node.dtype,
          {address,
           node.op == ir::Op::input ? graph.input_strides(id) : ir::contiguous_strides(shape)}};
}

Task::Task(const ir::Graph& of, const fusion::Plan& in, const fusion::Step& which,
           const ExternalFacts* call, Device tensors_on)
    : graph(of), plan(in), step(which), external(call), home(tensors_on) {
  for (const ir::NodeId id : step.reads) {
    const ir::Region region = region_of(graph, id, nullptr);
    read_bytes += static_cast<std::int64_t>(region.end - region.begin);
  }
  for (const ir::NodeId id : step.outputs) written_bytes += graph.bytes(id);
  for (const fusion::KernelPlan& kernel : step.kernels) {
    const fusion::Work work = fusion::work_of(kernel, graph);
    parts.push_back({kernel.name, kernel.id, work.elements, work.bytes,
                     static_cast<double>(work.flops) / static_cast<double>(work.bytes), work.rows});
  }
  if (external == nullptr) return;
  std::int64_t bytes = external->output_bytes;
  for (const ir::NodeId id : graph.structure.operands(step.group.members[0]))
    bytes += dense_bytes(graph.shape(id), graph.structure[id].dtype);
  parts.push_back({external->name, cache::KeyHash{}(external->name), external->output_elements,
                   bytes, std::nullopt, external->output_elements});
}

const char* Task::why_it_stays() const {
  if (step.kind == fusion::Step::Kind::write) return "it writes in place";
  const auto computes = [&](ir::NodeId id) {
    return !ir::is_free(graph.structure[id].op) && graph.structure[id].counted;
  };
  return external != nullptr || std::ranges::any_of(step.group.members, computes)
             ? nullptr
             : "it only copies or fills";
}

WorkloadProfile Task::whole() const {
  WorkloadProfile all = parts[0];
  for (const WorkloadProfile& part : std::span(parts).subspan(1)) {
    const double flops = flops_of(all) + flops_of(part);
    all.elements += part.elements;
    all.bytes += part.bytes;
    all.estimated_flops_per_byte = flops / static_cast<double>(all.bytes);
  }
  return all;
}

}  // namespace kfuse::runtime
