#include "fusion/lower/kernel_builder.hpp"

#include "fusion/lower/complex.hpp"
#include "fusion/lower/pruning.hpp"
#include "ir/sweeps.hpp"

#include <algorithm>
#include <utility>

namespace kfuse::fusion {

using ir::no_value;
using ir::Op;
using ir::ValueId;

ValueId KernelBuilder::append(const ir::Instruction& instruction, DimensionSet own) {
  const auto [entry, added] = known_.try_emplace(instruction, plan_.kernel.size());
  if (added) {
    for (const ValueId arg : instruction.operands()) own |= varies_[static_cast<std::size_t>(arg)];
    plan_.kernel.cost += ir::info(instruction.op).cost;
    plan_.kernel.body.push_back(instruction);
    varies_.push_back(own);
    if (instruction.op == Op::check) mark(entry->second);
  }
  return entry->second;
}

ValueId KernelBuilder::op(Op op, DType dtype, ValueId a, ValueId b, ValueId c) {
  const bool is_real = !ir::is_complex(dtype) && std::max({a, b, c}) < first_pair &&
                       op != Op::real && op != Op::imag && op != Op::conj;
  return is_real ? append({op, dtype, 0, {a, b, c}}) : emit_complex(*this, op, dtype, {a, b, c});
}

DType KernelBuilder::dtype(ValueId value) const {
  if (value < first_pair) return plan_.kernel[value].dtype;
  return ir::complex_type(
      plan_.kernel[pairs_[static_cast<std::size_t>(value - first_pair)][0]].dtype);
}

std::array<ValueId, 2> KernelBuilder::parts(ValueId value) {
  if (value >= first_pair) return pairs_[static_cast<std::size_t>(value - first_pair)];
  pair(value, zero(dtype(value)));
  return pairs_.back();
}

ValueId KernelBuilder::pair(ValueId real, ValueId imaginary) {
  pairs_.push_back({real, imaginary});
  return first_pair + static_cast<ValueId>(pairs_.size() - 1);
}

std::array<Index, 2> KernelBuilder::part_positions(const Index& position) {
  std::array<Index, 2> positions;
  positions[1].offset = Sizes::one;
  for (Index& part : positions) accumulate(sizes, part, position, sizes.constant(2));
  return positions;
}

ValueId KernelBuilder::number(double value, DType dtype) {
  return param(sizes.constant(ir::float_to_bits(dtype, value)), dtype);
}

ValueId KernelBuilder::cast(ValueId value, DType to) {
  return dtype(value) == to ? value : op(Op::astype, to, value);
}

ValueId KernelBuilder::both(ValueId a, ValueId b) {
  return a == no_value ? b : op(Op::logical_and, DType::bool_, a, b);
}

ValueId KernelBuilder::param(SizeId bits, DType dtype) {
  if (ir::is_complex(dtype)) return cast(param(bits, ir::part_type(dtype)), dtype);
  const auto slot = std::ranges::find(plan_.params, bits) - plan_.params.begin();
  if (slot == std::ssize(plan_.params)) plan_.params.push_back(bits);
  return append({Op::param, dtype, static_cast<std::uint16_t>(slot)});
}

ValueId KernelBuilder::computed_part(const Index& index) {
  ValueId total = no_value;
  for (const Term& term : index.terms) {
    if (!term.computed) continue;
    const ValueId part = term.scale == Sizes::one
                             ? term.source
                             : op(Op::multiply, DType::int64, term.source, param(term.scale));
    total = total == no_value ? part : op(Op::add, DType::int64, total, part);
  }
  return total;
}

ValueId KernelBuilder::access(ir::Instruction instruction, ir::NodeId memory,
                              const Index& position) {
  MapPlan map{.memory = memory, .offset = position.offset};
  for (const Term& term : position.terms) {
    const auto source = static_cast<std::size_t>(term.source);
    if (!term.computed) map.strides[source] = sizes.add(map.strides[source], term.scale);
    if (!term.computed || memory != ir::no_node) {
      map.moves_along |= term.computed ? varies_[source] : DimensionSet{1} << source;
    }
  }
  instruction.slot = static_cast<std::uint16_t>(plan_.maps.size());
  plan_.maps.push_back(map);
  const bool plain = instruction.op == Op::store || instruction.operands().empty();
  plan_.kernel.accesses.push_back({instruction.op, instruction.dtype, false, plain});
  return append(instruction, map.moves_along);
}

ValueId KernelBuilder::value_of(const Index& index) {
  const auto [entry, added] = index_values_.try_emplace(index);
  if (added) {
    const ValueId computed = computed_part(index);
    const ValueId affine = access({Op::index, DType::int64}, ir::no_node, index);
    entry->second = computed == no_value ? affine : op(Op::add, DType::int64, affine, computed);
  }
  return entry->second;
}

ValueId KernelBuilder::load(ir::NodeId memory, DType dtype, const Index& position, ValueId guard) {
  if (ir::is_complex(dtype)) {
    const auto [first, second] = part_positions(position);
    const ValueId real = load(memory, ir::part_type(dtype), first, guard);
    return pair(real, load(memory, ir::part_type(dtype), second, guard));
  }
  return access({Op::load, dtype, 0, {computed_part(position), guard, no_value}}, memory, position);
}

void KernelBuilder::store(ir::NodeId memory, DType dtype, const Index& position, ValueId value) {
  write({Op::store, dtype, 0, {value, no_value, no_value}}, memory, position);
}

void KernelBuilder::scatter(const ir::Node& node, ir::NodeId memory, const Index& position,
                            ValueId value, ValueId guard) {
  write({node.op, node.dtype, 0, {cast(value, node.dtype), no_value, guard}}, memory, position);
}

void KernelBuilder::write(ir::Instruction instruction, ir::NodeId memory, const Index& position) {
  const auto write_part = [&](ValueId value, const Index& at) {
    const ValueId offset = ir::scatters(instruction.op) ? computed_part(at) : no_value;
    access(
        {instruction.op, ir::part_type(instruction.dtype), 0, {value, offset, instruction.args[2]}},
        memory, at);
  };
  if (!ir::is_complex(instruction.dtype)) return write_part(instruction.args[0], position);
  const std::array values = parts(instruction.args[0]);
  const std::array positions = part_positions(position);
  for (std::size_t i = 0; i < values.size(); ++i) write_part(values[i], positions[i]);
}

void KernelBuilder::column_sum(ir::NodeId memory, DType dtype, const Index& position,
                               ValueId value) {
  access({Op::column_sum, dtype, 0, {cast(value, dtype), no_value, no_value}}, memory, position);
}

void KernelBuilder::sort(const ir::Node& node, ir::NodeId memory, const Index& position,
                         ValueId value) {
  const ValueId count = param(sizes.extent(node.extents[node.axes[0]]));
  const ValueId descending = param(sizes.constant(node.axes[1]), DType::bool_);
  access({node.op, node.dtype, 0, {value, count, descending}}, memory, position);
}

void KernelBuilder::mark(ValueId value) {
  if (value < first_pair) return marked_.push_back(value);
  for (const ValueId part : parts(value)) marked_.push_back(part);
}

/// A kernel may need only one part of a complex value. The writes come last, since one may land on
/// what another's value reads.
void KernelBuilder::put_in_order() {
  const ir::Kernel& kernel = plan_.kernel;
  std::vector<ValueId> effects;
  std::vector<ValueId> writes;
  for (ValueId id = 0; id < kernel.size(); ++id) {
    const ir::Instruction& each = kernel[id];
    if (each.op == Op::check || ir::reduces(each.op) || ir::is_running(each.op))
      effects.push_back(id);
    else if (each.writes())
      writes.push_back(id);
  }
  for (const ValueId id : writes)
    std::ranges::copy(kernel[id].operands(), std::back_inserter(effects));
  effects.insert(effects.end(), writes.begin(), writes.end());
  const std::vector<ValueId> needed = ir::needed_for(kernel, effects, ir::ValueSet(kernel));
  std::erase_if(marked_, [&](ValueId id) { return !std::ranges::binary_search(needed, id); });
  marked_.insert(marked_.end(), effects.begin(), effects.end());
  prune(plan_, marked_);
}

KernelPlan KernelBuilder::finish(const Domain& domain) && {
  put_in_order();
  for (std::size_t d = 0; d < domain.rank(); ++d) {
    plan_.domain.push_back({domain.extent(d), (domain.reduced >> d & 1) != 0});
  }
  ir::Kernel& kernel = plan_.kernel;
  kernel.param_count = plan_.params.size();
  kernel.has_reduction = domain.reduced != 0;
  for (std::size_t i = 0; i < plan_.maps.size(); ++i) {
    kernel.accesses[i].per_row =
        kernel.has_reduction && !ir::places(kernel.accesses[i].op) &&
        std::ranges::all_of(Domain::list(domain.reduced), [&](int d) {
          return plan_.maps[i].strides[static_cast<std::size_t>(d)] == Sizes::zero;
        });
  }
  ir::summarise_passes(kernel);
  plan_.formulas = sizes.formulas();
  return std::move(plan_);
}

}  // namespace kfuse::fusion
