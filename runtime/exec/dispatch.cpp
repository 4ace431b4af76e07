// The part of the Executor that sends a step to the device which the selector chooses.

#include "ir/fail.hpp"
#include "jit/host_call.hpp"
#include "runtime/exec/caption.hpp"
#include "runtime/exec/executor.hpp"
#include "runtime/exec/staging.hpp"

#include <fmt/ranges.h>

#include <cmath>

namespace kfuse::runtime {

void Executor::run_on_executor(const Task& task, const Place& place, const StepOps& list) {
  std::vector<MemoryView>& views = launches_.views;
  views.clear();
  for (const StepOps::Input& input : list.inputs) {
    const experimental::Op& op = list.ops[views.size()];
    views.push_back(
        {bound_.addresses[input.memory] + input.offset_bytes, op.dtype, op.shape, input.strides});
  }
  for (const ir::NodeId id : task.step.outputs) {
    const ir::Operation output = graph_.operation(id);
    views.push_back(
        {bound_.addresses[id], output.dtype, output.shape, ir::contiguous_strides(output.shape)});
  }
  const auto describe_run = [&](profiling::Sample& sample) {
    const WorkloadProfile work = task.whole();
    sample.weight = static_cast<double>(work.bytes);
    sample.record.name = work.name;
    sample.record.kernel_id = work.kernel_id;
    sample.record.device = place.name;
    sample.record.elements = work.elements;
    sample.record.bytes = work.bytes;
    sample.record.estimated_flops =
        std::llround(work.estimated_flops_per_byte.value_or(0) * sample.weight);
    add_caption(sample, bound_, plan_);
  };
  const auto hold_at = [&](std::size_t position) {
    const std::size_t inputs = list.inputs.size();
    const ir::NodeId id =
        position < inputs ? list.inputs[position].memory : task.step.outputs.at(position - inputs);
    return hold(bound_.bindings[id].owner());
  };
  profiling::Instruments::Probe probe(engine_.instruments, nullptr, std::cref(describe_run));
  jit::call_host(ErrorCode::callback_failed, place.name, [&] {
    const std::span all(views);
    place.executor->run({list.ops, all.first(list.inputs.size()), list.results,
                         all.subspan(list.inputs.size()), std::cref(hold_at)});
  });
  probe.finish();
  engine_.stats.add(&FusionStatsSnapshot::kernel_launches);
}

void Executor::run_where_chosen(const fusion::Step& step) {
  const std::shared_ptr<const Roster> roster = engine_.selector.roster();
  std::optional<ExternalFacts> external;
  if (const External* call = bound_.bindings[step.group.members[0]].external)
    external.emplace(call->op, call->outputs);
  const Task task(graph_, plan_, step, external ? &*external : nullptr, site_.device);
  if (roster->places.empty() || task.why_it_stays() != nullptr) return run_here(step);

  engine_.instruments.poll();
  Choice choice(*roster, *engine_.selector.database, task, true);
  const Place* place = choice.place();
  if (place == nullptr) {
    ir::fail(ErrorCode::device_unavailable, "eval of {}: {}", task.parts[0].name,
             fmt::join(choice.reasons(), "\n"));
  }
  const auto run_with = [&](Executor& executor) {
    place->executor ? executor.run_on_executor(task, *place, choice.ops())
                    : executor.run_here(step);
  };
  if (place->device == site_.device) return run_with(*this);
  Staging staging(engine_.spare_queues, site_, place->device, bound_, step);
  Launches launches;
  Executor there(engine_, staging.site(), plan_, bound_, launches, observer_);
  run_with(there);
  const ir::IndexFault queued = staging.copy_back();
  latest_fault_ = there.latest_fault_.raised != 0 ? there.latest_fault_ : queued;
}

}  // namespace kfuse::runtime
