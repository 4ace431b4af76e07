#include "runtime/lazy/record.hpp"

#include "ir/views.hpp"
#include "runtime/lazy/evaluate.hpp"
#include "runtime/lazy/updates.hpp"

namespace kfuse::runtime {
namespace {

/// Hold the context's mutex.
bool has_too_much_pending(ContextState& context) {
  if (context.programs_recording > 0) return false;
  return context.pending_count > context.config().max_pending_ops ||
         context.held_memory.is_excessive(context.pending, context.pending_count);
}

void note_view(Node& view, const Node& base) {
  // A contiguous node is a value in its own right, wherever it ends up lying.
  if (view.operation.op == ir::Op::contiguous) return;
  const bool repeats =
      (view.operation.op == ir::Op::broadcast || view.operation.op == ir::Op::window) &&
      ir::element_count(view.operation.shape) > ir::element_count(base.operation.shape);
  view.aliasing.take_view(view.serial, base.aliasing, base.moved_to != nullptr, repeats);
}

/// Puts a view of memory straight into that memory, if strides can describe it.
bool place(ContextState& context, Node& view, const Node& base) {
  if (!base.in_memory() || base.aliasing.is_guest() || !view.aliasing.has_base()) return false;
  const std::optional<ir::Placement> placement =
      ir::place_view(view.operation, base.operation.shape, base.storage.placement);
  if (!placement) return false;

  std::vector<Node*> no_edges;
  view.aliasing.place();
  context.give_memory(view, {base.storage.buffer, *placement}, no_edges);
  return true;
}

}  // namespace

void refuse_if_followed_elsewhere(std::string_view op, const Node& node) {
  const std::thread::id follower = node.follower.load(std::memory_order_relaxed);
  if (follower == std::thread::id() || follower == std::this_thread::get_id()) return;
  ir::fail(ErrorCode::invalid_argument,
           "{}: the {}{} is being differentiated on another thread, which would lose this part of "
           "the gradient. Keep the function on one thread, or pass on stop_gradient of it.",
           op, name_of(node.operation.dtype), node.operation.shape);
}

void admit(ContextState& context, std::string_view op, std::span<const Tensor> operands) {
  for (const Tensor& operand : operands)
    refuse_if_followed_elsewhere(op, Handles::node(op, operand, context));
  for (const Tensor& operand : operands) {
    Node& node = Handles::node(op, operand);
    if (node.context == &context || node.in_memory()) continue;
    const Yielding yielding(context.engine);
    evaluate_for(context, node);
  }
}

void finish_last_step(ContextState& context, std::span<const Tensor> operands) {
  std::int64_t of_next_step = 0;
  {
    const std::lock_guard lock(context.mutex);
    const auto is_updated = [](const Tensor& each) {
      return is_updated_state(Handles::node("", each));
    };
    if (context.programs_recording > 0 || context.evaluations > 0 ||
        !context.config().fuse_by_cost || std::ranges::none_of(operands, is_updated))
      return;
    // An optimizer's zeros are the loop's first state, though nothing may have been evaluated yet.
    context.first_new_serial = context.take_serials(0);
    // What has been recorded since the last update is the next step's, as the scaling is in
    // `0.1 * transpose(x) @ (x @ w)`. Running it now would store it.
    std::uint64_t last_of_step = 0;
    context.pending.for_each([&](const Node& node) {
      const bool is_of_step = continues_step(node, last_of_step);
      if (is_of_step) last_of_step = node.serial;
      of_next_step = is_of_step ? 0 : of_next_step + 1;
    });
  }
  const Yielding yielding(context.engine);
  run_pending(context, 0, of_next_step);
}

Node& add_node(ContextState& context, const ir::Operation& operation, std::span<Tensor> operands) {
  Node& node = context.new_node(operation, operands.size());
  if (ir::element_count(operation.shape) == 0) {
    node.storage.placement = {nullptr, ir::contiguous_strides(operation.shape)};
    node.evaluated.store(true, std::memory_order_release);
    return node;
  }
  if (ir::is_view(operation.op)) {
    Node& base = Handles::node("", operands[0]);
    note_view(node, base);
    if (place(context, node, *base.current())) return node;
  }
  for (Tensor& operand : operands) {
    // Looked up under the mutex, so that an overwrite on another thread either has moved the
    // operand already or will find this node.
    Node* source = Handles::node("", operand).current();
    node.operands.push_back(source);
    context.held_memory.note(*source);
    const bool moved = source != &Handles::node("", operand);
    retain(*source, moved ? Node::edge : Node::edge - Node::handle);
    if (!moved) Handles::take(operand);
  }
  node.follows_costly = follows_costly_op(node);
  if (ir::kind_of(operation.op) != ir::OpKind::source) context.resting.push_back(node);
  return node;
}

bool count_op(ContextState& context, Node& node) {
  if (node.in_memory() || context.purpose == Purpose::capture) {
    count_trivial_op(context);
    return false;
  }
  NodeList::remove(node);
  context.pending.push_back(node);
  node.counted = node.pending = true;
  ++context.pending_count;
  context.stats().add(&FusionStatsSnapshot::operations_recorded);
  return !context.config().enabled || has_too_much_pending(context);
}

void count_trivial_op(const ContextState& context) {
  if (context.purpose == Purpose::capture) return;
  context.stats().add(&FusionStatsSnapshot::operations_recorded);
  context.stats().add(&FusionStatsSnapshot::immediate_executions);
}

void run_due(ContextState& context, Node& newest) {
  const Yielding yielding(context.engine);
  std::unique_lock lock(context.mutex);
  const FusionConfig config = context.config();
  // An op recorded by a callback cannot wait for the evaluation that made the call.
  const bool busy = context.evaluations > 0;
  // If there are not too many ops, they hold too much memory. The newest may yet fuse with more.
  const std::int64_t remaining =
      context.pending_count > config.max_pending_ops ? config.max_pending_ops / 2 : 1;
  lock.unlock();
  if (!config.enabled) {
    evaluate(newest);
  } else if (!busy) {
    run_pending(context, remaining);
  }
}

Tensor record_together(ContextState& context, const std::function<Tensor()>& record) {
  Tensor result = [&] {
    const NoFlush no_flush(context);
    return record();
  }();
  std::unique_lock lock(context.mutex);
  const bool due = has_too_much_pending(context);
  lock.unlock();
  if (due) run_due(context, Handles::node("", result));
  return result;
}

Tensor record_op(std::string_view op, const ir::Operation& operation, std::span<Tensor> operands) {
  ContextState& context = context_beside(op, operands[0]);
  const HostTime time(context.engine, HostTime::recording);
  admit(context, op, operands);
  if (takes_state(operation.op)) finish_last_step(context, operands);
  Tensor result;
  bool due = false;
  {
    const std::lock_guard lock(context.mutex);
    Node& node = add_node(context, operation, operands);
    result = Handles::adopt(node);
    due = count_op(context, node);
  }
  for (Tensor& operand : operands) operand = {};
  if (due) run_due(context, Handles::node(op, result));
  return result;
}

Tensor record_free(ContextState& context, std::string_view op, const ir::Operation& operation,
                   std::span<Tensor> operands) {
  const HostTime time(context.engine, HostTime::recording);
  admit(context, op, operands);
  const std::lock_guard lock(context.mutex);
  return Handles::adopt(add_node(context, operation, operands));
}

Tensor record_view(std::string_view op, const ir::Operation& operation, Tensor base) {
  Tensor consumed = std::move(base);
  return record_free(context_beside(op, consumed), op, operation, {&consumed, 1});
}

Tensor record_contiguous(Tensor base) {
  const ir::Operation operation = ir::infer_contiguous(operation_of("contiguous", base));
  return record_view("contiguous", operation, std::move(base));
}

Tensor record_input(ContextState& context, const ir::Operation& operation, Storage storage) {
  const std::lock_guard lock(context.mutex);
  Node& node = context.new_node(operation);
  node.storage = std::move(storage);
  node.evaluated.store(true, std::memory_order_release);
  return Handles::adopt(node);
}

Tensor record_copy(ContextState& context, const ir::Operation& operation, const void* data) {
  Storage storage = allocate(*context.queue, operation.shape, operation.dtype);
  if (storage.buffer)
    context.queue->copy_from_host(storage.buffer->data, data, storage.buffer->bytes);
  return record_input(context, operation, std::move(storage));
}

}  // namespace kfuse::runtime
