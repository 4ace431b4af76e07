#include "ir/infer.hpp"
#include "runtime/lazy/record.hpp"
#include "runtime/program/capture.hpp"

#include <array>

namespace kfuse {

Tensor matmul(Tensor a, Tensor b) {
  if (runtime::capturing()) return runtime::capture(matmul, a, b);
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
  Tensor result;
  if (depth > 0) {
    result = runtime::record_op(name, operation, operands);
  } else {
    runtime::ContextState& context = runtime::context_beside(name, operands[0]);
    runtime::admit(context, name, operands);
    runtime::count_trivial_op(context);
    result = runtime::record_free(context, name,
                                  ir::infer_full(name, operation.shape, 0, operation.dtype));
  }
  if (left.size() == 1) result = squeeze(std::move(result), -2);
  return right.size() == 1 ? squeeze(std::move(result), -1) : result;
}

}  // namespace kfuse
