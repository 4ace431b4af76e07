#include "runtime/lazy/context.hpp"

#include "runtime/lazy/engine_state.hpp"
#include "runtime/lazy/handles.hpp"
#include "runtime/lazy/workspace.hpp"

namespace kfuse::runtime {
namespace {

constexpr std::int64_t max_free_nodes = 4096;

}  // namespace

ContextState::ContextState(EngineState& owner, std::uint64_t index, Device where, Purpose use)
    : engine(owner),
      device(where),
      purpose(use),
      backend(owner.devices.open(where)),
      queue(backend.make_queue()),
      next_serial_(index << 48) {}

ContextState::~ContextState() {
  while (free_nodes_ != nullptr) delete std::exchange(free_nodes_, free_nodes_->next_free);
}

void ContextState::abandon_others_evaluations() {
  for (const std::unique_ptr<Workspace>& space : workspaces) {
    if (space->runner == std::thread::id{} || space->runner == std::this_thread::get_id()) continue;
    space->set_runner({});
    --evaluations;
  }
  std::construct_at(&finished);  // It would wait for its old waiters.
}

Node& ContextState::new_node(const ir::Operation& operation, std::size_t operand_count) {
  if (free_nodes_ == nullptr) {
    free_nodes_ = new Node;
    ++free_count_;
  }
  free_nodes_->operands.reserve(operand_count);
  if (ir::is_view(operation.op)) free_nodes_->aliasing.reserve();
  free_nodes_->label = profiling::LabelScope::current();
  Node* node = std::exchange(free_nodes_, free_nodes_->next_free);
  --free_count_;
  if (live_nodes_++ == 0) hold_ = engine.shared_from_this();
  node->references.store(Node::handle, std::memory_order_relaxed);
  node->context = this;
  node->serial = next_serial_++;
  node->operation = operation;
  // Else a check of this shape would hold a Program to the example's extents.
  node->operation.shape = SizeHandles::with_origin(operation.shape, 0);
  return *node;
}

std::shared_ptr<EngineState> ContextState::recycle(Node& node) noexcept {
  if (free_count_ == max_free_nodes) {
    delete &node;
  } else {
    // Field by field, so that the vectors keep their capacity.
    node.evaluated.store(false, std::memory_order_relaxed);
    node.operands.clear();
    node.counted = node.has_run = node.is_copy = false;
    node.was_argument.store(false, std::memory_order_relaxed);
    node.is_superseded.store(false, std::memory_order_relaxed);
    node.assigned = nullptr;
    node.moved_to.store(nullptr, std::memory_order_relaxed);
    node.aliasing.reset();
    node.next_free = std::exchange(free_nodes_, &node);
    ++free_count_;
  }
  return --live_nodes_ == 0 ? std::move(hold_) : nullptr;
}

void ContextState::unlist(Node& node) noexcept {
  aliases.remove(node);
  if (std::exchange(node.pending, false)) --pending_count;
  if (node.operation.op == ir::Op::external_result && !node.operands.empty()) {
    node.operands[0]->call->results[static_cast<std::size_t>(node.operation.bits)] = nullptr;
  }
}

void ContextState::add_alias(Node& node) noexcept {
  aliases.add(node);
  engine.activate(*this);
}

void ContextState::mark_run(Node& node) noexcept {
  node.has_run = true;
  if (!node.pending) return;
  unlist(node);
  resting.push_back(node);
}

void ContextState::give_memory(Node& node, Storage storage, std::vector<Node*>& dropped) {
  dropped.insert(dropped.end(), node.operands.begin(), node.operands.end());
  unlist(node);
  node.operands.clear();
  node.storage = std::move(storage);
  if (!node.aliasing.is_owner()) add_alias(node);
  node.evaluated.store(true, std::memory_order_release);
}

fusion::FusionStats& ContextState::stats() const {
  return tracer != nullptr ? tracer->stats : engine.stats;
}

const FusionConfig& ContextState::config() {
  if (const std::uint64_t version = engine.config_version(); version != config_version_) {
    config_ = engine.config();
    config_version_ = version;
  }
  return config_;
}

void raise_index_fault(ContextState& context) {
  const ir::IndexFault latest = context.queue->fault(true);
  const std::lock_guard lock(context.mutex);
  ir::IndexFault fault = std::exchange(context.fault, {});
  if (fault.raised == 0) fault = latest;
  if (fault.raised != 0) raise(fault);
}

void raise_if_failed(ContextState& reader, Node& node) {
  const std::shared_ptr<jit::Buffer>& buffer = node.current()->storage.buffer;
  ir::IndexFault fault;
  if (buffer && buffer->failure.is_possible()) {
    reader.queue->will_read(buffer);
    reader.queue->drain();
    fault = buffer->failure.found();
  }
  if (fault.raised == 0) {
    // No result knows of the kernels that a host's graph launches.
    if (reader.queue->has_captured_checks()) raise_index_fault(reader);
    return;
  }
  std::ignore = reader.queue->fault(true);
  const std::lock_guard lock(reader.mutex);
  reader.fault = {};
  raise(fault);
}

}  // namespace kfuse::runtime
