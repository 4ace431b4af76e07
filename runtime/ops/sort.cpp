// Sorts. The one op gives positions, and values are taken by those.

#include "runtime/ops/define.hpp"

namespace kfuse {

template <>
inline constexpr std::array<std::string_view, 2> runtime::words_for<SortOrder> = {"ascending",
                                                                                  "descending"};

namespace {

Tensor positions(std::string_view name, Tensor x, std::int64_t axis, SortOrder order,
                 std::optional<std::int64_t> count) {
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

Tensor record_argsort(Tensor x, std::int64_t axis, SortOrder order, std::optional<std::int64_t> k) {
  return positions(k ? "top_k" : "argsort", std::move(x), axis, order, k);
}

const Definition argsort_op("argsort", record_argsort, nullptr);

}  // namespace

Tensor argsort(Tensor x, std::int64_t axis, SortOrder order) {
  return argsort_op(std::move(x), axis, order, std::nullopt);
}

Tensor sort(Tensor x, std::int64_t axis, SortOrder order) {
  {
    const runtime::Capture::Switch unheard;  // So that an error has this op's name.
    ir::infer_argsort("sort", operation_of("sort", x), axis, false, std::nullopt);
  }
  Tensor indices = argsort(x, axis, order);
  return take_along_axis(std::move(x), std::move(indices), axis);
}

TopK top_k(Tensor x, std::int64_t k, std::int64_t axis, SortOrder order) {
  const Tensor indices = argsort_op(x, axis, order, k);
  return {take_along_axis(std::move(x), indices, axis), indices};
}

}  // namespace kfuse
