#include "ir/infer.hpp"
#include "ir/types.hpp"
#include "runtime/evaluate.hpp"
#include "runtime/record.hpp"

namespace kfuse {
namespace {

using runtime::Handles;
using runtime::Node;

/// Evaluates a tensor for the user to read, which is where a bad index is reported.
void evaluate_for_reading(Node& node) {
  runtime::ContextState& current = runtime::current_context(node.context->engine);
  runtime::evaluate_for(current, node);
  runtime::raise_index_fault(current);
}

}  // namespace

Tensor::Tensor(const Tensor& other) noexcept : node_(other.node_) {
  if (node_ != nullptr) runtime::retain(*node_, Node::handle);
}

void Tensor::release() noexcept { runtime::release({&node_, 1}, Node::handle); }

DType Tensor::dtype() const { return runtime::operation_of("dtype", *this).dtype; }
Shape Tensor::shape() const { return runtime::operation_of("shape", *this).shape; }
std::size_t Tensor::ndim() const { return runtime::operation_of("ndim", *this).shape.size(); }
std::int64_t Tensor::size() const {
  return ir::element_count(runtime::operation_of("size", *this).shape);
}
bool Tensor::is_evaluated() const { return Handles::node("is_evaluated", *this).in_memory(); }

Tensor Tensor::readable(const char* caller, DType as) const {
  Node& node = Handles::node(caller, *this);
  const ir::Operation& operation = node.operation;
  if (as != operation.dtype && as != ir::compute_type(operation.dtype)) {
    ir::fail(ErrorCode::invalid_dtype, "{}: the tensor is {}, not {}. Convert it with astype.",
             caller, name_of(operation.dtype), name_of(as));
  }
  Tensor result = *this;
  if (!ir::is_view(operation.op) || operation.op == ir::Op::contiguous) evaluate_for_reading(node);
  // A lazy view is read through a temporary: in memory of its own it could not be written through.
  if (as != operation.dtype) {
    result = runtime::record_view(caller, ir::infer_astype(operation, as), std::move(result));
  } else if (!node.in_memory() ||
             !ir::is_contiguous(operation.shape, node.current()->storage.placement.strides)) {
    result = runtime::record_contiguous(std::move(result));
  }
  evaluate_for_reading(*result.node_);
  return result;
}

void Tensor::copy_out(void* destination) const {
  const auto bytes = static_cast<std::size_t>(ir::byte_count(node_->operation));
  if (bytes == 0) return;
  // An overwrite on another thread moves the value first, and then waits for this count.
  ++node_->readers;
  node_->context->engine.backend->copy_to_host(destination,
                                               node_->current()->storage.placement.data, bytes);
  --node_->readers;
}

MemoryView Tensor::memory() const {
  Node& node = Handles::node("memory", *this);
  evaluate_for_reading(node);
  const ir::Placement& placement = node.current()->storage.placement;
  return {placement.data, node.operation.dtype, node.operation.shape, placement.strides};
}

}  // namespace kfuse
