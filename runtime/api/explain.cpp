#include "runtime/api/explain.hpp"

#include "runtime/inplace/rehearse.hpp"
#include "runtime/lazy/evaluate.hpp"
#include "runtime/lazy/targets.hpp"

namespace kfuse::runtime {

std::vector<Snapshot> snapshots(const EngineState& engine, std::string_view op,
                                std::span<const Tensor> tensors,
                                std::optional<Device::Kind> planned_for) {
  std::vector<Snapshot> all;
  for_each_context(engine, op, tensors,
                   [&](ContextState& context, std::span<const Target> targets) {
                     Subgraph subgraph;
                     std::unique_lock<std::mutex> lock(context.mutex);
                     find_when_free(context, lock, subgraph, targets, context.config().enabled);
                     subgraph.extract(context, targets, false, planned_for);
                     all.push_back(snapshot(subgraph.bound, context.site()));
                     if (!planned_for) all.back().tunings = &engine.tunings;
                   });
  return all;
}

std::string explain(const EngineState& engine, std::span<const Tensor> tensors,
                    std::string (*format)(const Report&), const jit::Describe& on_a_gpu) {
  std::vector<Snapshot> all = snapshots(
      engine, "explain", tensors, on_a_gpu ? std::optional(Device::Kind::cuda) : std::nullopt);
  if (all.empty()) all.emplace_back();
  std::string text;
  for (Snapshot& each : all) {
    const fusion::Plan plan = fusion::make_plan(each.graph.structure, engine.config());
    const jit::Describe chosen =
        on_a_gpu || each.backend == nullptr ? on_a_gpu : each.backend->describer();
    text +=
        format(make_report(chosen, std::move(each), plan, on_a_gpu ? nullptr : &engine.selector));
  }
  return text;
}

std::string explain(EngineState& engine, std::span<const Assignment> assignments,
                    std::string (*format)(const Report&)) {
  std::string text;
  for (auto& [snapshot, plan] : rehearse(engine, assignments)) {
    const jit::Describe describe = snapshot.backend->describer();
    text += format(make_report(describe, std::move(snapshot), *plan, &engine.selector));
  }
  return text.empty() ? explain(engine, std::span<const Tensor>(), format) : text;
}

}  // namespace kfuse::runtime
