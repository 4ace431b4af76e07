#pragma once

#include "ir/kernel.hpp"
#include "jit/cpu/codegen/dtypes.hpp"
#include "jit/cpu/codegen/elementwise.hpp"

#include <limits>

namespace kfuse::jit::cpu {

/// One reduction, done in two levels: short runs of values go into an accumulator of their own
/// type, and the runs into a total. A float32 sum's total is a float64, so its error does not grow
/// with the length.
class Reducer {
 public:
  Reducer(Builder& builder, const ir::Instruction& instruction)
      : builder_(builder),
        op_(instruction.op == ir::Op::running_sum    ? ir::Op::sum
            : instruction.op == ir::Op::running_prod ? ir::Op::prod
                                                     : instruction.op),
        dtype_(instruction.dtype),
        is_running_(op_ != instruction.op) {}

  [[nodiscard]] Kind kind() const { return register_kind(dtype_); }
  [[nodiscard]] Kind total_kind() const {
    return (op_ == ir::Op::sum || is_running_) && dtype_ == DType::float32 ? Kind::f64 : kind();
  }

  [[nodiscard]] Val identity(Type type) const {
    const Val typed{&builder_, nullptr, type};
    if (op_ == ir::Op::sum || op_ == ir::Op::prod) return typed.like(op_ == ir::Op::sum ? 0 : 1);
    const bool lowest = op_ == ir::Op::max;
    if (type.is_float())
      return typed.like((lowest ? -1 : 1) * std::numeric_limits<double>::infinity());
    if (!type.is_signed()) return typed.like(lowest ? 0 : -1);
    const std::int64_t highest = INT64_MAX >> (64 - 8 * type.element_bytes());
    return typed.like(lowest ? -highest - 1 : highest);
  }

  /// `so_far` with `value` taken in, converted to the type of `so_far`.
  [[nodiscard]] Val combine(Val so_far, Val value) const {
    using ir::Op;
    const Op step = op_ == Op::sum    ? Op::add
                    : op_ == Op::prod ? Op::multiply
                    : op_ == Op::max  ? Op::maximum
                                      : Op::minimum;
    // In this order the NaN test is on the new value, off the loop's critical path.
    return emit_elementwise(step, dtype_, convert(value, so_far.type.kind), so_far);
  }

  /// Combines the halves of a vector until it has `lanes` lanes.
  [[nodiscard]] Val narrow(Val vector, unsigned lanes) const {
    for (unsigned half = vector.type.lanes / 2; half >= lanes; half /= 2) {
      vector = combine(part_of(vector, 0, half), part_of(vector, half, half));
    }
    return vector;
  }

  /// Each lane combined with those before it and with the scalar `total`, which takes in them all.
  [[nodiscard]] Val scan(Val vector, Val& total) const {
    const unsigned lanes = vector.type.lanes;
    Val wide = identity({total_kind(), lanes});
    if (op_ == ir::Op::prod) {
      // In any other order, a part could overflow that a zero before it should have cancelled.
      for (unsigned i = 0; i < lanes; ++i)
        wide = builder_.insert(wide, total = combine(total, builder_.extract(vector, i)), i);
      return convert(wide, kind());
    }
    // Sklansky's tree: a block's upper half takes the lower's last sum. So no sum of numbers that
    // are not negative is less than the one before it.
    for (unsigned half = 1; half < lanes; half *= 2) {
      const auto from = [&](unsigned i) {
        return (i & half) != 0 ? i / half * half - 1 : lanes + i;
      };
      vector = combine(vector, builder_.shuffle(vector, identity(vector.type), lanes, from));
    }
    wide = combine(builder_.splat(total, lanes), vector);
    total = combine(total, builder_.extract(vector, lanes - 1));
    return convert(wide, kind());
  }

 private:
  Builder& builder_;
  ir::Op op_;
  DType dtype_;
  bool is_running_;
};

}  // namespace kfuse::jit::cpu
