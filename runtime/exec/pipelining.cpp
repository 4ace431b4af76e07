// The part of the Executor that runs a pipeline's steps as one.

#include "runtime/exec/caption.hpp"
#include "runtime/exec/executor.hpp"

#include <bit>

namespace kfuse::runtime {

void Executor::describe(profiling::Sample& sample, std::span<const fusion::Step> stages,
                        std::span<const jit::Link> links) const {
  describe(sample, stages[0].kernels[0]);
  LaunchRecord& record = sample.record;
  double bytes = sample.weight;
  auto flops = static_cast<double>(record.estimated_flops.value_or(0));
  for (const fusion::Step& stage : stages.subspan(1)) {
    profiling::Sample next;
    describe(next, stage.kernels[0]);
    record.name += " | " + next.record.name;
    record.kernel_id = std::rotl(record.kernel_id, 1) ^ next.record.kernel_id;
    bytes += next.weight;
    flops += static_cast<double>(next.record.estimated_flops.value_or(0));
    sample.instructions += next.instructions;
  }
  for (const jit::Link& link : links) {
    if (link.start == nullptr) bytes -= 2 * static_cast<double>(link.bytes);
  }
  record.bytes = static_cast<std::int64_t>(sample.weight = std::clamp(bytes, 1.0, 0x1p62));
  record.estimated_flops = static_cast<std::int64_t>(std::min(flops, 0x1p62));
}

std::vector<jit::Link> Executor::links_of(const fusion::Pipeline& pipeline) const {
  std::vector<jit::Link> links;
  links.reserve(pipeline.links.size());
  for (const fusion::Pipeline::Link& link : pipeline.links)
    links.push_back({bound_.addresses[link.memory], graph_.bytes(link.memory), link.uses});
  return links;
}

std::unique_ptr<jit::Pipeline> Executor::make_pipeline(std::span<const fusion::Step> stages,
                                                       std::span<jit::Launch* const> loaded) {
  const auto find_code = [&](std::size_t stage, jit::Launch& part, ir::Arguments& arguments) {
    const Job job{stages[stage].kernels[0], part, arguments, launches_.key};
    make_key(job);
    const HostTime compiling(engine_, HostTime::counted_elsewhere);
    return find_or_make(job);
  };
  return queue_.make_pipeline(loaded, links_of(*stages[0].pipeline), std::cref(find_code));
}

void Executor::run_pipeline(const fusion::Pipeline& pipeline) {
  const auto stages = std::span(plan_.steps).subspan(bound_.steps_done, pipeline.steps);
  const std::span loaded = prepare_all(stages);
  const std::unique_ptr<jit::Pipeline> blocks = make_pipeline(stages, loaded);
  const auto describe_all = [&](profiling::Sample& sample) {
    describe(sample, stages, links_of(pipeline));
    add_caption(sample, bound_, plan_, &pipeline);
    blocks->report_shape(sample.record);
  };
  instrument(RecordKind::kernel, describe_all,
             [&] { blocks->run(latest_fault_, engine_.interpreter_lock.is_interrupted); });
  for (jit::Launch* launch : loaded) launch->clear();
  counted_.kernel_launches += loaded.size();
  for (const fusion::Step& stage : stages) finish(stage);
}

}  // namespace kfuse::runtime
