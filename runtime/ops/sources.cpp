// The tensors that are computed from their own positions.

#include "runtime/ops/define.hpp"

namespace kfuse {
namespace {

Tensor record_full(const Engine& engine, const Shape& shape, Scalar value,
                   std::optional<DType> dtype) {
  return runtime::record_free(runtime::current_context(Handles::state(engine)), "full",
                              ir::infer_full("full", shape, value, dtype.value_or(value.dtype())));
}

Tensor record_arange(const Engine& engine, Scalar start, Scalar stop, Scalar step,
                     std::optional<DType> dtype) {
  const ir::Operation operation = ir::infer_arange(start, stop, step, dtype);
  std::array operands = {engine.full({}, start, operation.operand_dtype),
                         engine.full({}, step, operation.operand_dtype)};
  return runtime::record_free(runtime::current_context(Handles::state(engine)), "arange", operation,
                              operands);
}

const Definition full_op("full", record_full, nullptr);
const Definition arange_op("arange", record_arange, nullptr);

}  // namespace

Tensor Engine::full(const Shape& shape, Scalar value, std::optional<DType> dtype) const {
  return full_op(*this, shape, value, dtype);
}

Tensor Engine::arange(Scalar start, Scalar stop, Scalar step, std::optional<DType> dtype) const {
  return arange_op(*this, start, stop, step, dtype);
}

}  // namespace kfuse
