#include "runtime/executor.hpp"

#include "fusion/work.hpp"
#include "ir/fail.hpp"
#include "jit/host_call.hpp"
#include "runtime/accounting.hpp"

namespace kfuse::runtime {

using ir::NodeId;
using Stats = FusionStatsSnapshot;

namespace {

/// Its flops and its traffic are the host's secret, so the record has neither.
void describe_external(profiling::Sample& sample, const std::string& name,
                       std::span<const MemoryView> inputs, std::span<const MemoryView> outputs) {
  std::size_t length = std::min(name.size(), profiling::max_name_bytes);
  while (length > 0 && length < name.size() && (name[length] & 0xc0) == 0x80) --length;  // UTF-8.
  sample.record.name = name.substr(0, length);
  sample.record.kernel_id = cache::KeyHash{}(name);
  for (const MemoryView& output : outputs)
    sample.record.elements += ir::element_count(output.shape);
  sample.weight = 0;  // It has an output that is not empty, or it would not run.
  for (const auto views : {inputs, outputs}) {
    for (const MemoryView& view : views)
      sample.weight += static_cast<double>(ir::element_count(view.shape)) *
                       static_cast<double>(size_of(view.dtype));
  }
}

}  // namespace

void Executor::describe(profiling::Sample& sample, const fusion::KernelPlan& kernel) const {
  const fusion::Work work = fusion::work_of(kernel, graph_);
  LaunchRecord& record = sample.record;
  record.name = kernel.name;
  record.kernel_id = kernel.id;
  record.elements = work.elements;
  if (record.kind == RecordKind::compilation) return;
  record.bytes = work.bytes;
  record.estimated_flops = work.flops;
  sample.weight = static_cast<double>(work.bytes);
  sample.instructions = work.instructions;
}

void Executor::allocate_outputs(const fusion::Step& step) {
  for (const NodeId id : step.outputs) {
    space_.values[id] = allocate(queue_, node(id).operation.shape, node(id).operation.dtype);
    space_.addresses[id] = space_.values[id].placement.data;
  }
}

void Executor::order_reads(const fusion::Step& step) {
  if (!queue_.is_asynchronous()) return;
  for (const NodeId id : step.reads) {
    if (graph_.structure[id].op == ir::Op::input && node(id).storage.buffer)
      queue_.will_read(node(id).storage.buffer);
  }
}

void Executor::order_writes(std::span<const fusion::Step> steps) {
  if (!queue_.is_asynchronous()) return;
  for (const fusion::Step& step : steps) {
    for (const NodeId id : step.group.members) {
      if (graph_.structure[id].op == ir::Op::write)
        queue_.will_write(node(graph_.structure.operands(id)[1]).storage.buffer);
    }
  }
}

Storage Executor::storage_of(NodeId id) const {
  const NodeId source = plan_.sources[id];
  Storage storage =
      graph_.structure[source].op == ir::Op::input ? node(source).storage : space_.values[source];
  storage.placement.data = space_.addresses[source];  // During an Excursion it is elsewhere.
  // Chains of views are short, so finding each one's user from the top is cheap enough.
  for (NodeId base = source; base != id;) {
    NodeId view = id;
    while (graph_.structure.operands(view)[0] != base) view = graph_.structure.operands(view)[0];
    const auto placement =
        ir::place_view(node(view).operation, node(base).operation.shape, storage.placement);
    if (!placement) ir::internal_error("a view that was planned as strides has none");
    storage.placement = *placement;
    base = view;
  }
  return storage;
}

void Executor::launch(const fusion::KernelPlan& kernel, jit::Launch& prepared) {
  const auto describe_launch = [&](profiling::Sample& sample) {
    describe(sample, kernel);
    prepared.report_shape(sample.record);
  };
  instrument(RecordKind::kernel, describe_launch, [&] { prepared.run(space_.fault); });
  prepared.clear();
  engine_.stats.add(&Stats::kernel_launches);
}

void Executor::run_external(const fusion::Step& step) {
  const NodeId id = step.group.members[0];
  const Call& call = *node(id).call;
  require_function(call.op, context_.device);
  std::vector<MemoryView>& views = space_.views;
  views.clear();
  for (const NodeId operand : graph_.structure.operands(id)) {
    const ir::Operation& operation = node(operand).operation;
    const ir::Placement placement = storage_of(operand).placement;
    // A contiguous input gets the strides that the host expects, on its axes of extent 1 too.
    const bool contiguous = ir::is_contiguous(operation.shape, placement.strides);
    views.push_back({placement.data, operation.dtype, operation.shape,
                     contiguous ? ir::contiguous_strides(operation.shape) : placement.strides,
                     context_.device});
  }
  const std::size_t input_count = views.size();
  for (const ExternalOutput& output : call.outputs) {
    views.push_back({nullptr, output.dtype, output.shape, ir::contiguous_strides(output.shape),
                     context_.device});
  }
  const std::span<MemoryView> outputs = std::span(views).subspan(input_count);
  for (const NodeId result : step.outputs) {
    outputs[static_cast<std::size_t>(node(result).operation.bits)].data = space_.addresses[result];
  }
  std::vector<Storage> discarded;  // For results that nobody wants any more.
  for (MemoryView& output : outputs) {
    if (output.data == nullptr)
      output.data =
          discarded.emplace_back(allocate(queue_, output.shape, output.dtype)).placement.data;
  }
  const auto run = [&](void* stream) {
    jit::call_host(ErrorCode::callback_failed, call.op.name, [&] {
      function_for(call.op,
                   context_.device)({std::span(views).first(input_count), outputs, stream});
    });
  };
  const auto describe_call = [&](profiling::Sample& sample) {
    describe_external(sample, call.op.name, std::span(views).first(input_count), outputs);
  };
  instrument(RecordKind::external, describe_call, [&] { queue_.call_with_stream(std::cref(run)); });
}

void Executor::run_here(const fusion::Step& step) {
  if (step.kernels.empty()) run_external(step);
  for (const fusion::KernelPlan& kernel : step.kernels) {
    jit::Launch& prepared = prepare(kernel, 0);
    if (observer_) observer_(space_.subgraph, step, kernel, prepared);
    prepared.is_interrupted = engine_.interpreter_lock.is_interrupted;
    launch(kernel, prepared);
  }
}

/// Makes every write ready before any runs, so that a failure leaves all destinations as they were.
void Executor::run_writes(std::span<const fusion::Step> steps) {
  for (std::size_t i = 0; i < steps.size(); ++i) {
    allocate_outputs(steps[i]);
    prepare(steps[i].kernels[0], i).is_interrupted = nullptr;
    order_reads(steps[i]);
  }
  order_writes(steps);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    launch(steps[i].kernels[0], *slots_[i].launch);
    finish(steps[i]);
  }
  // Another stream may have fallen in behind this one just before the writes were queued.
  order_writes(steps);
}

/// Returns how many of the step's ops ran for the first time.
std::int64_t Executor::finish(const fusion::Step& step) {
  ++space_.steps_done;
  for (const NodeId id : step.last_reads) {
    if (!space_.subgraph.entries[id].keep) space_.values[id].buffer.reset();
  }
  return count_step(engine_.stats, space_.subgraph, plan_, step);
}

void Executor::run(std::int64_t ops_to_run) {
  ops_left_ = ops_to_run;
  space_.values.resize(graph_.structure.size());
  space_.addresses.resize(graph_.structure.size());
  for (NodeId id = 0; id < graph_.structure.size(); ++id)
    space_.addresses[id] =
        graph_.structure[id].op == ir::Op::input ? node(id).storage.placement.data : nullptr;
  for (const fusion::Step& step : plan_.steps) {
    if (ops_left_ <= 0) return;
    const auto is_interrupted = engine_.interpreter_lock.is_interrupted;
    if (space_.steps_done > 0 && is_interrupted != nullptr && is_interrupted())
      throw jit::Interrupted();
    const bool chooses = engine_.selector.is_on() && !observer_ && !step.writes_in_place;
    const auto run_step = [&] {
      if (step.writes_in_place)
        return run_writes(std::span(plan_.steps).subspan(space_.steps_done));
      allocate_outputs(step);
      order_reads(step);
      chooses ? run_where_chosen(step) : run_here(step);
      ops_left_ -= finish(step);
    };
    const bool calls_host = chooses || observer_ || step.kernels.empty();
    calls_host || !queue_.is_asynchronous() ? run_step() : queue_.run_step(std::cref(run_step));
    if (step.writes_in_place) return;
  }
}

}  // namespace kfuse::runtime
