#include "runtime/exec/executor.hpp"

#include "fusion/work.hpp"
#include "ir/fail.hpp"
#include "jit/host_call.hpp"
#include "runtime/exec/caption.hpp"

namespace kfuse::runtime {

using ir::NodeId;
using Kind = fusion::Step::Kind;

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

void Executor::allocate_outputs(const fusion::Step& step, const fusion::Pipeline* pipeline) {
  for (const NodeId id : step.outputs) {
    if (bound_.addresses[id] != nullptr || (pipeline != nullptr && pipeline->hides(id))) continue;
    bound_.bindings[id].made = queue_.allocate(static_cast<std::size_t>(graph_.bytes(id)));
    bound_.addresses[id] = bound_.bindings[id].made->data;
  }
}

void Executor::order_reads(const fusion::Step& step) {
  if (!queue_.is_asynchronous()) return;
  for (const NodeId id : step.reads) {
    if (const auto* buffer = bound_.bindings[id].given) queue_.will_read(*buffer);
  }
}

void Executor::order_writes(std::span<const fusion::Step> steps) {
  if (!queue_.is_asynchronous()) return;
  for (const fusion::Step& step : steps) {
    for (const NodeId id : step.group.members) {
      if (graph_.structure[id].op != ir::Op::write) continue;
      if (const auto* buffer = bound_.bindings[graph_.structure.operands(id)[1]].given)
        queue_.will_write(*buffer);
    }
  }
}

ir::Placement placement_of(const BoundGraph& bound, const fusion::Plan& plan, NodeId id) {
  const NodeId source = plan.sources[id];
  const auto placement = ir::place_on(bound.graph, source, bound.addresses[source], id);
  if (!placement) ir::internal_error("a view that was planned as strides has none");
  return *placement;
}

void Executor::launch(const fusion::KernelPlan& kernel, jit::Launch& prepared) {
  const auto describe_launch = [&](profiling::Sample& sample) {
    describe(sample, kernel);
    add_caption(sample, bound_, plan_);
    prepared.report_shape(sample.record);
  };
  instrument(RecordKind::kernel, describe_launch, [&] { prepared.run(latest_fault_); });
  prepared.clear();
  ++counted_.kernel_launches;
}

std::shared_ptr<const void> Executor::hold(std::shared_ptr<jit::Buffer> buffer) const {
  const void* address = buffer.get();
  if (buffer) ++buffer->exports;
  return {address, [engine = engine_.keep_alive(), &backend = site_.backend,
                    held = std::move(buffer)](const void*) mutable {
            if (held) --held->exports;
            if (held.use_count() == 1) backend.take_back(std::move(held));
            held.reset();  // Before the engine.
          }};
}

void Executor::run_external(const fusion::Step& step) {
  const NodeId id = step.group.members[0];
  const External& call = *bound_.bindings[id].external;
  require_function(call.op, site_.device);
  std::vector<MemoryView>& views = launches_.views;
  views.clear();
  for (const NodeId operand : graph_.structure.operands(id)) {
    const ir::Operation operation = graph_.operation(operand);
    const ir::Placement placement = placement_of(bound_, plan_, operand);
    // A contiguous input gets the strides that the host expects, on its axes of extent 1 too.
    const bool contiguous = ir::is_contiguous(operation.shape, placement.strides);
    views.push_back({placement.data, operation.dtype, operation.shape,
                     contiguous ? ir::contiguous_strides(operation.shape) : placement.strides,
                     site_.device});
  }
  const std::size_t input_count = views.size();
  for (const ExternalOutput& output : call.outputs) {
    views.push_back(
        {nullptr, output.dtype, output.shape, ir::contiguous_strides(output.shape), site_.device});
  }
  const std::span<MemoryView> outputs = std::span(views).subspan(input_count);
  for (const NodeId result : step.outputs) {
    outputs[static_cast<std::size_t>(graph_.operation(result).bits)].data =
        bound_.addresses[result];
  }
  std::map<std::size_t, Storage> discarded;  // For results that nobody wants any more.
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].data != nullptr) continue;
    discarded[i] = allocate(queue_, outputs[i].shape, outputs[i].dtype);
    outputs[i].data = discarded[i].placement.data;
  }
  const auto hold_at = [&](std::size_t position) {
    if (position < input_count)
      return hold(bound_.bindings[plan_.sources[graph_.structure.operands(id)[position]]].owner());
    for (const NodeId result : step.outputs) {
      if (std::cmp_equal(graph_.operation(result).bits, position - input_count))
        return hold(bound_.bindings[result].owner());
    }
    return hold(discarded.at(position - input_count).buffer);
  };
  engine_.stats.add(std::exchange(counted_, {}));  // The host may look at them.
  const auto run = [&](void* stream) {
    jit::call_host(ErrorCode::callback_failed, call.op.name, [&] {
      function_for(call.op, site_.device)(
          {std::span(views).first(input_count), outputs, stream, std::cref(hold_at)});
    });
  };
  const auto describe_call = [&](profiling::Sample& sample) {
    describe_external(sample, call.op.name, std::span(views).first(input_count), outputs);
    add_caption(sample, bound_, plan_);
  };
  instrument(RecordKind::external, describe_call, [&] { queue_.call_with_stream(std::cref(run)); });
}

void Executor::run_here(const fusion::Step& step) {
  if (step.kind == Kind::external && failure_among(step.reads).found().raised == 0)
    run_external(step);
  for (std::size_t i = 0; i < step.kernels.size(); ++i) {
    const fusion::KernelPlan& kernel = step.kernels[i];
    jit::Launch& prepared = prepare(bound_.steps_done, i);
    prepared.reserve();
    if (observer_) observer_(bound_, step, kernel, prepared);
    prepared.is_interrupted = engine_.interpreter_lock.is_interrupted;
    launch(kernel, prepared);
  }
}

/// For the steps that come next.
std::span<jit::Launch* const> Executor::prepare_all(std::span<const fusion::Step> steps) {
  std::vector<jit::Launch*>& loaded = launches_.loaded;
  loaded.clear();
  const fusion::Pipeline* pipeline = nullptr;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].pipeline) pipeline = steps[i].pipeline.get();
    allocate_outputs(steps[i], pipeline);
    for (std::size_t kernel = 0; kernel < steps[i].kernels.size(); ++kernel)
      loaded.push_back(&prepare(bound_.steps_done + i, kernel));
    order_reads(steps[i]);
  }
  return loaded;
}

/// Runs the next step, or the wave that it starts. Returns how many of the launches that took.
std::size_t Executor::run_wave(std::span<jit::Launch* const> loaded) {
  const fusion::Step& first = plan_.steps[bound_.steps_done];
  const std::span steps(&first, first.wave);
  // A listener times each kernel.
  if (steps.size() > 1 && !engine_.instruments.are_on()) {
    queue_.run_in_any_order(loaded.first(steps.size()), latest_fault_);
    for (jit::Launch* each : loaded.first(steps.size())) each->clear();
    counted_.kernel_launches += steps.size();
    for (const fusion::Step& step : steps) finish(step);
    return steps.size();
  }
  std::size_t count = 0;
  for (const fusion::Step& step : steps) {
    for (const fusion::KernelPlan& kernel : step.kernels) {
      if (!kernel.only_checks) launch(kernel, *loaded[count++]);
    }
    finish(step);
  }
  return count;
}

/// Makes every write ready before any runs, so that a failure leaves all destinations as they were.
void Executor::run_writes(std::span<const fusion::Step> steps) {
  prepare_all(steps);
  std::vector<jit::Launch*>& loaded = launches_.loaded;
  for (jit::Launch* each : loaded) {
    each->reserve();
    each->is_interrupted = nullptr;
  }
  check_writes(steps, loaded);
  order_writes(steps);
  for (std::span<jit::Launch* const> rest = loaded; bound_.steps_done < plan_.steps.size();) {
    const std::size_t kernels = run_wave(rest);
    rest = rest.subspan(kernels);
  }
  // Another stream may have fallen in behind this one just before the writes were queued.
  order_writes(steps);
}

void Executor::run_batch(Launches::Stretch& stretch) {
  const auto steps = std::span(plan_.steps).subspan(bound_.steps_done, stretch.steps);
  const std::span loaded = prepare_all(steps);
  if (!stretch.batch) stretch.batch = queue_.make_batch();
  std::vector<jit::Batch::Turn> turns;
  turns.reserve(loaded.size());
  for (std::size_t i = 0, done = 0; done < loaded.size();) {
    const fusion::Step& step = steps[i];
    if (step.wave > 1) {
      turns.push_back({loaded.subspan(done, step.wave)});
      done += step.wave;
      i += step.wave;
    } else if (step.pipeline) {
      const std::size_t count = step.pipeline->steps;
      turns.push_back({{}, make_pipeline(steps.subspan(i, count), loaded.subspan(done, count))});
      done += count;
      i += count;
    } else {
      for (const std::size_t end = done + steps[i++].kernels.size(); done < end; ++done)
        turns.push_back({loaded.subspan(done, 1)});
    }
  }
  order_writes(steps);
  stretch.batch->run(turns);
  for (jit::Launch* launch : loaded) launch->clear();
  counted_.kernel_launches += loaded.size();
  for (const fusion::Step& step : steps) finish(step);
  order_writes(steps);
}

void Executor::finish(const fusion::Step& step) {
  if (latest_fault_.raised != 0 || queued_checks_ || !bound_.failures.empty())
    pass_on_failures(step);
  const std::size_t index = bound_.steps_done++;
  for (const NodeId id : step.last_reads) {
    Binding& binding = bound_.bindings[id];
    if (binding.keep || !binding.made) continue;
    binding.made.reset();
    bound_.addresses[id] = nullptr;
  }
  const StepCounts counts = launches_.are_kept()
                                ? launches_.counts[index]
                                : count_step(bound_, plan_, step, engine_.stats.tracking());
  counts.add_to(counted_);
}

/// One step, or all the writes, or a batch, a pipeline or a wave.
void Executor::run_next(bool chooses) {
  latest_fault_ = {};
  // A listener times each kernel, the selector may move any, and the tuner needs its inputs.
  if (queue_.is_asynchronous() && !engine_.instruments.are_on() && !engine_.selector.is_on() &&
      tuning_ == nullptr) {
    Launches::Stretch* stretch = launches_.hot_stretch(bound_.steps_done);
    if (stretch != nullptr && queue_.takes_batches() &&
        (!stretch->writes || bound_.failures.empty()))
      return run_batch(*stretch);
  }
  const fusion::Step& step = plan_.steps[bound_.steps_done];
  if (step.kind == Kind::write)
    return run_writes(std::span(plan_.steps).subspan(bound_.steps_done));
  const bool is_whole_pipeline = step.pipeline && bound_.steps_done + step.pipeline->steps <= end_;
  if (is_whole_pipeline && !chooses && !observer_) return run_pipeline(*step.pipeline);
  if (step.wave > 1 && bound_.steps_done + step.wave <= end_ && !chooses && !observer_) {
    run_wave(prepare_all(std::span(&step, step.wave)));  // On a GPU none has scratch memory.
    return;
  }
  allocate_outputs(step);
  order_reads(step);
  chooses ? run_where_chosen(step) : run_here(step);
  finish(step);
}

void Executor::run(std::size_t end) {
  end_ = end;
  const HostTime time(engine_, HostTime::launching);
  if (queue_.is_asynchronous()) open_checks();
  end > 1 ? queue_.run_steps([this] { run_to_end(); }) : run_to_end();
}

void Executor::run_to_end() {
  const auto is_interrupted = engine_.interpreter_lock.is_interrupted;
  const bool is_asynchronous = queue_.is_asynchronous();
  while (bound_.steps_done < end_) {
    if (bound_.steps_done > 0 && is_interrupted != nullptr && is_interrupted())
      throw jit::Interrupted();
    const Kind kind = plan_.steps[bound_.steps_done].kind;
    const bool chooses = engine_.selector.is_on() && !observer_ && kind != Kind::write;
    const bool calls_host = chooses || observer_ || kind == Kind::external;
    const auto next = [&] { run_next(chooses); };
    calls_host || !is_asynchronous ? next() : queue_.run_step(std::cref(next));
  }
}

}  // namespace kfuse::runtime
