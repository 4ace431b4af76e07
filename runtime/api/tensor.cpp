#include "ir/infer.hpp"
#include "ir/types.hpp"
#include "runtime/capture/backward.hpp"
#include "runtime/capture/builder.hpp"
#include "runtime/inplace/settle.hpp"
#include "runtime/lazy/evaluate.hpp"
#include "runtime/lazy/reading.hpp"
#include "runtime/lazy/record.hpp"

#include <kfuse/detail/python.hpp>

namespace kfuse {
namespace {

using runtime::Handles;
using runtime::Node;

/// Evaluates a tensor for the user to read, which is where a bad index is reported.
void evaluate_for_reading(Node& node) {
  runtime::ContextState& current = runtime::context_beside(node);
  runtime::evaluate_for(current, node);
  runtime::raise_if_failed(current, node);
}

/// Where an evaluated node's value lies, for this thread's next work on its device to read.
const ir::Placement& place_for_reading(Node& node) {
  const runtime::Storage& storage = node.current()->storage;
  if (storage.buffer) runtime::context_beside(node).queue->will_read(storage.buffer);
  return storage.placement;
}

}  // namespace

Tensor::Tensor(const Tensor& other) noexcept : node_(other.node_) {
  if (node_ != nullptr) runtime::retain(*node_, Node::handle);
}

void Tensor::release() noexcept { runtime::release({&node_, 1}, Node::handle); }

Engine Tensor::engine() const {
  return Handles::engine(runtime::engine_of("engine", *this).shared_from_this());
}
DType Tensor::dtype() const { return runtime::operation_of("dtype", *this).dtype; }
Device Tensor::device() const { return Handles::node("device", *this).context->device; }
Shape Tensor::shape() const {
  const Node& node = Handles::node("shape", *this);
  return runtime::capturing() ? runtime::FunctionBuilder::shape_of(node) : node.operation.shape;
}
std::size_t Tensor::ndim() const { return runtime::operation_of("ndim", *this).shape.size(); }
std::int64_t Tensor::size() const {
  const Node& node = Handles::node("size", *this);
  return runtime::capturing() ? ir::element_count(shape())
                              : ir::element_count(node.operation.shape);
}
bool Tensor::is_evaluated() const { return Handles::node("is_evaluated", *this).in_memory(); }

Tensor Tensor::readable(const char* caller, DType as) const {
  Node& node = Handles::node(caller, *this);
  runtime::GradientTape::check_read(caller, node);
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
  const runtime::Reading reading({&node_, 1});
  runtime::context_beside(*node_).queue->copy_to_host(destination, place_for_reading(*node_).data,
                                                      bytes);
}

void Tensor::read(void* destination, std::size_t bytes) const {
  const ir::Operation& operation = runtime::operation_of("read", *this);
  if (std::cmp_not_equal(bytes, ir::byte_count(operation)) ||
      (destination == nullptr && bytes > 0)) {
    ir::fail(ErrorCode::invalid_argument, "read: {}{} takes {} bytes, and {} were given at {}",
             name_of(operation.dtype), operation.shape, ir::byte_count(operation), bytes,
             destination);
  }
  readable("read", operation.dtype).copy_out(destination);
}

Tensor Tensor::copy() const {
  if (Handles::node("copy", *this).follower.load() != std::thread::id())
    return detail::record_copy(*this);
  return runtime::copy_of(*this);
}

MemoryView Tensor::memory() const {
  Node& node = Handles::node("memory", *this);
  runtime::GradientTape::check_read("read", node);
  evaluate_for_reading(node);
  const ir::Placement& placement = place_for_reading(node);
  return {placement.data, node.operation.dtype, node.operation.shape, placement.strides,
          node.context->device};
}

Tensor Tensor::to_device(Device device) const {
  const Node& node = Handles::node("to_device", *this);
  if (device == node.context->device) return *this;
  runtime::ContextState& there = runtime::current_context(node.context->engine, device);
  const ir::Operation input = ir::leaf("to_device", ir::Op::input, shape(), dtype());
  if (node.context->device == Device::cpu()) {
    const Tensor ready = readable("to_device", dtype());
    const runtime::Reading reading({&ready.node_, 1});
    return runtime::record_copy(there, input, place_for_reading(*ready.node_).data);
  }
  if (device != Device::cpu()) return to_device(Device::cpu()).to_device(device);
  runtime::Storage storage = runtime::allocate(*there.queue, input.shape, input.dtype);
  readable("to_device", dtype()).copy_out(storage.placement.data);
  return runtime::record_input(there, input, std::move(storage));
}

}  // namespace kfuse
