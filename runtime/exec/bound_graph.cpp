#include "runtime/exec/bound_graph.hpp"

#include "ir/fail.hpp"

namespace kfuse::runtime {

Storage allocate(jit::Queue& queue, const Shape& shape, DType dtype) {
  const auto bytes = static_cast<std::size_t>(ir::element_count(shape)) * size_of(dtype);
  Storage storage{nullptr, {nullptr, ir::contiguous_strides(shape)}};
  if (bytes == 0) return storage;
  storage.buffer = queue.allocate(bytes);
  storage.placement.data = storage.buffer->data;
  return storage;
}

void require_function(const ExternalOp& op, Device device) {
  if (function_for(op, device)) return;
  ir::fail(ErrorCode::invalid_argument, "{}: the external op has no function for {}", op.name,
           device == Device::cpu() ? "the CPU" : "CUDA");
}

}  // namespace kfuse::runtime
