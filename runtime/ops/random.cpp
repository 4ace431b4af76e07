// Random numbers, as elementwise ops on each element's position.

#include "runtime/ops/define.hpp"

#include <array>
#include <cmath>
#include <numbers>

namespace kfuse {
namespace {

/// 64 for each element.
Tensor random_bits(std::string_view name, const Tensor& key, const Shape& shape, DType dtype) {
  const ir::Operation& given = runtime::operation_of(name, key);
  if (given.dtype != DType::int64 || given.shape != Shape{2}) {
    ir::fail(given.dtype == DType::int64 ? ErrorCode::invalid_shape : ErrorCode::invalid_dtype,
             "{}: the key is {}{}, and must be int64[2]: a seed and a counter", name,
             name_of(given.dtype), given.shape);
  }
  ir::check_shape(name, shape, dtype);
  if (!ir::is_float(dtype))
    ir::fail(ErrorCode::invalid_dtype, "{}: makes floats, not {}", name, name_of(dtype));
  const Engine engine = key.engine();
  const Context::Scope beside(engine.context(key.device()));
  const auto word = [&](std::int64_t i) { return reshape(slice(key, {{i, i + 1}}), {}); };
  std::array operands = {word(0), word(1),
                         reshape(engine.arange(0, ir::element_count(shape)), shape)};
  return runtime::record_op(name, ir::leaf(name, ir::Op::philox, shape, DType::int64), operands);
}

/// The lowest bits as a number from 0 up to 1, which the dtype holds exactly.
Tensor fraction_of(Tensor bits, int count, DType dtype) {
  bits = std::move(bits) & ((std::int64_t{1} << count) - 1);
  // Processors convert narrow integers in vectors, and few do so for wide ones.
  if (count < 32) bits = astype(std::move(bits), DType::int32);
  return astype(std::move(bits), dtype) * std::ldexp(1.0, -count);
}

Tensor record_uniform(const Tensor& key, const Shape& shape, DType dtype) {
  Tensor bits = random_bits("random_uniform", key, shape, dtype);
  return fraction_of(std::move(bits), ir::traits(dtype).digits, dtype);
}

Tensor record_normal(const Tensor& key, const Shape& shape, DType dtype) {
  // Box and Muller's method. Half a step keeps the logarithm finite.
  const Tensor bits = random_bits("random_normal", key, shape, dtype);
  const DType wide = ir::compute_type(dtype);
  const Tensor radius = sqrt(log(fraction_of(bits, 31, wide) + 0x1p-32) * -2);
  const Tensor angle =
      fraction_of(bitwise_right_shift(bits, 32), 31, wide) * (2 * std::numbers::pi);
  return astype(radius * cos(angle), dtype);
}

const Definition uniform_op("random_uniform", record_uniform, nullptr);
const Definition normal_op("random_normal", record_normal, nullptr);

}  // namespace

Tensor random_uniform(const Tensor& key, const Shape& shape, DType dtype) {
  return uniform_op(key, shape, dtype);
}

Tensor random_normal(const Tensor& key, const Shape& shape, DType dtype) {
  return normal_op(key, shape, dtype);
}

}  // namespace kfuse
