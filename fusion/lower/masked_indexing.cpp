#include "fusion/lower/masked_indexing.hpp"

namespace kfuse::fusion {
namespace {

using ir::no_value;
using ir::Op;
using ir::ValueId;

Index shifted_back(Sizes& sizes, Index index, SizeId start) {
  index.offset = sizes.subtract(index.offset, start);
  index.whole = false;
  index.guarded = true;
  return index;
}

Index computed_index(ValueId value) {
  return {.terms = {{value, Sizes::one, true}}, .whole = false, .guarded = true};
}

}  // namespace

Request MaskedIndexing::request_for(std::size_t i, const Indices& indices, ValueId guard) const {
  return {graph_.operands(request_.node)[i], broadcast_indices(operand(i), indices), guard};
}

ValueId MaskedIndexing::is_below(ValueId value, SizeId bound) {
  return builder_.op(Op::less, DType::bool_, value, builder_.param(bound));
}

ValueId MaskedIndexing::is_within(ValueId value, SizeId extent) {
  const ValueId zero = builder_.zero(DType::int64);
  const ValueId not_negative = builder_.op(Op::greater_equal, DType::bool_, value, zero);
  return builder_.both(not_negative, is_below(value, extent));
}

SizeId MaskedIndexing::part_start(std::size_t part) {
  Sizes& sizes = builder_.sizes;
  SizeId start = Sizes::zero;
  for (std::size_t i = 0; i < part; ++i) {
    start = sizes.add(start, sizes.extent(operand(i).extents[node_.axes[0]]));
  }
  return start;
}

ValueId MaskedIndexing::is_before_part(std::size_t part) {
  const ValueId position = builder_.value_of(request_.indices[node_.axes[0]]);
  return is_below(position, part_start(part));
}

Request MaskedIndexing::concat_part(std::size_t part) {
  ValueId guard = request_.guard;
  if (part > 0) {
    guard = builder_.both(guard, builder_.op(Op::logical_not, DType::bool_, is_before_part(part)));
  }
  if (part + 1 < node_.operand_count) guard = builder_.both(guard, is_before_part(part + 1));
  Indices indices = request_.indices;
  Index& along = indices[node_.axes[0]];
  along = shifted_back(builder_.sizes, along, part_start(part));
  return request_for(part, indices, guard);
}

MaskedIndexing::Bounded MaskedIndexing::update_axis(std::size_t axis) {
  Sizes& sizes = builder_.sizes;
  const Index index = shifted_back(sizes, request_.indices[axis], sizes.number(node_, 2 * axis));
  const SizeId extent = sizes.extent(operand(1).extents[axis]);
  const ValueId distance = builder_.value_of(index);
  if (node_.axes[axis] == ir::unit_step) return {index, is_within(distance, extent)};
  const ValueId step = builder_.param(sizes.number(node_, 2 * axis + 1));
  const ValueId steps = builder_.op(Op::floor_divide, DType::int64, distance, step);
  const ValueId landing = builder_.op(Op::multiply, DType::int64, steps, step);
  const ValueId on_a_step = builder_.op(Op::equal, DType::bool_, landing, distance);
  return {computed_index(steps), builder_.both(on_a_step, is_within(steps, extent))};
}

/// The update's request, whose guard also says where it replaces the old value.
Request MaskedIndexing::update() {
  Indices indices = request_.indices;
  ValueId guard = request_.guard;
  for (std::size_t axis = 0; axis < node_.rank; ++axis) {
    if (node_.axes[axis] == ir::whole_axis) continue;
    Bounded bounded = update_axis(axis);
    indices[axis] = std::move(bounded.index);
    guard = builder_.both(guard, bounded.valid);
  }
  return request_for(1, indices, guard);
}

MaskedIndexing::Bounded MaskedIndexing::taken_index(ValueId chosen) {
  const SizeId extent = builder_.sizes.extent(operand(0).extents[node_.axes[0]]);
  const ValueId given = builder_.cast(chosen, DType::int64);
  const ValueId from_end = builder_.op(Op::add, DType::int64, given, builder_.param(extent));
  const ValueId index =
      builder_.op(Op::where, DType::int64, is_below(given, Sizes::zero), from_end, given);
  return {computed_index(index), is_within(index, extent)};
}

MaskedIndexing::Bounded MaskedIndexing::checked_index(ValueId chosen) {
  Bounded bounded = taken_index(chosen);
  const ValueId bad =
      builder_.both(request_.guard, builder_.op(Op::logical_not, DType::bool_, bounded.valid));
  const ValueId given = builder_.cast(chosen, DType::int64);
  const ValueId extent = builder_.param(builder_.sizes.extent(operand(0).extents[node_.axes[0]]));
  builder_.op(Op::check, DType::bool_, bad, given, extent);
  return bounded;
}

/// First the indices, then the tensor at what they say.
Request MaskedIndexing::taken_operand(std::span<const ValueId> done) {
  Indices indices = request_.indices;
  const auto first = indices.begin() + node_.axes[0];
  const auto last = first + (node_.op == Op::take ? operand(1).rank : 1);
  if (done.empty()) {
    return request_for(1, node_.op == Op::take ? Indices(first, last) : indices, request_.guard);
  }
  const Bounded bounded = taken_index(done[0]);
  indices.insert(indices.erase(first, last), bounded.index);
  return request_for(0, indices, builder_.both(request_.guard, bounded.valid));
}

Request MaskedIndexing::next_operand(std::span<const ValueId> done) {
  switch (node_.op) {
    case Op::concat: return concat_part(done.size());
    case Op::slice_update:
      return done.empty() ? request_for(0, request_.indices, request_.guard) : update();
    default: return taken_operand(done);
  }
}

ValueId MaskedIndexing::result(std::span<const ValueId> operands) {
  const DType dtype = node_.dtype;
  ValueId value = builder_.cast(operands.back(), dtype);
  if (node_.op == Op::concat) {
    for (std::size_t part = operands.size() - 1; part > 0; --part) {
      const ValueId earlier = builder_.cast(operands[part - 1], dtype);
      value = builder_.op(Op::where, dtype, is_before_part(part), earlier, value);
    }
    return value;
  }
  if (node_.op == Op::slice_update) {
    const ValueId inside = update().guard;
    return inside == no_value ? value : builder_.op(Op::where, dtype, inside, value, operands[0]);
  }
  const ValueId valid = checked_index(operands[0]).valid;
  return builder_.op(Op::where, dtype, valid, value, builder_.zero(dtype));
}

}  // namespace kfuse::fusion
