#include "runtime/ops/define.hpp"

#include <array>

namespace kfuse {
namespace {

Tensor record_matmul(Tensor a, Tensor b) {
  constexpr std::string_view name = "matmul";
  const Shape left = runtime::operation_of(name, a).shape;
  const Shape right = runtime::operation_of(name, b).shape;
  if (left.empty() || right.empty()) {
    ir::fail(ErrorCode::invalid_shape,
             "matmul: shapes {} and {} must each have an axis. To scale, use multiply.", left,
             right);
  }
  const std::int64_t depth = right[right.size() == 1 ? 0 : right.size() - 2];
  if (left.back() != depth) {
    ir::fail(ErrorCode::invalid_shape,
             "matmul: shapes {} and {} do not fit (rows of {} against columns of {})", left, right,
             left.back(), depth);
  }
  std::array operands = {left.size() == 1 ? expand_dims(std::move(a), 0) : std::move(a),
                         right.size() == 1 ? expand_dims(std::move(b), 1) : std::move(b)};
  const ir::Operation operation = ir::infer_matmul(runtime::operation_of(name, operands[0]),
                                                   runtime::operation_of(name, operands[1]));
  Tensor result = record_product(name, operation, operands, depth > 0);
  if (left.size() == 1) result = squeeze(std::move(result), -2);
  return right.size() == 1 ? squeeze(std::move(result), -1) : result;
}

/// A matrix, with all axes but the last as its rows.
Tensor as_rows(Tensor x) {
  const Shape shape = x.shape();
  Size rows = shape.extent(0);
  for (std::size_t axis = 1; axis + 1 < shape.size(); ++axis) rows = rows * shape.extent(axis);
  return shape.size() == 2 ? x : reshape(std::move(x), {rows, shape.extent(-1)});
}

void matmul_gradient(Backward& back, const Tensor& a, const Tensor& b) {
  Tensor g = b.ndim() == 1 ? expand_dims(back.g, -1) : back.g;
  if (a.ndim() == 1) g = expand_dims(std::move(g), -2);
  back.give_summed(
      a, [&] { return matmul(g, b.ndim() == 1 ? expand_dims(b, 0) : matrix_transpose(b)); });
  back.give_summed(b, [&] {
    const Tensor left = a.ndim() == 1 ? expand_dims(a, 0) : a;
    // A weight that the whole batch shares takes one product, and not one for each and a sum.
    Tensor part = b.ndim() <= 2 ? matmul(matrix_transpose(as_rows(left)), as_rows(g))
                                : matmul(matrix_transpose(left), g);
    return b.ndim() == 1 ? squeeze(std::move(part), -1) : part;
  });
}

const Definition matmul_op("matmul", record_matmul, matmul_gradient);

}  // namespace

Tensor record_product(std::string_view name, const ir::Operation& operation,
                      std::span<Tensor> operands, bool has_terms) {
  if (has_terms) return runtime::record_op(name, operation, operands);
  runtime::ContextState& context = runtime::context_beside(name, operands[0]);
  runtime::admit(context, name, operands);
  runtime::count_trivial_op(context);
  return runtime::record_free(context, name,
                              ir::infer_full(name, operation.shape, 0, operation.dtype));
}

Tensor matmul(Tensor a, Tensor b) { return matmul_op(std::move(a), std::move(b)); }

}  // namespace kfuse
