#include "runtime/ops/define.hpp"

#include <array>

namespace kfuse {
namespace {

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

template <Op op>
Tensor scatter_elements(Tensor x, Tensor indices, Operand values, std::int64_t axis) {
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

template <Op op>
Tensor scatter_slices(Tensor x, Tensor indices, Operand values, std::int64_t axis) {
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

template <Op op>
void elements_gradient(Backward& back, const Tensor& x, const Tensor& indices,
                       const Operand& values, std::int64_t axis) {
  back.give(x, [&] { return op == Op::scatter ? scatter(back.g, indices, 0, axis) : back.g; });
  back.give_summed(values, [&] {
    Tensor picked = take_along_axis(back.g, indices, axis);
    if (op == Op::scatter_add) return picked;
    // Of the values that go to one place, only the last counts.
    Tensor turns = x.engine().arange(extent(indices, axis));
    while (turns.ndim() + place_of(axis, x.ndim()) < x.ndim()) turns = expand_dims(turns, -1);
    const Tensor last = scatter(x.engine().full(x.shape(), 0), indices, turns, axis);
    return where(take_along_axis(last, indices, axis) == turns, std::move(picked), 0);
  });
}

template <Op op>
void slices_gradient(Backward& back, const Tensor& x, const Tensor& indices, const Operand& values,
                     std::int64_t axis) {
  back.give(x, [&] { return op == Op::scatter ? index_put(back.g, indices, 0, axis) : back.g; });
  back.give_summed(values, [&] {
    Tensor picked = take(back.g, indices, axis);
    if (op == Op::scatter_add) return picked;
    const Tensor turns =
        reshape(x.engine().arange(extent(reshape(indices, {-1}), 0)), indices.shape());
    Tensor is_last =
        take(index_put(x.engine().full(extent(x, axis), 0), indices, turns), indices) == turns;
    for (std::size_t i = place_of(axis, x.ndim()) + 1; i < x.ndim(); ++i)
      is_last = expand_dims(is_last, -1);
    return where(std::move(is_last), std::move(picked), 0);
  });
}

const Definition scatter_op("scatter", scatter_elements<Op::scatter>,
                            elements_gradient<Op::scatter>);
const Definition scatter_add_op("scatter_add", scatter_elements<Op::scatter_add>,
                                elements_gradient<Op::scatter_add>);
const Definition index_put_op("index_put", scatter_slices<Op::scatter>,
                              slices_gradient<Op::scatter>);
const Definition index_add_op("index_add", scatter_slices<Op::scatter_add>,
                              slices_gradient<Op::scatter_add>);

}  // namespace

Tensor scatter(Tensor x, Tensor indices, Operand values, std::int64_t axis) {
  return scatter_op(std::move(x), std::move(indices), std::move(values), axis);
}

Tensor scatter_add(Tensor x, Tensor indices, Operand values, std::int64_t axis) {
  return scatter_add_op(std::move(x), std::move(indices), std::move(values), axis);
}

Tensor index_put(Tensor x, Tensor indices, Operand values, std::int64_t axis) {
  return index_put_op(std::move(x), std::move(indices), std::move(values), axis);
}

Tensor index_add(Tensor x, Tensor indices, Operand values, std::int64_t axis) {
  return index_add_op(std::move(x), std::move(indices), std::move(values), axis);
}

}  // namespace kfuse
