#pragma once

#include "fusion/lower/domain.hpp"
#include "fusion/lower/kernel_plan.hpp"

#include <map>

namespace kfuse::fusion {

/// Appends instructions to a kernel, and reuses one that is already there. A complex value is a
/// pair of the kernel's, with an id that only the builder knows.
class KernelBuilder {
 public:
  using ValueId = ir::ValueId;

  ValueId op(ir::Op op, DType dtype, ValueId a, ValueId b = ir::no_value, ValueId c = ir::no_value);
  ValueId cast(ValueId value, DType to);
  /// `a && b`, where a missing `a` is true.
  ValueId both(ValueId a, ValueId b);
  /// A launch argument, whose formula gives its bits.
  ValueId param(SizeId bits, DType dtype = DType::int64);
  ValueId zero(DType dtype) { return param(Sizes::zero, dtype); }
  ValueId number(double value, DType dtype);

  /// The real part, and the imaginary one. That of a value that is not complex is zero.
  std::array<ValueId, 2> parts(ValueId value);
  ValueId pair(ValueId real, ValueId imaginary);

  /// An index as an int64 value.
  ValueId value_of(const Index& index);
  /// `position` counts elements from the start of `memory`.
  ValueId load(ir::NodeId memory, DType dtype, const Index& position, ValueId guard);
  void store(ir::NodeId memory, DType dtype, const Index& position, ValueId value);
  void scatter(const ir::Node& node, ir::NodeId memory, const Index& position, ValueId value,
               ValueId guard);
  void column_sum(ir::NodeId memory, DType dtype, const Index& position, ValueId value);
  void sort(const ir::Node& node, ir::NodeId memory, const Index& position, ValueId value);

  /// Such values keep their order. What lies between them is ordered by its wiring.
  void mark(ValueId value);

  [[nodiscard]] DType dtype(ValueId value) const;
  [[nodiscard]] KernelPlan finish(const Domain& domain) &&;

  Sizes sizes;

 private:
  static constexpr ValueId first_pair = 1 << 30;

  /// The positions of a complex element's parts, counted in parts.
  std::array<Index, 2> part_positions(const Index& position);
  void write(ir::Instruction instruction, ir::NodeId memory, const Index& position);
  void put_in_order();
  ValueId append(const ir::Instruction& instruction, DimensionSet own = 0);
  ValueId access(ir::Instruction instruction, ir::NodeId memory, const Index& position);
  ValueId computed_part(const Index& index);

  KernelPlan plan_;
  std::map<ir::Instruction, ValueId> known_;
  std::map<Index, ValueId> index_values_;
  std::vector<std::array<ValueId, 2>> pairs_;
  std::vector<ValueId> marked_;
  std::vector<DimensionSet> varies_;  // For each value, the dimensions that may change it.
};

}  // namespace kfuse::fusion
