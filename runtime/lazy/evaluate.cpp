#include "runtime/lazy/evaluate.hpp"

#include "ir/fail.hpp"
#include "runtime/exec/executor.hpp"
#include "runtime/exec/report.hpp"
#include "runtime/lazy/engine_state.hpp"
#include "runtime/lazy/workspace.hpp"
#include "runtime/system/dump.hpp"

namespace kfuse::runtime {
namespace {

using ir::NodeId;
using ir::Op;

// A workspace that a huge graph has stretched is not worth keeping.
constexpr std::size_t max_reused_nodes = 4096;
// The ops that go on waiting are planned again with the next, which more of them would make dear.
constexpr std::int64_t most_ops_kept_waiting = 128;

/// Hands a workspace back. It stays on the context's list throughout, so this cannot fail.
struct ReturnTo {
  ContextState* context;

  void operator()(Workspace* space) const noexcept {
    space->subgraph.clear();
    std::unique_ptr<Workspace> stretched;
    const std::lock_guard lock(context->mutex);
    space->in_use = false;
    if (space->subgraph.bound.graph.structure.size() <= max_reused_nodes) return;
    const auto place =
        std::ranges::find(context->workspaces, space, [](auto& each) { return each.get(); });
    stretched = std::move(*place);
    context->workspaces.erase(place);
  }
};
using Lease = std::unique_ptr<Workspace, ReturnTo>;

/// Hold the context's mutex.
Lease lease_workspace(ContextState& context) {
  const auto idle = std::ranges::find(context.workspaces, false, &Workspace::in_use);
  Workspace& space = idle != context.workspaces.end()
                         ? **idle
                         : *context.workspaces.emplace_back(std::make_unique<Workspace>());
  space.in_use = true;
  return {&space, {&context}};
}

/// Has the subgraph's lazy nodes to itself from construction to destruction.
class Evaluation {
 public:
  Evaluation(ContextState& context, std::span<const Target> targets, bool pinned)
      : context_(context), targets_(targets) {
    if (context.purpose == Purpose::capture) {
      ir::fail(
          ErrorCode::invalid_argument,
          "eval: a Program's tensors have no values while it is being captured, or afterwards. "
          "Return the tensor and read the result, and write a choice between values with where.");
    }
    context.queue->collect();
    std::unique_lock<std::mutex> lock(context.mutex);
    space_ = lease_workspace(context);
    config_ = context.config();
    const bool has_merged =
        find_when_free(context, lock, space_->subgraph, targets, config_.enabled);
    // What only a repeat needed is still among the targets of a flush, and should not run.
    is_put_off_ = has_merged && targets[0].need == Need::run;
    if (is_put_off_) space_->subgraph.find(context, targets_ = {});
    space_->subgraph.extract(context, targets_, pinned);
    // A write also commits its value, which may be a slice_update from outside the graph.
    space_->dropped.reserve(2 * graph().edges.size());
    if (context.tracer == nullptr && !is_put_off_) {
      take_spent_inputs();
      context.first_new_serial = context.take_serials(0);
    }
    pending_ = context.pending_count;
    space_->set_runner(std::this_thread::get_id());
    ++context.evaluations;
  }

  Evaluation(const Evaluation&) = delete;
  Evaluation& operator=(const Evaluation&) = delete;

  ~Evaluation() {
    space_->launches.clear();
    {
      const std::lock_guard lock(context_.mutex);
      space_->set_runner({});
      return_unspent_inputs();
      if (plan_) commit();
      --context_.evaluations;
      context_.finished.notify_all();
    }
    for (Binding& binding : bound().bindings) binding.made.reset();
    space_->views.clear();
    space_->subgraph.clear();
    release(space_->dropped, Node::edge);
    space_->dropped.clear();
  }

  /// Stops early once no more than `remaining` ops are pending, if that is not negative.
  ir::IndexFault run(std::int64_t remaining, const Observer& observer = nullptr) {
    if (graph().size() == 0) return {};
    EngineState& engine = context_.engine;
    fusion::make_plan_key(graph(), config_, space_->plan_key);
    plan_ = engine.plans.get_or_make(space_->plan_key, [&] { return make_plan(); }).value;
    take_offers();
    if (context_.tracer != nullptr) {
      context_.tracer->pretend(bound(), plan_);
    } else {
      Executor(engine, context_.site(), *plan_, bound(), space_->launches, observer)
          .run(remaining < 0 ? plan_->steps.size() : steps_that_leave(remaining));
    }
    if (bound().steps_done == plan_->steps.size()) find_views();
    return bound().fault;
  }

  [[nodiscard]] bool is_put_off() const { return is_put_off_; }

 private:
  [[nodiscard]] BoundGraph& bound() const { return space_->subgraph.bound; }
  [[nodiscard]] const ir::Structure& graph() const { return bound().graph.structure; }
  [[nodiscard]] const Entry& entry(NodeId id) const { return space_->subgraph.entries[id]; }

  [[nodiscard]] std::shared_ptr<const fusion::Plan> make_plan() const {
    const EngineState& engine = context_.engine;
    auto plan = std::make_shared<const fusion::Plan>(fusion::make_plan(graph(), config_));
    if (!engine.environment.dump_dir.empty()) {
      const Report report =
          make_report(context_.backend.describer(), snapshot(bound(), context_.site()), *plan);
      dump(engine.environment.dump_dir, "plan", space_->plan_key,
           {{"txt", to_text(report)}, {"dot", to_dot(report)}});
    }
    return plan;
  }

  /// The last step waits if it may. It ends wherever recording has got to, so running it would
  /// shift the blocks that a loop is cut into, and each shift needs new kernels.
  [[nodiscard]] std::size_t steps_that_leave(std::int64_t most_ops) const {
    const std::span<const fusion::Step> steps = plan_->steps;
    std::size_t end = 0;
    for (std::int64_t left = pending_; end < steps.size();) {
      if (left <= (end + 1 == steps.size() ? most_ops : std::min(most_ops, most_ops_kept_waiting)))
        break;
      const fusion::Pipeline* pipeline = steps[end].pipeline.get();
      const std::size_t count = pipeline != nullptr && pipeline->has_product ? pipeline->steps : 1;
      for (const fusion::Step& step : steps.subspan(std::exchange(end, end + count), count)) {
        left -= std::ranges::count_if(step.group.members, [&](NodeId id) {
          return graph()[id].counted && !bound().bindings[id].recomputed;
        });
      }
    }
    return end;
  }

  /// Visits the inputs that nothing will need once their readers in this graph have run.
  void for_each_spent_input(const auto& visit) {
    for (NodeId id = 0; id < graph().size(); ++id) {
      if (graph()[id].op == Op::input && !entry(id).keep && entry(id).node->context == &context_)
        visit(entry(id).node->storage.buffer, bound().bindings[id]);
    }
  }

  /// Their memory then goes back after its last read, as a temporary's does, and a loop that is
  /// evaluated in one go does not hold its first state to the end.
  void take_spent_inputs() {
    // If a write fails, the value that it was for stays lazy, and may lie outside the graph.
    if (std::ranges::count(graph().nodes, Op::write, &ir::Node::op) > 0) return;
    for_each_spent_input([](std::shared_ptr<jit::Buffer>& buffer, Binding& binding) {
      if (!buffer || buffer->borrowed) return;
      binding.made = std::move(buffer);
      binding.given = &binding.made;
    });
  }

  void return_unspent_inputs() {
    for_each_spent_input([](std::shared_ptr<jit::Buffer>& buffer, Binding& binding) {
      if (binding.made) buffer = binding.made;
    });
  }

  void take_offers() {
    for (const Target& target : targets_) {
      if (target.offered == nullptr || target.node->in_memory()) continue;
      const NodeId source = plan_->sources[target.node->slot];
      if (bound().addresses[source] != nullptr) continue;
      bound().bindings[source].made = *target.offered;
      bound().addresses[source] = (*target.offered)->data;
    }
  }

  void find_views() {
    for (NodeId id = 0; id < graph().size(); ++id) {
      const NodeId source = plan_->sources[id];
      if (!graph()[id].stored || source == id) continue;
      const Binding& memory = bound().bindings[source];
      space_->views.emplace_back(id, Storage{memory.given != nullptr ? *memory.given : memory.made,
                                             placement_of(bound(), *plan_, id)});
    }
  }

  void commit_output(NodeId id) {
    std::shared_ptr<jit::Buffer>& made = bound().bindings[id].made;
    if (!made) return;
    Node& node = *entry(id).node;
    node.aliasing.store(entry(id).base_held);
    const ir::Placement placement{made->data,
                                  ir::dense_strides(node.operation.shape, plan_->inner_axes[id])};
    context_.give_memory(node, {std::move(made), placement}, space_->dropped);
  }

  void commit_view(NodeId view, Storage storage) {
    const NodeId source = plan_->sources[view];
    bool through_contiguous = false;
    for (NodeId id = view; id != source; id = graph().operands(id)[0])
      through_contiguous |= graph()[id].op == Op::contiguous;
    Node& node = *entry(view).node;
    node.aliasing.store_on_source(entry(source).node->aliasing, through_contiguous);
    context_.give_memory(node, std::move(storage), space_->dropped);
  }

  void commit_write(Node& write) {
    Storage destination = std::move(write.storage);
    Node* value = write.assigned;
    if (value != nullptr && !value->in_memory() && value->runner == std::thread::id{}) {
      value->aliasing.lend();
      context_.give_memory(*value, destination, space_->dropped);
    }
    context_.give_memory(write, std::move(destination), space_->dropped);
  }

  void commit() {
    const std::span<const fusion::Step> done = std::span(plan_->steps).first(bound().steps_done);
    for (const fusion::Step& step : done) {
      for (const NodeId id : step.group.members) {
        if (graph()[id].counted) context_.mark_run(*entry(id).node);
      }
      for (const NodeId id : step.outputs) commit_output(id);
    }
    for (auto& [id, storage] : space_->views) commit_view(id, std::move(storage));
    for (const fusion::Step& step : done) {
      if (step.kind != fusion::Step::Kind::write) continue;
      for (const NodeId id : step.group.members) {
        if (graph()[id].op == Op::write) commit_write(*entry(id).node);
      }
    }
    const ir::IndexFault fault = std::exchange(bound().fault, {});
    if (context_.fault.raised == 0) context_.fault = fault;
  }

  ContextState& context_;
  std::span<const Target> targets_;
  HostTime time_{context_.engine, HostTime::planning};
  Lease space_;
  FusionConfig config_;
  bool is_put_off_ = false;
  std::int64_t pending_ = 0;
  std::shared_ptr<const fusion::Plan> plan_;
};

}  // namespace

bool find_when_free(ContextState& context, std::unique_lock<std::mutex>& lock, Subgraph& subgraph,
                    std::span<const Target> targets, bool merges_repeats) {
  for (bool has_merged = false;;) {
    if (const Node* running = subgraph.find(context, targets)) {
      if (running->runner == std::this_thread::get_id()) {
        ir::fail(
            ErrorCode::invalid_argument,
            "eval: an external op's function asked for {}, which is part of the evaluation "
            "that called it. It may use its inputs, and tensors that are evaluated or its own.",
            ir::info(running->operation.op).name);
      }
      context.finished.wait(lock);
    } else if (has_merged || !merges_repeats || !subgraph.merge_repeats()) {
      return has_merged;
    } else {
      has_merged = true;
    }
    lock.unlock();
    subgraph.clear();
    lock.lock();
  }
}

// An interrupt's handler runs between evaluations, so it may use any tensor.

void evaluate(ContextState& context, std::span<const Target> targets, bool pinned) {
  run_through_interrupts(context.engine, [&] { Evaluation(context, targets, pinned).run(-1); });
  context.engine.instruments.follow_up();
}

void evaluate_for(ContextState& user, ContextState& context, std::span<const Target> targets,
                  const Observer& observer) {
  ir::IndexFault fault;
  run_through_interrupts(context.engine,
                         [&] { fault = Evaluation(context, targets, false).run(-1, observer); });
  if (fault.raised != 0) {
    const std::lock_guard lock(user.mutex);
    if (user.fault.raised == 0) user.fault = fault;
  }
  context.engine.instruments.follow_up();
}

void run_pending(ContextState& context, std::int64_t remaining, std::int64_t spared) {
  for (bool is_due = true; is_due;) {
    Pins pins;
    std::vector<Target> targets;
    {
      const std::lock_guard lock(context.mutex);
      std::int64_t left = context.pending_count - spared;
      if (left <= remaining) return;
      targets.reserve(static_cast<std::size_t>(left));
      context.pending.for_each([&](Node& node) {
        if (left-- > 0 && pins.add(node)) targets.push_back({&node, Need::run});
      });
    }
    run_through_interrupts(context.engine, [&] {
      Evaluation evaluation(context, targets, true);
      evaluation.run(remaining);
      is_due = evaluation.is_put_off();
    });
  }
  context.engine.instruments.follow_up();
}

}  // namespace kfuse::runtime
