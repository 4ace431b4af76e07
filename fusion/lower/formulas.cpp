#include "fusion/lower/formulas.hpp"

#include "ir/types.hpp"

#include <algorithm>

namespace kfuse::fusion {
namespace {

using ir::Op;
using ir::ValueId;

/// Arithmetic on one row, in the precision that it accumulates in.
class Row {
 public:
  Row(KernelBuilder& builder, DType dtype, SizeId length)
      : builder_(builder), dtype_(dtype), length_(length) {}

  ValueId op(Op op, ValueId a, ValueId b = ir::no_value) { return builder_.op(op, dtype_, a, b); }
  ValueId cast(ValueId value) { return builder_.cast(value, dtype_); }
  ValueId length() { return cast(builder_.param(length_)); }
  ValueId reduce(Op how, ValueId x) {
    return length_ == Sizes::one ? x : builder_.op(how, builder_.dtype(x), x);
  }
  ValueId mean(ValueId x) { return op(Op::divide, reduce(Op::sum, x), length()); }
  ValueId centred(ValueId x) { return op(Op::subtract, x, mean(x)); }

  ValueId variance(ValueId x, ValueId correction) {
    const ValueId freedom = op(Op::relu, op(Op::subtract, length(), cast(correction)));
    return op(Op::divide, reduce(Op::sum, op(Op::square, centred(x))), freedom);
  }

  /// Two plain reductions, rather than one that carries a position along with each value.
  ValueId first_extreme(Op extreme, ValueId x, const Index& position) {
    ValueId hit = builder_.op(Op::equal, DType::bool_, x, reduce(extreme, x));
    if (ir::is_float(dtype_)) {
      hit = builder_.op(Op::logical_or, DType::bool_, hit, builder_.op(Op::isnan, DType::bool_, x));
    }
    return reduce(Op::min, builder_.op(Op::where, DType::int64, hit, builder_.value_of(position),
                                       builder_.param(length_)));
  }

  ValueId softmax(ValueId x, bool logarithm) {
    const ValueId shifted = op(Op::subtract, x, reduce(Op::max, x));
    const ValueId e = op(Op::exp_nonpositive, shifted);
    const ValueId total = reduce(Op::sum, e);
    return logarithm ? op(Op::subtract, shifted, op(Op::log, total))
                     : op(Op::multiply, e, op(Op::reciprocal, total));
  }

  /// `rest` is eps, then any weight and bias.
  ValueId norm(ValueId x, std::span<const ValueId> rest) {
    const ValueId padded = op(Op::add, mean(op(Op::square, x)), cast(rest[0]));
    ValueId y = op(Op::multiply, x, op(Op::rsqrt, padded));
    if (rest.size() > 1) y = op(Op::multiply, y, cast(rest[1]));
    if (rest.size() > 2) y = op(Op::add, y, cast(rest[2]));
    return y;
  }

 private:
  KernelBuilder& builder_;
  DType dtype_;
  SizeId length_;
};

}  // namespace

ValueId emit_reduction(KernelBuilder& builder, const ir::Node& node, const ir::Node& operand,
                       const Indices& indices, std::span<const ValueId> operands) {
  SizeId length = Sizes::one;
  Index position;
  for (std::size_t axis = 0; axis < operand.rank; ++axis) {
    if (node.axes[axis] == 0) continue;
    length = builder.sizes.multiply(length, builder.sizes.extent(operand.extents[axis]));
    position = indices[axis];
  }
  const DType given = node.operand_dtype;
  Row row(builder, given == DType::bool_ ? DType::uint8 : ir::compute_type(given), length);
  const ValueId x = row.cast(builder.cast(operands[0], node.operand_dtype));
  const ValueId result = [&] {
    switch (node.op) {
      case Op::any: return row.reduce(Op::max, x);
      case Op::all: return row.reduce(Op::min, x);
      case Op::mean: return row.mean(x);
      case Op::var: return row.variance(x, operands[1]);
      case Op::argmax: return row.first_extreme(Op::max, x, position);
      case Op::argmin: return row.first_extreme(Op::min, x, position);
      case Op::softmax: return row.softmax(x, false);
      case Op::log_softmax: return row.softmax(x, true);
      case Op::layer_norm: return row.norm(row.centred(x), operands.subspan(1));
      case Op::cumulative_sum: return row.reduce(Op::running_sum, x);
      case Op::cumulative_prod: return row.reduce(Op::running_prod, x);
      case Op::rms_norm: return row.norm(x, operands.subspan(1));
      default: return row.reduce(node.op, x);
    }
  }();
  return builder.cast(result, node.dtype);
}

ValueId emit_product(KernelBuilder& builder, const ir::Node& node, bool has_depth,
                     std::span<const ValueId> operands) {
  // Integers wrap, so any that are as wide give the same bits.
  const DType dtype = ir::is_inexact(node.dtype) ? ir::compute_type(node.dtype)
                      : size_of(node.dtype) == 8 ? DType::int64
                                                 : DType::int32;
  const auto factor = [&](std::size_t i) {
    return builder.cast(builder.cast(operands[i], node.dtype), dtype);
  };
  const ValueId left = factor(0);
  const ValueId right = factor(1);
  const DType part = ir::part_type(dtype);
  const auto dot = [&](ValueId a, ValueId b) {
    const ValueId term = builder.op(Op::product_term, part, a, b);
    // A sum starts from zero, so that of one term is never -0.0 either.
    return has_depth ? builder.op(Op::sum, part, term)
                     : builder.op(Op::add, part, term, builder.zero(part));
  };
  if (!ir::is_complex(dtype)) return builder.cast(dot(left, right), node.dtype);
  const auto [a, b] = builder.parts(left);
  const auto [c, d] = builder.parts(right);
  const std::array sums = {dot(a, c), dot(b, d), dot(a, d), dot(b, c)};
  const ValueId real = builder.op(Op::subtract, part, sums[0], sums[1]);
  return builder.pair(real, builder.op(Op::add, part, sums[2], sums[3]));
}

ValueId emit_power(KernelBuilder& builder, const ir::Node& node, ValueId x) {
  const DType dtype = ir::compute_type(node.dtype);
  const auto op = [&](Op how, ValueId a, ValueId b = ir::no_value, ValueId c = ir::no_value) {
    return builder.op(how, dtype, a, b, c);
  };
  const auto number = [&](double value) { return builder.number(value, dtype); };
  // Unlike a square root, a power of -0.0 or of -inf is positive.
  if (node.axes[2] == ir::half_power) {
    const ValueId is_infinite = builder.op(Op::isinf, DType::bool_, x);
    return builder.cast(op(Op::abs, op(Op::where, is_infinite, x, op(Op::sqrt, x))), node.dtype);
  }
  if (node.axes[2] == ir::minus_one_power) return builder.cast(op(Op::reciprocal, x), node.dtype);
  // The root comes last, which halves the first rounding. The scale keeps 1 / x a normal number.
  const ValueId is_small = builder.op(Op::less, DType::bool_, op(Op::abs, x), number(1));
  const ValueId scale = op(Op::where, is_small, number(0x1p32), number(0x1p-32));
  const ValueId scaled = op(Op::add, op(Op::multiply, x, op(Op::square, scale)), number(0));
  const ValueId root = op(Op::abs, op(Op::sqrt, op(Op::reciprocal, scaled)));
  return builder.cast(op(Op::multiply, root, scale), node.dtype);
}

}  // namespace kfuse::fusion
