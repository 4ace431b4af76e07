// The Engine's ways of making a tensor.

#include "ir/infer.hpp"
#include "runtime/lazy/record.hpp"

namespace kfuse {
namespace {

void check_pointer(std::string_view op, const void* data, const Shape& shape) {
  if (data == nullptr && ir::element_count(shape) > 0) {
    ir::fail(ErrorCode::invalid_argument, "{}: the data pointer is null, for shape {}", op, shape);
  }
}

Tensor borrow_memory(runtime::EngineState& engine, void* data, bool read_only,
                     const ir::Operation& operation, const Strides& strides,
                     Engine::Release release) {
  const Shape& shape = operation.shape;
  check_pointer("borrow", data, shape);
  const ir::Placement placement{static_cast<std::byte*>(data),
                                strides.empty() ? ir::contiguous_strides(shape) : strides};
  ir::check_strides("borrow", shape, placement.strides);
  runtime::ContextState& context = runtime::current_context(engine);
  const auto buffer = context.queue->borrow(ir::element_count(shape) > 0 ? placement.data : nullptr,
                                            {shape, operation.dtype, placement});
  // Without a release callback, letting go of the memory frees nothing.
  if (!release) buffer->bytes = 0;
  buffer->borrowed = true;
  buffer->read_only = read_only;
  Tensor tensor = runtime::record_input(context, operation, {buffer, placement});
  buffer->release = std::move(release);
  return tensor;
}

}  // namespace

Tensor Engine::copy_in(const void* data, std::size_t count, DType dtype, const Shape& shape) const {
  ir::check_shape("tensor", shape, dtype);
  if (static_cast<std::int64_t>(count) != ir::element_count(shape)) {
    ir::fail(ErrorCode::invalid_shape, "tensor: {} values were given, and shape {} has {} elements",
             count, shape, ir::element_count(shape));
  }
  return tensor(data, dtype, shape);
}

Tensor Engine::tensor(const void* data, DType dtype, const Shape& shape) const {
  const ir::Operation operation = ir::leaf("tensor", ir::Op::input, shape, dtype);
  check_pointer("tensor", data, shape);
  return runtime::record_copy(runtime::current_context(*state_), operation, data);
}

Tensor Engine::borrow(void* data, DType dtype, const Shape& shape, const Strides& strides,
                      Release release) const {
  return borrow_memory(*state_, data, false, ir::leaf("borrow", ir::Op::input, shape, dtype),
                       strides, std::move(release));
}

Tensor Engine::borrow(const void* data, DType dtype, const Shape& shape, const Strides& strides,
                      Release release) const {
  return borrow_memory(*state_, const_cast<void*>(data), true,
                       ir::leaf("borrow", ir::Op::input, shape, dtype), strides,
                       std::move(release));
}

}  // namespace kfuse
