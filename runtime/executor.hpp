#pragma once

// Runs a plan's steps. It holds no lock, and changes no node.

#include "fusion/plan.hpp"
#include "runtime/engine_state.hpp"
#include "runtime/evaluate.hpp"
#include "runtime/workspace.hpp"

#include <exception>
#include <map>

namespace kfuse::runtime {

class Executor {
 public:
  Executor(ContextState& context, Workspace& workspace, std::deque<Workspace::Slot>& slots,
           const fusion::Plan& plan, const Observer& observer)
      : context_(context),
        engine_(context.engine),
        queue_(*context.queue),
        observer_(observer),
        space_(workspace),
        slots_(slots),
        plan_(plan),
        graph_(workspace.subgraph.graph) {}

  /// Runs steps until `ops_to_run` ops have run for the first time, or all have.
  void run(std::int64_t ops_to_run);

  /// The memory of a node that has some, or of a strided view of such a node.
  [[nodiscard]] Storage storage_of(ir::NodeId id) const;

 private:
  /// A kernel on its way to having code.
  struct Job {
    const fusion::KernelPlan& kernel;
    Workspace::Slot& slot;
    std::string& key;
  };
  struct Ready {
    std::shared_ptr<const jit::Code> code;
    std::exception_ptr failure;
  };

  [[nodiscard]] const Node& node(ir::NodeId id) const { return *space_.subgraph.entries[id].node; }
  void allocate_outputs(const fusion::Step& step);
  void order_reads(const fusion::Step& step);
  void order_writes(std::span<const fusion::Step> steps);
  void launch(const fusion::KernelPlan& kernel, jit::Launch& prepared);
  void describe(profiling::Sample& sample, const fusion::KernelPlan& kernel) const;
  void instrument(RecordKind kind, const auto& describe, const auto& work);
  void run_external(const fusion::Step& step);
  void run_here(const fusion::Step& step);
  void run_writes(std::span<const fusion::Step> steps);
  std::int64_t finish(const fusion::Step& step);

  // In compilation.cpp.
  jit::Launch& prepare(const fusion::KernelPlan& kernel, std::size_t slot);
  void schedule(const Job& job);
  std::shared_ptr<const jit::Code> code_for(const Job& job);
  /// Gets the code that the next steps lack, on all the CPU's threads.
  void make_ahead();
  std::shared_ptr<const jit::Code> find_or_make(const Job& job);
  std::shared_ptr<const jit::Code> make_code(const Job& job);
  std::string compile(const Job& job);

  // In selection/dispatch.cpp.
  void run_where_chosen(const fusion::Step& step);
  void run_on_executor(const Task& task, const Place& place, const StepOps& list);

  ContextState& context_;
  EngineState& engine_;
  jit::Queue& queue_;
  const Observer& observer_;
  Workspace& space_;
  std::deque<Workspace::Slot>& slots_;  // Their launches are of this context's queue.
  const fusion::Plan& plan_;
  const ir::Graph& graph_;
  std::int64_t ops_left_ = 0;
  std::size_t looked_ahead_ = 0;        // The first step that `make_ahead` has not seen.
  std::map<std::string, Ready> ready_;  // What it made, until its first launch.
};

/// Every launch, external op and compilation goes through here.
void Executor::instrument(RecordKind kind, const auto& describe, const auto& work) {
  if (!engine_.instruments.are_on()) [[likely]]
    return work();
  const auto describe_all = [&](profiling::Sample& sample) {
    sample.record.kind = kind;
    sample.record.device = to_string(context_.device);
    describe(sample);
  };
  profiling::Instruments::Probe probe(engine_.instruments,
                                      kind == RecordKind::compilation ? nullptr : &queue_,
                                      std::cref(describe_all));
  work();
  probe.finish();
}

}  // namespace kfuse::runtime
