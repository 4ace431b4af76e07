#include "tests/support/replay.hpp"

#include "ir/types.hpp"
#include "runtime/selection/op_list.hpp"

#include <kfuse/detail/op_lists.hpp>
#include <kfuse/ops.hpp>

#include <gtest/gtest.h>

namespace kfuse::test {
namespace {

using experimental::Op;
using Tensors = std::vector<Tensor>;

std::vector<Slice> slices_of(const Op& op, const Shape& window) {
  std::vector<Slice> slices;
  for (std::size_t axis = 0; axis < window.size(); ++axis) {
    const std::int64_t stop = op.starts[axis] + window[axis] * op.steps[axis];
    slices.push_back(
        {op.starts[axis], stop < 0 ? std::nullopt : std::optional(stop), op.steps[axis]});
  }
  return slices;
}

Scalar number_of(const Op& op) {
  if (op.dtype == DType::uint64) return static_cast<std::uint64_t>(op.integer);
  return ir::is_float(op.dtype) ? Scalar(op.real) : Scalar(op.integer);
}

Tensor normalize(const Op& op, const Tensors& in) {
  const auto optional = [&](std::size_t i) {
    return i < in.size() && in[i].ndim() > 0 ? std::optional(in[i]) : std::nullopt;
  };
  const auto eps = astype(in[1], DType::float64).item<double>();
  return op.name == std::string_view("rms_norm") ? rms_norm(in[0], optional(2), eps)
                                                 : layer_norm(in[0], optional(2), optional(3), eps);
}

Tensor move_elements(const Op& op, const Tensors& in) {
  const std::string_view name = op.name;
  if (name == "reshape") return reshape(in[0], op.shape);
  if (name == "permute_dims") return permute_dims(in[0], op.axes);
  if (name == "broadcast_to") return broadcast_to(in[0], op.shape);
  if (name == "slice") return slice(in[0], slices_of(op, op.shape));
  if (name == "slice_update") return slice_update(in[0], slices_of(op, in[1].shape()), in[1]);
  if (name == "sliding_window") return sliding_window(in[0], op.shape.back(), op.axes[0], 1);
  if (name == "concat") return concat(in, op.axes[0]);
  throw std::runtime_error("no such op: " + std::string(name));
}

/// A number beside 16-bit floats may be float32, which a tensor with no axes would not stay.
Tensor in_one_dtype(Tensor (*binary)(Operand, Operand), const Op& op, const Tensors& in) {
  if (in[0].dtype() == in[1].dtype()) return binary(in[0], in[1]);
  return astype(binary(astype(in[0], DType::float32), astype(in[1], DType::float32)), op.dtype);
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity)
Tensor apply(const Engine& engine, const Op& op, const Tensors& in) {
  const std::string_view name = op.name;
#define KFUSE_UNARY(id, ...) \
  if (name == #id) return id(in[0]);
#define KFUSE_BINARY(id, ...) \
  if (name == #id) return in_one_dtype(id, op, in);
#define KFUSE_REDUCTION(id, ...) \
  if (name == #id) return reshape(id(in[0], op.axes), op.shape);
  KFUSE_UNARY_OPS(KFUSE_UNARY)
  KFUSE_BINARY_OPS(KFUSE_BINARY)
  KFUSE_REDUCTION_OPS(KFUSE_REDUCTION)
  if (name == "full") return engine.full(op.shape, number_of(op), op.dtype);
  if (name == "arange")
    return astype(in[0] + engine.arange(0, op.shape[0], 1, in[0].dtype()) * in[1], op.dtype);
  if (name == "astype") return astype(in[0], op.dtype);
  if (name == "cube") return pow(in[0], 3);
  if (name == "clip") return clip(in[0], in[1], in[2]);
  if (name == "where") return where(in[0], in[1], in[2]);
  if (name == "gelu") return gelu(in[0]);
  if (name == "gelu_tanh") return gelu(in[0], Approximate::tanh);
  if (name == "var")
    return reshape(var(in[0], op.axes, keepdims, astype(in[1], DType::float64).item<double>()),
                   op.shape);
  if (name == "argmax") return reshape(argmax(in[0], op.axes[0]), op.shape);
  if (name == "argmin") return reshape(argmin(in[0], op.axes[0]), op.shape);
  if (name == "matmul") return matmul(in[0], in[1]);
  if (name == "softmax") return softmax(in[0], op.axes[0]);
  if (name == "cumulative_sum") return cumulative_sum(in[0], op.axes[0]);
  if (name == "cumulative_prod") return cumulative_prod(in[0], op.axes[0]);
  if (name == "log_softmax") return log_softmax(in[0], op.axes[0]);
  return name.ends_with("_norm") ? normalize(op, in) : move_elements(op, in);
}

}  // namespace

Tensors replay(const Engine& engine, const experimental::OpList& list, const Tensors& inputs) {
  Tensors values;
  auto next_input = inputs.begin();
  for (const Op& op : list.ops) {
    Tensors operands;
    for (const int place : op.operands)
      operands.push_back(values.at(static_cast<std::size_t>(place)));
    const bool is_input = op.name == std::string_view("input");
    values.push_back(is_input ? *next_input++ : apply(engine, op, operands));
    EXPECT_TRUE(is_input ||
                (values.back().shape() == op.shape && values.back().dtype() == op.dtype))
        << op.name;
  }
  Tensors results;
  for (const int place : list.results)
    results.push_back(values.at(static_cast<std::size_t>(place)));
  return results;
}

experimental::Executor replaying_executor(const std::string& name, int* calls) {
  const std::vector<std::string_view> ops = runtime::executor_op_names();
  const auto run = [engine = Engine({}, {.threads = 1}), calls](const experimental::OpList& list) {
    if (calls != nullptr) ++*calls;
    Tensors inputs;
    for (const MemoryView& view : list.inputs)
      inputs.push_back(engine.borrow(view.data, view.dtype, view.shape, view.strides));
    const Tensors results = replay(engine, list, inputs);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const MemoryView& view = list.outputs[i];
      results[i].read(view.data, static_cast<std::size_t>(results[i].size()) * size_of(view.dtype));
    }
  };
  return {.name = name, .ops = {ops.begin(), ops.end()}, .run = run};
}

}  // namespace kfuse::test
