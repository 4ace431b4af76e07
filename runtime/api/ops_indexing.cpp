#include "ir/infer.hpp"
#include "ir/views.hpp"
#include "runtime/lazy/record.hpp"
#include "runtime/program/capture.hpp"

#include <array>
#include <ranges>

namespace kfuse {

using runtime::capture;
using runtime::capturing;
using runtime::Handles;
using runtime::operation_of;
using runtime::record_view;

Tensor reshape(Tensor x, const Shape& shape) {
  if (capturing()) return capture(reshape, x, shape);
  const ir::Reshape steps = ir::infer_reshape(operation_of("reshape", x), shape);
  if (steps.first) x = record_view("reshape", *steps.first, std::move(x));
  return record_view("reshape", steps.last, std::move(x));
}

Tensor permute_dims(Tensor x, const Dims& axes) {
  if (capturing()) return capture(permute_dims, x, axes);
  const ir::Operation view = ir::infer_permute(operation_of("permute_dims", x), axes);
  return record_view("permute_dims", view, std::move(x));
}

Tensor matrix_transpose(Tensor x) {
  const Shape& shape = operation_of("matrix_transpose", x).shape;
  if (shape.size() < 2)
    ir::fail(ErrorCode::invalid_shape,
             "matrix_transpose: shape {} is no matrix. It takes two axes or more.", shape);
  Dims axes = std::views::iota(std::size_t{0}, shape.size());
  std::swap(axes[-1], axes[-2]);
  return permute_dims(std::move(x), axes);
}

Tensor broadcast_to(Tensor x, const Shape& shape) {
  if (capturing()) return capture(broadcast_to, x, shape);
  const ir::Operation view =
      ir::infer_broadcast("broadcast_to", operation_of("broadcast_to", x), shape);
  return record_view("broadcast_to", view, std::move(x));
}

Tensor expand_dims(Tensor x, std::int64_t axis) {
  if (capturing()) return capture(expand_dims, x, axis);
  const ir::Operation view = ir::infer_expand_dims(operation_of("expand_dims", x), axis);
  return record_view("expand_dims", view, std::move(x));
}

Tensor squeeze(Tensor x, const Axes& axes) {
  if (capturing()) return capture(squeeze, x, axes);
  const ir::Operation view = ir::infer_squeeze(operation_of("squeeze", x), axes);
  return record_view("squeeze", view, std::move(x));
}

Tensor flip(Tensor x, const Axes& axes) {
  if (capturing()) return capture(flip, x, axes);
  const ir::Operation view = ir::infer_flip(operation_of("flip", x), axes);
  return record_view("flip", view, std::move(x));
}

Tensor slice(Tensor x, const std::vector<Slice>& slices) {
  if (capturing()) return capture(slice, x, slices);
  const ir::Operation view = ir::infer_slice("slice", operation_of("slice", x), slices);
  return record_view("slice", view, std::move(x));
}

Tensor concat(std::vector<Tensor> tensors, std::int64_t axis) {
  if (capturing()) return capture(concat, tensors, axis);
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

Tensor stack(std::vector<Tensor> tensors, std::int64_t axis) {
  if (capturing()) return capture(stack, tensors, axis);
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

Tensor slice_update(Tensor x, const std::vector<Slice>& slices, Operand update) {
  if (capturing()) return capture(slice_update, x, slices, update);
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

Tensor take(Tensor x, Tensor indices, std::optional<std::int64_t> axis) {
  if (capturing()) return capture(take, x, indices, axis);
  constexpr std::string_view name = "take";
  const ir::Operation& from = operation_of(name, x);
  if (!axis && from.shape.size() != 1)
    ir::fail(ErrorCode::invalid_axis, "take: shape {} needs an axis", from.shape);
  const ir::Operation operation =
      ir::infer_take(from, operation_of(name, indices), axis.value_or(0));
  std::array operands = {std::move(x), std::move(indices)};
  return runtime::record_op(name, operation, operands);
}

Tensor take_along_axis(Tensor x, Tensor indices, std::int64_t axis) {
  if (capturing()) return capture(take_along_axis, x, indices, axis);
  constexpr std::string_view name = "take_along_axis";
  const ir::Operation operation =
      ir::infer_take_along_axis(operation_of(name, x), operation_of(name, indices), axis);
  std::array operands = {std::move(x), std::move(indices)};
  return runtime::record_op(name, operation, operands);
}

}  // namespace kfuse
