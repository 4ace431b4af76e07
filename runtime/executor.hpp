#pragma once

// Runs a plan's steps. It holds no lock, and changes no node.

#include "fusion/plan.hpp"
#include "runtime/engine_state.hpp"
#include "runtime/evaluate.hpp"
#include "runtime/workspace.hpp"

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
  [[nodiscard]] const Node& node(ir::NodeId id) const { return *space_.subgraph.entries[id].node; }
  void allocate_outputs(const fusion::Step& step);
  void order_reads(const fusion::Step& step);
  void order_writes(std::span<const fusion::Step> steps);
  jit::Launch& prepare(const fusion::KernelPlan& kernel, std::size_t slot);
  std::shared_ptr<const jit::Code> compile(const fusion::KernelPlan& kernel,
                                           const Workspace::Slot& slot);
  void launch(const fusion::KernelPlan& kernel, jit::Launch& prepared);
  void describe(profiling::Sample& sample, const fusion::KernelPlan& kernel) const;
  void instrument(RecordKind kind, const auto& describe, const auto& work);
  void run_external(const fusion::Step& step);
  void run_here(const fusion::Step& step);
  // These two are in selection/dispatch.cpp.
  void run_where_chosen(const fusion::Step& step);
  void run_on_executor(const Task& task, const Place& place, const StepOps& list);
  void run_writes(std::span<const fusion::Step> steps);
  std::int64_t finish(const fusion::Step& step);

  ContextState& context_;
  EngineState& engine_;
  jit::Queue& queue_;
  const Observer& observer_;
  Workspace& space_;
  std::deque<Workspace::Slot>& slots_;  // Their launches are of this context's queue.
  const fusion::Plan& plan_;
  const ir::Graph& graph_;
};

}  // namespace kfuse::runtime
