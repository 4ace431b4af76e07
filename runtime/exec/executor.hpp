#pragma once

// Runs a plan's steps on bound buffers. It holds no lock.

#include "runtime/exec/bound_graph.hpp"
#include "runtime/exec/host_time.hpp"
#include "runtime/exec/launches.hpp"

#include <exception>
#include <map>
#include <set>

namespace kfuse::runtime {

/// Is shown each launch that does not write in place, when it is ready to run.
using Observer = std::function<void(const BoundGraph&, const fusion::Step&,
                                    const fusion::KernelPlan&, jit::Launch&)>;

class Executor {
 public:
  Executor(Services& engine, const Site& site, const fusion::Plan& plan, BoundGraph& bound,
           Launches& launches, const Observer& observer)
      : engine_(engine),
        site_(site),
        queue_(site.queue),
        plan_(plan),
        bound_(bound),
        graph_(bound.graph),
        launches_(launches),
        observer_(observer) {}
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor() { engine_.stats.add(counted_); }

  /// Runs the steps from `steps_done` up to `end`.
  void run(std::size_t end);
  /// Gets the code for every step, and runs none. It adds each kernel's key to `keys`.
  void compile_only(std::set<std::string>& keys);

 private:
  /// A kernel on its way to having code.
  struct Job {
    const fusion::KernelPlan& kernel;
    jit::Launch& launch;
    ir::Arguments& arguments;
    std::string& key;
  };
  struct Ready {
    std::shared_ptr<const jit::Code> code;
    std::exception_ptr failure;
  };

  void allocate_outputs(const fusion::Step& step, const fusion::Pipeline* pipeline = nullptr);
  void order_reads(const fusion::Step& step);
  void order_writes(std::span<const fusion::Step> steps);
  void launch(const fusion::KernelPlan& kernel, jit::Launch& prepared);
  void describe(profiling::Sample& sample, const fusion::KernelPlan& kernel) const;
  void instrument(RecordKind kind, const auto& describe, const auto& work);
  [[nodiscard]] std::shared_ptr<const void> hold(std::shared_ptr<jit::Buffer> buffer) const;
  void run_external(const fusion::Step& step);
  void run_here(const fusion::Step& step);
  std::span<jit::Launch* const> prepare_all(std::span<const fusion::Step> steps);
  std::size_t run_wave(std::span<jit::Launch* const> loaded);
  void run_writes(std::span<const fusion::Step> steps);
  void run_batch(Launches::Stretch& stretch);
  void run_to_end();
  void run_next(bool chooses);
  void finish(const fusion::Step& step);

  // In compilation.cpp.
  jit::Launch& prepare(std::size_t step, std::size_t index);
  void schedule(const Job& job);
  void make_key(const Job& job) const;
  std::shared_ptr<const jit::Code> code_for(const Job& job);
  /// Gets the code that the next steps lack, on all the CPU's threads.
  void make_ahead();
  std::shared_ptr<const jit::Code> find_or_make(const Job& job);
  std::shared_ptr<const jit::Code> make_code(const Job& job);
  std::string compile(const Job& job);

  // In tuning.cpp.
  void tune(TuningScope& scope, const fusion::Step& step, const fusion::KernelPlan& kernel);

  // In failures.cpp.
  [[nodiscard]] jit::Failure failure_among(std::span<const ir::NodeId> nodes) const;
  void open_checks();
  void pass_on_failures(const fusion::Step& step);
  /// Throws if a write would rest on a bad index. Takes the launches that check out of `loaded`.
  void check_writes(std::span<const fusion::Step> steps, std::vector<jit::Launch*>& loaded);

  // In pipelining.cpp.
  std::unique_ptr<jit::Pipeline> make_pipeline(std::span<const fusion::Step> stages,
                                               std::span<jit::Launch* const> loaded);
  [[nodiscard]] std::vector<jit::Link> links_of(const fusion::Pipeline& pipeline) const;
  void run_pipeline(const fusion::Pipeline& pipeline);
  void describe(profiling::Sample& sample, std::span<const fusion::Step> stages,
                std::span<const jit::Link> links) const;

  // In dispatch.cpp.
  void run_where_chosen(const fusion::Step& step);
  void run_on_executor(const Task& task, const Place& place, const StepOps& list);

  Services& engine_;
  Site site_;
  jit::Queue& queue_;
  const fusion::Plan& plan_;
  BoundGraph& bound_;
  const ir::Graph& graph_;
  Launches& launches_;
  const Observer& observer_;
  TuningScope* tuning_ = TuningScope::of(engine_);
  FusionStatsSnapshot counted_;  // Other threads share the counters, so these are added at the end.
  ir::IndexFault latest_fault_;  // Of the step or the pipeline that is running.
  std::shared_ptr<const jit::Failure> queued_checks_;  // In its place, on an asynchronous queue.
  std::size_t end_ = 0;
  std::set<std::string>* keys_ = nullptr;
  std::size_t looked_ahead_ = 0;        // The first step that `make_ahead` has not seen.
  std::map<std::string, Ready> ready_;  // What it made, until its first launch.
};

/// Where a node lies that has memory, or that the plan leaves as strides over one that has.
ir::Placement placement_of(const BoundGraph& bound, const fusion::Plan& plan, ir::NodeId id);

/// Every launch, external op and compilation goes through here.
void Executor::instrument(RecordKind kind, const auto& describe, const auto& work) {
  if (!engine_.instruments.are_on()) [[likely]]
    return work();
  const auto describe_all = [&](profiling::Sample& sample) {
    sample.record.kind = kind;
    sample.record.device = to_string(site_.device);
    describe(sample);
  };
  profiling::Instruments::Probe probe(engine_.instruments,
                                      kind == RecordKind::compilation ? nullptr : &queue_,
                                      std::cref(describe_all));
  {
    // On a GPU, queueing a kernel is the host's time.
    const bool is_queueing = kind == RecordKind::kernel && queue_.is_asynchronous();
    const HostTime time(engine_, is_queueing ? HostTime::launching : HostTime::counted_elsewhere);
    work();
  }
  probe.finish();
}

}  // namespace kfuse::runtime
