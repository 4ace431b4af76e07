#include "ir/infer.hpp"
#include "ir/types.hpp"
#include "ir/views.hpp"
#include "runtime/lazy/record.hpp"
#include "runtime/program/capture.hpp"

#include <array>

namespace kfuse {
namespace {

using ir::Op;
using runtime::capture;
using runtime::capturing;
using runtime::Handles;
using runtime::operation_of;

Tensor spread_to(std::string_view name, Tensor x, const Shape& shape) {
  if (operation_of(name, x).shape == shape) return x;
  const ir::Operation view = ir::infer_broadcast(name, operation_of(name, x), shape);
  return runtime::record_view(name, view, std::move(x));
}

Tensor tensor_like(std::string_view name, Operand values, const Tensor& x) {
  const std::optional<Scalar>& number = Handles::scalar(values);
  if (!number) return std::move(Handles::tensor(values));
  return runtime::record_free(runtime::context_beside(name, x), name,
                              ir::infer_full(name, {}, *number, x.dtype()));
}

/// The indices have as many axes as `x`.
Tensor record_scatter(std::string_view name, Op op, Tensor x, Tensor indices, Tensor values,
                      std::size_t axis) {
  // As in any other sum, only the total is rounded to 16 bits.
  if (const DType dtype = x.dtype(); op == Op::scatter_add && ir::is_half(dtype)) {
    Tensor totals = astype(std::move(x), DType::float32);
    return astype(
        record_scatter(name, op, std::move(totals), std::move(indices), std::move(values), axis),
        dtype);
  }
  Shape changed = x.shape();
  changed[axis] = indices.shape()[axis];
  const ir::Operation operation = ir::infer_scatter(name, op, operation_of(name, x),
                                                    operation_of(name, indices), changed, axis);
  std::array operands = {std::move(x), spread_to(name, std::move(indices), changed),
                         spread_to(name, std::move(values), changed)};
  if (ir::element_count(changed) > 0) return runtime::record_op(name, operation, operands);
  runtime::count_trivial_op(runtime::context_beside(name, operands[0]));
  return runtime::record_contiguous(std::move(operands[0]));
}

Tensor scatter_elements(Op op, Tensor x, Tensor indices, Operand values, std::int64_t axis) {
  if (capturing()) return capture(scatter_elements, op, x, indices, values, axis);
  const std::string_view name = ir::info(op).name;
  const Shape shape = operation_of(name, x).shape;
  const std::size_t along = ir::normalize_axis(name, axis, shape);
  if (operation_of(name, indices).shape.size() != shape.size()) {
    ir::fail(ErrorCode::invalid_shape, "{}: indices of shape {} need as many axes as x of shape {}",
             name, indices.shape(), shape);
  }
  Tensor given = tensor_like(name, std::move(values), x);
  return record_scatter(name, op, std::move(x), std::move(indices), std::move(given), along);
}

Tensor scatter_slices(Op op, Tensor x, Tensor indices, Operand values, std::int64_t axis) {
  if (capturing()) return capture(scatter_slices, op, x, indices, values, axis);
  const std::string_view name = op == Op::scatter ? "index_put" : "index_add";
  const Shape shape = operation_of(name, x).shape;
  const std::size_t along = ir::normalize_axis(name, axis, shape);
  Shape picked(std::span(shape.begin(), along));
  for (const std::int64_t extent : operation_of(name, indices).shape) picked.push_back(extent);
  for (std::size_t i = along + 1; i < shape.size(); ++i) picked.push_back(shape[i]);
  Shape changed = shape;
  Shape line = shape;
  for (std::size_t i = 0; i < shape.size(); ++i) line[i] = 1;
  line[along] = changed[along] = indices.size();
  Tensor given = spread_to(name, tensor_like(name, std::move(values), x), picked);
  return record_scatter(name, op, std::move(x), reshape(std::move(indices), line),
                        reshape(std::move(given), changed), along);
}

}  // namespace

Tensor scatter(Tensor x, Tensor indices, Operand values, std::int64_t axis) {
  return scatter_elements(Op::scatter, std::move(x), std::move(indices), std::move(values), axis);
}

Tensor scatter_add(Tensor x, Tensor indices, Operand values, std::int64_t axis) {
  return scatter_elements(Op::scatter_add, std::move(x), std::move(indices), std::move(values),
                          axis);
}

Tensor index_put(Tensor x, Tensor indices, Operand values, std::int64_t axis) {
  return scatter_slices(Op::scatter, std::move(x), std::move(indices), std::move(values), axis);
}

Tensor index_add(Tensor x, Tensor indices, Operand values, std::int64_t axis) {
  return scatter_slices(Op::scatter_add, std::move(x), std::move(indices), std::move(values), axis);
}

}  // namespace kfuse
