// Sorts. The one op gives positions, and values are taken by those.

#include "ir/infer.hpp"
#include "runtime/lazy/record.hpp"
#include "runtime/program/capture.hpp"

namespace kfuse {
namespace {

Tensor positions(std::string_view name, Tensor x, std::int64_t axis, SortOrder order,
                 std::optional<std::int64_t> count) {
  if (runtime::capturing()) return runtime::capture(positions, name, x, axis, order, count);
  const ir::Operation& operand = runtime::operation_of(name, x);
  const ir::Operation operation =
      ir::infer_argsort(name, operand, axis, order == SortOrder::descending, count);
  if (ir::element_count(operation.shape) > 0 && operand.shape[operation.axes[0]] > 1)
    return runtime::record_op(name, operation, {&x, 1});
  runtime::ContextState& context = runtime::context_beside(name, x);
  runtime::count_trivial_op(context);
  return runtime::record_free(context, name,
                              ir::infer_full(name, operation.shape, 0, operation.dtype));
}

}  // namespace

Tensor argsort(Tensor x, std::int64_t axis, SortOrder order) {
  return positions("argsort", std::move(x), axis, order, std::nullopt);
}

Tensor sort(Tensor x, std::int64_t axis, SortOrder order) {
  Tensor indices = positions("sort", x, axis, order, std::nullopt);
  return take_along_axis(std::move(x), std::move(indices), axis);
}

TopK top_k(Tensor x, std::int64_t k, std::int64_t axis, SortOrder order) {
  const Tensor indices = positions("top_k", x, axis, order, k);
  return {take_along_axis(std::move(x), indices, axis), indices};
}

}  // namespace kfuse
