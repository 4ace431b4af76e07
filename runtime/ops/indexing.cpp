// The ops that become index arithmetic in the kernel that uses them.

#include "runtime/ops/define.hpp"

#include <array>

namespace kfuse {
namespace {

using runtime::record_view;

Tensor record_concat(std::vector<Tensor> tensors, std::int64_t axis) {
  std::vector<const ir::Operation*> parts;
  parts.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    parts.push_back(
        &Handles::node("concat", tensor, *Handles::node("concat", tensors[0]).context).operation);
  }
  const ir::Operation operation = ir::infer_concat(parts, axis);
  if (ir::element_count(operation.shape) > 0) {
    std::erase_if(tensors, [](const Tensor& tensor) { return tensor.size() == 0; });
  }
  return runtime::record_op("concat", operation, tensors);
}

void concat_gradient(Backward& back, const std::vector<Tensor>& tensors, std::int64_t axis) {
  Size start = 0;
  for (const Tensor& part : tensors) {
    const Size stop = start + extent(part, axis);
    back.give(part, [&] { return part_along(back.g, place_of(axis, part.ndim()), {start, stop}); });
    start = stop;
  }
}

const Definition concat_op("concat", record_concat, concat_gradient);

Tensor record_stack(std::vector<Tensor> tensors, std::int64_t axis) {
  constexpr std::string_view name = "stack";
  if (tensors.empty()) ir::fail(ErrorCode::invalid_argument, "stack: it takes one tensor or more");
  const runtime::ContextState& context = *Handles::node(name, tensors[0]).context;
  const Shape shape = tensors[0].shape();
  for (std::size_t i = 1; i < tensors.size(); ++i) {
    const Shape& other = Handles::node(name, tensors[i], context).operation.shape;
    if (other == shape) continue;
    ir::fail(ErrorCode::invalid_shape,
             "stack: tensor {} has shape {}, and the first has {}. To join along an axis that they "
             "have, use concat.",
             i, other, shape);
  }
  const auto rank = static_cast<std::int64_t>(shape.size());
  if (shape.size() == max_rank)
    ir::fail(ErrorCode::invalid_shape, "stack: shape {} already has the most axes allowed", shape);
  if (axis < -rank - 1 || axis > rank) {
    ir::fail(ErrorCode::invalid_axis, "stack: axis {} is outside [{}, {}] for shape {}", axis,
             -rank - 1, rank, shape);
  }
  for (Tensor& tensor : tensors) tensor = expand_dims(std::move(tensor), axis);
  return concat(std::move(tensors), axis);
}

void stack_gradient(Backward& back, const std::vector<Tensor>& tensors, std::int64_t axis) {
  const std::size_t along = place_of(axis, back.g.ndim());
  for (std::size_t i = 0; i < tensors.size(); ++i)
    back.give(tensors[i], [&] { return squeeze(part_along(back.g, along, {i, i + 1}), along); });
}

const Definition stack_op("stack", record_stack, stack_gradient);

Tensor record_slice_update(Tensor x, const std::vector<Slice>& slices, Operand update) {
  constexpr std::string_view name = "slice_update";
  runtime::ContextState& context = runtime::context_beside(name, x);
  ir::Operation operation = ir::infer_slice(name, operation_of(name, x), slices);
  const Shape window = std::exchange(operation.shape, x.shape());
  operation.op = ir::Op::slice_update;
  Tensor value = std::move(Handles::tensor(update));
  if (const std::optional<Scalar>& scalar = Handles::scalar(update)) {
    value =
        runtime::record_free(context, name, ir::infer_full(name, window, *scalar, operation.dtype));
  } else if (Handles::node(name, value, context).operation.shape != window) {
    const ir::Operation view = ir::infer_broadcast(name, operation_of(name, value), window);
    value = record_view(name, view, std::move(value));
  }
  if (ir::element_count(window) == 0) {
    runtime::count_trivial_op(context);
    return runtime::record_contiguous(std::move(x));
  }
  std::array operands = {std::move(x), std::move(value)};
  return runtime::record_op(name, operation, operands);
}

void slice_update_gradient(Backward& back, const Tensor& x, const std::vector<Slice>& slices,
                           const Operand& update) {
  back.give(x, [&] { return slice_update(back.g, slices, 0); });
  back.give_summed(update, [&] { return slice(back.g, slices); });
}

const Definition slice_update_op("slice_update", record_slice_update, slice_update_gradient);

Tensor record_take(Tensor x, Tensor indices, std::optional<std::int64_t> axis) {
  constexpr std::string_view name = "take";
  const ir::Operation& from = operation_of(name, x);
  if (!axis && from.shape.size() != 1)
    ir::fail(ErrorCode::invalid_axis, "take: shape {} needs an axis", from.shape);
  const ir::Operation operation =
      ir::infer_take(from, operation_of(name, indices), axis.value_or(0));
  std::array operands = {std::move(x), std::move(indices)};
  return runtime::record_op(name, operation, operands);
}

void take_gradient(Backward& back, const Tensor& x, const Tensor& indices,
                   const std::optional<std::int64_t>& axis) {
  back.give(x, [&] { return index_add(zeros_like(x), indices, back.g, axis.value_or(0)); });
}

const Definition take_op("take", record_take, take_gradient);

Tensor record_take_along_axis(Tensor x, Tensor indices, std::int64_t axis) {
  constexpr std::string_view name = "take_along_axis";
  const ir::Operation operation =
      ir::infer_take_along_axis(operation_of(name, x), operation_of(name, indices), axis);
  std::array operands = {std::move(x), std::move(indices)};
  return runtime::record_op(name, operation, operands);
}

void take_along_axis_gradient(Backward& back, const Tensor& x, const Tensor& indices,
                              std::int64_t axis) {
  const Shape spread = spliced(back.g.shape(), place_of(axis, x.ndim()), 1, extent(x, axis));
  back.give_summed(x, [&] { return scatter_add(zeros_like(x, spread), indices, back.g, axis); });
}

const Definition take_along_axis_op("take_along_axis", record_take_along_axis,
                                    take_along_axis_gradient);

}  // namespace

Tensor concat(std::vector<Tensor> tensors, std::int64_t axis) {
  return concat_op(std::move(tensors), axis);
}

Tensor stack(std::vector<Tensor> tensors, std::int64_t axis) {
  return stack_op(std::move(tensors), axis);
}

Tensor slice_update(Tensor x, const std::vector<Slice>& slices, Operand update) {
  return slice_update_op(std::move(x), slices, std::move(update));
}

Tensor take(Tensor x, Tensor indices, std::optional<std::int64_t> axis) {
  return take_op(std::move(x), std::move(indices), axis);
}

Tensor take_along_axis(Tensor x, Tensor indices, std::int64_t axis) {
  return take_along_axis_op(std::move(x), std::move(indices), axis);
}

}  // namespace kfuse
