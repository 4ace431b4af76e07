// Size, and the ops that take one.

#include "ir/infer.hpp"
#include "runtime/program/capture.hpp"

namespace kfuse {
namespace {

using runtime::capture;
using runtime::capturing;

Size compute(char op, Size a, Size b) {
  if (capturing() && (a.is_captured() || b.is_captured())) return capture(compute, op, a, b);
  const std::int64_t x = a.example();
  const std::int64_t y = b.example();
  std::int64_t result = 0;
  bool fails = false;
  switch (op) {
    case '+': fails = __builtin_add_overflow(x, y, &result); break;
    case '-': fails = __builtin_sub_overflow(x, y, &result); break;
    case '*': fails = __builtin_mul_overflow(x, y, &result); break;
    default:
      fails = y == 0 || (y == -1 && x == INT64_MIN);
      if (fails) break;
      const bool rounds_down = x % y != 0 && (x < 0) != (y < 0);
      result = op == '/' ? x / y - (rounds_down ? 1 : 0) : x % y + (rounds_down ? y : 0);
  }
  if (fails) ir::fail(ErrorCode::invalid_argument, "Size: {} {} {} is no int64", x, op, y);
  return result;
}

Shape values_of(const sized::Shape& sizes) {
  Shape shape;
  for (const Size& size : sizes) shape.push_back(size.example());
  return shape;
}

std::vector<Slice> values_of(const std::vector<sized::Slice>& slices) {
  const auto value = [](const std::optional<Size>& size) {
    return size ? std::optional(size->example()) : std::nullopt;
  };
  std::vector<Slice> plain;
  plain.reserve(slices.size());
  for (const sized::Slice& each : slices)
    plain.push_back({value(each.start), value(each.stop), each.step.example()});
  return plain;
}

}  // namespace

Size extent(const Tensor& x, std::int64_t axis) {
  if (capturing()) return capture(extent, x, axis);
  const Shape& shape = runtime::operation_of("extent", x).shape;
  return shape[ir::normalize_axis("extent", axis, shape)];
}

Size operator+(Size a, Size b) { return compute('+', a, b); }
Size operator-(Size a, Size b) { return compute('-', a, b); }
Size operator*(Size a, Size b) { return compute('*', a, b); }
Size operator/(Size a, Size b) { return compute('/', a, b); }
Size operator%(Size a, Size b) { return compute('%', a, b); }

Tensor sized::reshape(Tensor x, const Shape& shape) {
  if (capturing()) return capture(reshape, x, shape);
  return kfuse::reshape(std::move(x), values_of(shape));
}

Tensor sized::broadcast_to(Tensor x, const Shape& shape) {
  if (capturing()) return capture(broadcast_to, x, shape);
  return kfuse::broadcast_to(std::move(x), values_of(shape));
}

Tensor sized::slice(Tensor x, const std::vector<Slice>& slices) {
  if (capturing()) return capture(slice, x, slices);
  return kfuse::slice(std::move(x), values_of(slices));
}

Tensor sized::slice_update(Tensor x, const std::vector<Slice>& slices, Operand update) {
  if (capturing()) return capture(slice_update, x, slices, update);
  return kfuse::slice_update(std::move(x), values_of(slices), std::move(update));
}

Tensor sized::full(const Engine& engine, const Shape& shape, Scalar value,
                   std::optional<DType> dtype) {
  if (capturing()) return capture(full, engine, shape, value, dtype);
  return engine.full(values_of(shape), value, dtype);
}

Tensor sized::arange(const Engine& engine, Size start, Size stop, Size step,
                     std::optional<DType> dtype) {
  if (capturing()) return capture(arange, engine, start, stop, step, dtype);
  return engine.arange(start.example(), stop.example(), step.example(), dtype);
}

Tensor sized::random_uniform(const Tensor& key, const Shape& shape, DType dtype) {
  if (capturing()) return capture(random_uniform, key, shape, dtype);
  return kfuse::random_uniform(key, values_of(shape), dtype);
}

Tensor sized::random_normal(const Tensor& key, const Shape& shape, DType dtype) {
  if (capturing()) return capture(random_normal, key, shape, dtype);
  return kfuse::random_normal(key, values_of(shape), dtype);
}

Tensor sized::scalar(const Engine& engine, Size value) {
  if (capturing()) return capture(scalar, engine, value);
  return engine.full({}, value.example());
}

std::vector<Tensor> sized::call(const Engine& engine, ExternalOp op,
                                std::vector<ExternalInput> inputs,
                                const std::vector<Output>& outputs) {
  if (capturing()) return capture(call, engine, op, inputs, outputs);
  std::vector<ExternalOutput> plain;
  plain.reserve(outputs.size());
  for (const Output& output : outputs) plain.push_back({values_of(output.shape), output.dtype});
  return engine.call(std::move(op), std::move(inputs), plain);
}

}  // namespace kfuse
