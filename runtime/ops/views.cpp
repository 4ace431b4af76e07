// The ops that move no data.

#include "runtime/ops/define.hpp"

#include <ranges>

namespace kfuse {
namespace {

using runtime::record_view;

Tensor record_reshape(Tensor x, const Shape& shape) {
  const ir::Reshape steps = ir::infer_reshape(operation_of("reshape", x), shape);
  if (steps.first) x = record_view("reshape", *steps.first, std::move(x));
  return record_view("reshape", steps.last, std::move(x));
}

Tensor record_expand_dims(Tensor x, std::int64_t axis) {
  const ir::Operation view = ir::infer_expand_dims(operation_of("expand_dims", x), axis);
  return record_view("expand_dims", view, std::move(x));
}

Tensor record_squeeze(Tensor x, const Axes& axes) {
  const ir::Operation view = ir::infer_squeeze(operation_of("squeeze", x), axes);
  return record_view("squeeze", view, std::move(x));
}

template <class Parameter>
void reshape_gradient(Backward& back, const Tensor& x, Parameter /*how*/) {
  back.give(x, [&] { return reshape(back.g, x.shape()); });
}

const Definition reshape_op("reshape", record_reshape, reshape_gradient, Effect::view);
const Definition expand_dims_op("expand_dims", record_expand_dims, reshape_gradient, Effect::view);
const Definition squeeze_op("squeeze", record_squeeze, reshape_gradient, Effect::view);

Tensor record_permute(Tensor x, const Dims& axes) {
  const ir::Operation view = ir::infer_permute(operation_of("permute_dims", x), axes);
  return record_view("permute_dims", view, std::move(x));
}

void permute_gradient(Backward& back, const Tensor& x, const Dims& axes) {
  Dims inverse = axes;
  for (std::int64_t place = 0; const std::int64_t axis : axes) inverse[axis] = place++;
  back.give(x, [&] { return permute_dims(back.g, inverse); });
}

const Definition permute_op("permute_dims", record_permute, permute_gradient, Effect::view);

Tensor record_broadcast(Tensor x, const Shape& shape) {
  const ir::Operation view =
      ir::infer_broadcast("broadcast_to", operation_of("broadcast_to", x), shape);
  return record_view("broadcast_to", view, std::move(x));
}

void broadcast_gradient(Backward& back, const Tensor& x, const Shape& /*shape*/) {
  back.give_summed(x, [&] { return back.g; });
}

const Definition broadcast_op("broadcast_to", record_broadcast, broadcast_gradient, Effect::view);

Tensor record_flip(Tensor x, const Axes& axes) {
  const ir::Operation view = ir::infer_flip(operation_of("flip", x), axes);
  return record_view("flip", view, std::move(x));
}

void flip_gradient(Backward& back, const Tensor& x, const Axes& axes) {
  back.give(x, [&] { return flip(back.g, axes); });
}

const Definition flip_op("flip", record_flip, flip_gradient, Effect::view);

Tensor record_slice(Tensor x, const std::vector<Slice>& slices) {
  const ir::Operation view = ir::infer_slice("slice", operation_of("slice", x), slices);
  return record_view("slice", view, std::move(x));
}

void slice_gradient(Backward& back, const Tensor& x, const std::vector<Slice>& slices) {
  back.give(x,
            [&] { return slices.empty() ? back.g : slice_update(zeros_like(x), slices, back.g); });
}

const Definition slice_op("slice", record_slice, slice_gradient, Effect::view);

}  // namespace

Tensor reshape(Tensor x, const Shape& shape) { return reshape_op(std::move(x), shape); }
Tensor expand_dims(Tensor x, std::int64_t axis) { return expand_dims_op(std::move(x), axis); }
Tensor squeeze(Tensor x, const Axes& axes) { return squeeze_op(std::move(x), axes); }
Tensor permute_dims(Tensor x, const Dims& axes) { return permute_op(std::move(x), axes); }
Tensor broadcast_to(Tensor x, const Shape& shape) { return broadcast_op(std::move(x), shape); }
Tensor flip(Tensor x, const Axes& axes) { return flip_op(std::move(x), axes); }
Tensor slice(Tensor x, const std::vector<Slice>& slices) { return slice_op(std::move(x), slices); }

Tensor matrix_transpose(Tensor x) {
  const Shape& shape = operation_of("matrix_transpose", x).shape;
  if (shape.size() < 2)
    ir::fail(ErrorCode::invalid_shape,
             "matrix_transpose: shape {} is no matrix. It takes two axes or more.", shape);
  Dims axes = std::views::iota(std::size_t{0}, shape.size());
  std::swap(axes[-1], axes[-2]);
  return permute_dims(std::move(x), axes);
}

}  // namespace kfuse
