#include "runtime/inplace/rehearse.hpp"

#include "runtime/inplace/assign.hpp"
#include "runtime/lazy/current_context.hpp"

#include <deque>
#include <unordered_map>

namespace kfuse::runtime {
namespace {

/// Notes each evaluation, and gives its results addresses at which there is no memory.
class Rehearsal final : public Tracer {
 public:
  explicit Rehearsal(ContextState& stage) : stage_(stage) { stage.tracer = this; }
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;
  ~Rehearsal() override { stage_.tracer = nullptr; }

  void pretend(BoundGraph& bound, std::shared_ptr<const fusion::Plan> plan) override {
    stage_.first_new_serial = stage_.take_serials(0);  // As a real evaluation leaves it.
    if (!plan->steps.empty()) evaluations.push_back({snapshot(bound, stage_.site()), plan});
    for (const fusion::Step& step : plan->steps) {
      for (const ir::NodeId id : step.outputs) {
        const auto bytes = static_cast<std::size_t>(bound.graph.bytes(id));
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        bound.addresses[id] = reinterpret_cast<std::byte*>(next_address_);
        bound.bindings[id].made = std::make_shared<jit::Buffer>(bound.addresses[id], bytes);
        next_address_ += (bytes / 256 + 1) * 256;
      }
      for (const ir::NodeId id : step.last_reads) {
        if (!bound.bindings[id].keep) bound.bindings[id].made.reset();
      }
    }
    bound.steps_done = plan->steps.size();
  }

  std::vector<Rehearsed> evaluations;

 private:
  ContextState& stage_;
  std::uintptr_t next_address_ = std::uintptr_t{1} << 61;  // Above any real one.
};

/// Copies of nodes, with their wiring, their states and their addresses, in a context of their own.
class Twins {
 public:
  explicit Twins(ContextState& stage) : stage_(stage) {}

  /// `handles` of the node's own are stood in for by what `share` gives.
  void want(Node& node, std::uint64_t handles = 0) {
    if (!places_.contains(&node) && pins_.add(node)) {
      places_.emplace(&node, sketches_.size());
      sketches_.push_back({&node});
    }
    if (handles > 0) sketches_[places_.at(&node)].own_handles += handles;
  }

  /// Adds whatever else an overwrite could touch: the context's lazy nodes, what all those rest on,
  /// and the views and guests of any context that lie on that.
  void want_the_rest(ContextState& home) {
    {
      const std::lock_guard lock(home.mutex);
      home.pending.for_each([&](Node& node) { want(node); });
      home.resting.for_each([&](Node& node) { want(node); });
    }
    sketch_wanted();
    ir::RegionSet regions;
    for (const Sketch& each : sketches_) {
      if (each.storage && each.storage->buffer) regions.add(each.real->region(), 0);
    }
    regions.sort();
    for (ContextState* each = home.engine.first_active(); each != nullptr;
         each = each->next_active) {
      if (each->device != home.device) continue;
      const std::lock_guard lock(each->mutex);
      each->aliases.for_each_near(regions, [&](Node& node) { want(node); });
    }
    sketch_wanted();
  }

  /// Operands come first: those in memory, and then the others in order of recording.
  void make() {
    std::vector<Sketch*> order;
    order.reserve(sketches_.size());
    for (Sketch& each : sketches_) order.push_back(&each);
    std::ranges::sort(order, {}, [](const Sketch* each) {
      return std::pair(!each->storage, each->real->serial);
    });
    const std::lock_guard lock(stage_.mutex);
    for (Sketch* each : order) make_twin(*each);
    for (const Sketch& each : sketches_) {
      if (each.moved_to == nullptr) continue;
      retain(twin_of(*each.moved_to), Node::edge);
      twin_of(*each.real).moved_to = &twin_of(*each.moved_to);
      stage_.aliases.remove(twin_of(*each.real));
    }
  }

  Tensor share(const Node& real) { return Handles::share(twin_of(real)); }

  /// Leaves held only the twins of what the user holds.
  void let_go() {
    for (Sketch& each : sketches_) {
      if (each.handles <= each.own_handles) each.twin = {};
      each.storage.reset();
    }
    std::erase_if(buffers_, [](const auto& each) { return each.second.other_owners <= 0; });
  }

 private:
  /// What was read of a node under its context's mutex.
  struct Sketch {
    Node* real;
    std::uint64_t own_handles = 0;
    std::uint64_t handles = 0;
    Aliasing::Outcome aliasing = {};
    std::optional<Storage> storage = std::nullopt;
    Node* moved_to = nullptr;
    std::vector<Node*> operands = {};
    bool counted = false;
    bool pending = false;
    bool has_run = false;
    bool is_copy = false;
    bool is_new = false;
    std::unique_ptr<Call> call = nullptr;
    Tensor twin = {};
  };
  struct TwinBuffer {
    std::shared_ptr<jit::Buffer> buffer;
    long other_owners;  ///< Than the nodes that have twins.
  };

  Node& twin_of(const Node& real) {
    return Handles::node("explain", sketches_[places_.at(&real)].twin);
  }

  Storage twin_storage(const Storage& real) {
    if (!real.buffer) return real;
    TwinBuffer& twin = buffers_[real.buffer.get()];
    if (!twin.buffer) {
      twin = {std::make_shared<jit::Buffer>(real.buffer->data, real.buffer->bytes),
              real.buffer.use_count()};
      twin.buffer->borrowed = real.buffer->borrowed;
      twin.buffer->read_only = real.buffer->read_only;
    }
    --twin.other_owners;
    return {twin.buffer, real.placement};
  }

  void sketch_wanted() {
    for (; sketched_ < sketches_.size(); ++sketched_) {
      Sketch& sketch = sketches_[sketched_];
      const Node& node = *sketch.real;
      const std::lock_guard lock(node.context->mutex);
      sketch.handles = node.handles();
      sketch.aliasing = node.aliasing.outcome(0);
      if (node.in_memory()) {
        sketch.storage = twin_storage(node.storage);
        sketch.moved_to = node.moved_to;
        if (sketch.moved_to != nullptr) want(*sketch.moved_to);
        continue;
      }
      sketch.operands = node.operands;
      sketch.counted = node.counted;
      sketch.pending = node.pending;
      sketch.has_run = node.has_run;
      sketch.is_copy = node.is_copy;
      sketch.is_new = node.serial >= node.context->first_new_serial;
      for (Node* operand : node.operands) want(*operand);
      if (!node.call) continue;
      sketch.call = std::make_unique<Call>(*node.call);
      for (Node*& result : sketch.call->results) {
        if (result != nullptr) want(*std::exchange(result, nullptr));
      }
    }
  }

  void make_twin(Sketch& sketch) {
    const ir::Operation& operation = sketch.real->operation;
    Node& node = stage_.new_node(operation, sketch.operands.size());
    sketch.twin = Handles::adopt(node);
    node.aliasing.repeat(sketch.aliasing, 0, nullptr, false);
    if (sketch.storage) {
      std::vector<Node*> no_edges;
      return stage_.give_memory(node, *sketch.storage, no_edges);
    }
    for (const Node* operand : sketch.operands)
      retain(*node.operands.emplace_back(&twin_of(*operand)), Node::edge);
    node.call = std::move(sketch.call);
    if (operation.op == ir::Op::external_result)
      node.operands[0]->call->results[static_cast<std::size_t>(operation.bits)] = &node;
    node.counted = sketch.counted;
    node.pending = sketch.pending;
    node.has_run = sketch.has_run;
    node.is_copy = sketch.is_copy;
    if (!sketch.is_new) stage_.first_new_serial = node.serial + 1;
    stage_.pending_count += node.pending ? 1 : 0;
    if (ir::kind_of(operation.op) != ir::OpKind::source)
      (node.pending ? stage_.pending : stage_.resting).push_back(node);
  }

  ContextState& stage_;
  Pins pins_;
  std::deque<Sketch> sketches_;
  std::size_t sketched_ = 0;
  std::unordered_map<const Node*, std::size_t> places_;
  std::unordered_map<const jit::Buffer*, TwinBuffer> buffers_;
};

}  // namespace

std::vector<Rehearsed> rehearse(EngineState& engine, std::span<const Assignment> assignments) {
  if (assignments.empty()) return {};
  const auto node_of = [&](const Tensor& tensor) -> Node& {
    return Handles::node("explain", tensor, engine);
  };
  ContextState& home = context_beside(node_of(Handles::destination(assignments[0])));
  for (const Assignment& assignment : assignments) check_assignment(home, assignment);

  const Context apart = new_context(engine, home.device, Purpose::trace);
  Rehearsal rehearsal(Handles::state(apart));
  Twins twins(Handles::state(apart));
  for (const Assignment& assignment : assignments) {
    twins.want(node_of(Handles::destination(assignment)), 1);
    twins.want(node_of(Handles::value(assignment)), 1);
  }
  twins.want_the_rest(home);
  twins.make();
  std::vector<Assignment> of_twins;
  of_twins.reserve(assignments.size());
  for (const Assignment& assignment : assignments) {
    of_twins.emplace_back(twins.share(node_of(Handles::destination(assignment))),
                          twins.share(node_of(Handles::value(assignment))));
  }
  twins.let_go();
  const profiling::Undisturbed no_callbacks;  // They would record into the wrong context.
  const Context::Scope scope(apart);
  assign(engine, of_twins);
  return std::move(rehearsal.evaluations);
}

}  // namespace kfuse::runtime
