#include "runtime/program/preparation.hpp"

#include "runtime/exec/executor.hpp"
#include "runtime/lazy/current_context.hpp"
#include "runtime/program/tracing.hpp"

#include <set>

namespace kfuse::runtime {
namespace {

/// Visits each segment of a run, with addresses that are aligned as the run's will be.
void for_each_segment(const Module& module, const Program::Arguments& run, const auto& visit) {
  const Capture::Switch unheard;
  module.check(run.inputs, run.sizes);
  // A run does so too, from its second time on.
  module.engine.eval(module.constants);
  EngineState& engine = Handles::state(module.engine);
  ContextState& context =
      run.inputs.empty() ? current_context(engine) : context_beside("Program", run.inputs[0]);
  std::vector<Node*> arguments;
  for (const Module::Tensors* tensors : {&run.inputs, &module.constants}) {
    for (const Tensor& each : *tensors)
      arguments.push_back(Handles::node("Program", each, context).current());
  }
  Trace trace;
  make_trace(module, context, arguments, run.sizes, nullptr, trace);
  for (Trace::Segment& segment : trace.segments) {
    for (const auto& [id, location] : segment.locations) {
      if (location.block < arguments.size() && arguments[location.block]->in_memory())
        segment.bound.addresses[id] =
            arguments[location.block]->storage.placement.data + location.offset;
    }
    visit(context, segment);
  }
}

}  // namespace

void compile_for(const Module& module, const Program::Arguments& run, std::set<std::string>& keys) {
  EngineState& engine = Handles::state(module.engine);
  for_each_segment(module, run, [&](ContextState& context, Trace::Segment& segment) {
    const Yielding yielding(engine);
    const Observer nobody;
    Launches launches;
    Executor(engine, context.site(), *segment.plan, segment.bound, launches, nobody)
        .compile_only(keys);
  });
}

void prepare(const Module& module, std::span<const Program::Arguments> runs) {
  EngineState& engine = Handles::state(module.engine);
  std::set<std::string> keys;
  for (const Program::Arguments& run : runs) compile_for(module, run, keys);
  if (std::ranges::all_of(keys, [&](const auto& key) { return engine.kernels.contains(key); }))
    return;
  ir::fail(ErrorCode::invalid_config,
           "prepare: these runs need {} kernels, and the cache has not kept them all. Turn it on, "
           "or raise cache_max_entries or cache_max_bytes.",
           keys.size());
}

std::string explain(const Module& module, std::optional<Program::Arguments> run,
                    std::string (*format)(const Report&)) {
  const Capture::Switch unheard;
  if (!run) {
    run = {{}, module.example_sizes()};
    for (const ir::Example& each : module.examples(module.function.inputs)) {
      const Context::Scope scope(module.engine.context(each.device));
      run->inputs.push_back(module.engine.full(each.shape, 0, each.dtype));
    }
  }
  EngineState& engine = Handles::state(module.engine);
  std::string text;
  for_each_segment(module, *run, [&](ContextState& context, const Trace::Segment& segment) {
    Snapshot shown = snapshot(segment.bound, context.site());
    shown.tunings = &engine.tunings;
    text += format(make_report(context.backend.describer(), std::move(shown), *segment.plan,
                               &engine.selector));
  });
  return text;
}

}  // namespace kfuse::runtime
