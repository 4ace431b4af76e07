// Quantised weights. These are written in the public ops, so they fuse and have gradients just as
// they would if they were spelled out.

#include "runtime/ops/define.hpp"

namespace kfuse {
namespace {

void check_bits(std::string_view name, int bits) {
  if (bits != 4 && bits != 8)
    ir::fail(ErrorCode::invalid_argument, "{}: the bits are {}, and must be 4 or 8", name, bits);
}

/// [..., n] as [..., groups, n / groups].
Tensor by_group(Tensor x, Size groups) {
  const Shape shape = x.shape();
  return reshape(std::move(x),
                 spliced(shape, shape.size() - 1, 1, {groups, shape.extent(-1) / groups}));
}

/// Joins the last `count` axes.
Tensor flattened(Tensor x, std::size_t count) {
  const Shape shape = x.shape();
  Size length = 1;
  for (std::size_t axis = shape.size() - count; axis < shape.size(); ++axis)
    length = length * shape.extent(axis);
  return reshape(std::move(x), spliced(shape, shape.size() - count, count, length));
}

/// With an axis for the groups, and one of extent 1 for what is in a group.
Tensor for_each_group(std::string_view name, std::string_view what, Tensor given,
                      const Tensor& values) {
  const Shape& whole = operation_of(name, values).shape;
  const ir::Operation& own = operation_of(name, given);
  Shape shape = own.shape;
  if (shape.size() + 1 == whole.size()) shape.push_back(1);
  const bool fits = shape.size() == whole.size() && shape.back() > 0 &&
                    whole.back() % shape.back() == 0 &&
                    std::equal(shape.begin(), shape.end() - 1, whole.begin());
  if (!fits) {
    ir::fail(ErrorCode::invalid_shape,
             "{}: the {} have shape {}. For values of shape {} they need one for each row, "
             "or one for each of the equal groups in a row.",
             name, what, own.shape, whole);
  }
  if (given.ndim() < values.ndim()) given = expand_dims(std::move(given), -1);
  return expand_dims(std::move(given), -1);
}

/// [..., bytes] as [..., bytes, 2] or [..., 2, bytes], from 0 to 15.
Tensor nibbles_of(Tensor bytes, Packing packing) {
  const Context::Scope beside(bytes.engine().context(bytes.device()));
  Tensor places = bytes.engine().arange(0, 8, 4, DType::uint8);
  if (packing == Packing::halves) places = expand_dims(std::move(places), -1);
  bytes =
      expand_dims(converted(std::move(bytes), DType::uint8), packing == Packing::halves ? -2 : -1);
  return bitwise_right_shift(std::move(bytes), std::move(places)) & 15;
}

Tensor unpacked(std::string_view name, const Quantized& weights) {
  check_bits(name, weights.bits);
  const ir::Operation& values = operation_of(name, weights.values);
  const DType dtype = operation_of(name, weights.scales).dtype;
  if ((values.dtype != DType::int8 && values.dtype != DType::uint8) || !ir::is_float(dtype)) {
    ir::fail(ErrorCode::invalid_dtype,
             "{}: takes int8 or uint8 values and float scales, not {} and {}", name,
             name_of(values.dtype), name_of(dtype));
  }
  if (values.shape.empty()) ir::fail(ErrorCode::invalid_shape, "{}: the values have no axis", name);
  Tensor scales = widened(for_each_group(name, "scales", weights.scales, weights.values));
  std::optional<Tensor> offsets;
  if (weights.offsets) {
    offsets = converted(for_each_group(name, "offsets", *weights.offsets, weights.values),
                        scales.dtype());
    if (offsets->shape() != scales.shape()) {
      ir::fail(ErrorCode::invalid_shape, "{}: the offsets have shape {}, and the scales {}", name,
               weights.offsets->shape(), weights.scales.shape());
    }
  }
  Tensor steps = by_group(weights.values, extent(scales, -2));
  if (weights.bits == 4) {
    steps = astype(nibbles_of(std::move(steps), weights.packing), DType::int8) - 8;
    scales = expand_dims(std::move(scales), -1);
    if (offsets) offsets = expand_dims(std::move(*offsets), -1);
  }
  const DType wide = scales.dtype();
  Tensor result = astype(std::move(steps), wide) * std::move(scales);
  if (offsets) result += std::move(*offsets);
  return flattened(std::move(result), weights.bits == 4 ? 3 : 2);
}

}  // namespace

Quantized quantize(Tensor x, int bits, std::optional<std::int64_t> group_size, Packing packing) {
  constexpr std::string_view name = "quantize";
  check_bits(name, bits);
  const ir::Operation& given = operation_of(name, x);
  if (!ir::is_float(given.dtype))
    ir::fail(ErrorCode::invalid_dtype, "quantize: takes floats, not {}", name_of(given.dtype));
  const std::int64_t length = given.shape.empty() ? 0 : given.shape.back();
  if (length == 0)
    ir::fail(ErrorCode::invalid_shape, "quantize: shape {} has no elements in a row", given.shape);
  const std::int64_t size = group_size.value_or(length);
  if (size < 1 || length % size != 0 || size * bits % 8 != 0) {
    ir::fail(ErrorCode::invalid_shape,
             "quantize: groups of {} must divide the last axis of shape {}, and fill whole bytes",
             size, given.shape);
  }
  if (const std::int64_t unit = group_size.value_or(8 / bits); unit > 1)
    require_size(extent(x, -1) % unit, 0, 0, "what quantize has left over of the last axis");
  const Size groups = group_size ? extent(x, -1) / size : 1;
  x = by_group(widened(stop_gradient(std::move(x))), groups);
  Tensor scales;
  if (bits == 8) {
    scales = max(abs(x), -1, KeepDims::yes) / 127;
  } else {
    // The element that is furthest from zero becomes -8, so that all 16 levels are used.
    const Tensor highest = max(x, -1, KeepDims::yes);
    const Tensor lowest = min(x, -1, KeepDims::yes);
    scales = where(highest > -lowest, highest, lowest) / -8;
  }
  Tensor steps = round(std::move(x) / where(scales == 0, 1, scales));
  scales = squeeze(std::move(scales), -1);
  if (bits == 8) return {flattened(astype(std::move(steps), DType::int8), 2), scales};
  const Tensor levels = astype(minimum(std::move(steps), 7) + 8, DType::uint8);
  const std::size_t last = levels.ndim() - 1;
  const Size half = extent(levels, -1) / 2;
  const auto part = [&](std::int64_t i) {
    return part_along(
        levels, last,
        packing == Packing::halves ? Slice{half * i, half * (i + 1)} : Slice{i, half * 2, 2});
  };
  return {flattened(part(0) | bitwise_left_shift(part(1), 4), 2), scales, std::nullopt, bits,
          packing};
}

Tensor dequantize(const Quantized& weights) { return unpacked("dequantize", weights); }

Tensor quantized_matmul(Tensor x, const Quantized& weights) {
  Tensor wide = unpacked("quantized_matmul", weights);
  if (wide.ndim() < 2)
    ir::fail(ErrorCode::invalid_shape, "quantized_matmul: the weights need two axes, and have one");
  const ir::Operation& given = operation_of("quantized_matmul", x);
  const DType dtype = given.dtype;
  const std::int64_t depth = operation_of("quantized_matmul", wide).shape.back();
  if (given.shape.empty() || given.shape.back() != depth) {
    ir::fail(
        ErrorCode::invalid_shape,
        "quantized_matmul: x has shape {}, and with {} bits a row of the values holds {} weights",
        given.shape, weights.bits, depth);
  }
  Tensor result = matmul(std::move(x), matrix_transpose(std::move(wide)));
  return ir::is_float(dtype) ? converted(std::move(result), dtype) : result;
}

}  // namespace kfuse
