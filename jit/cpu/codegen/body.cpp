#include "jit/cpu/codegen/body.hpp"

#include <algorithm>
#include <cstddef>

namespace kfuse::jit::cpu {

using ir::Op;
using ir::ValueId;

Body::Body(Builder& into, const ir::Kernel& of, const Schedule& scheduled)
    : builder(into),
      kernel(of),
      schedule(scheduled),
      layout(kernel, schedule),
      sweeps(ir::find_sweeps(kernel)),
      width(builder.target.lanes),
      uniform(kernel),
      walks_(schedule.walks),
      entry_{ir::ValueSet(kernel), Vals(kernel.body.size()), {}} {
  const auto load = [&](std::size_t word, Kind kind) {
    return builder.load({kind}, builder.frame() + 8 * word);
  };
  for (std::size_t word = 0; word < layout.size(); ++word) {
    const bool is_address = word == word::scratch || word == word::totals || word == word::fault;
    frame_.push_back(load(word, is_address ? Kind::pointer : Kind::i64));
  }
  for (std::size_t access = 0; access < kernel.accesses.size(); ++access) {
    const bool is_index = kernel.accesses[access].op == Op::index;
    entry_.bases.push_back(load(layout.base(access), is_index ? Kind::i64 : Kind::pointer));
  }
  for (ValueId id = 0; id < kernel.size(); ++id) {
    const ir::Instruction& instruction = kernel[id];
    bool same = !instruction.has_access() || walks_[instruction.slot] == Walk::uniform;
    for (const ValueId arg : instruction.operands()) same = same && uniform.has(arg);
    if (ir::reduces(instruction.op)) {
      reductions_.push_back(id);
      same = schedule.nest != Nest::column;
    }
    if (same) uniform.add(id);
    if (instruction.op != Op::param) continue;
    // The value is in the word's low bytes, which come first.
    const Kind kind = register_kind(instruction.dtype);
    const Val bits = builder.splat(
        load(layout.param(instruction.slot), kind == Kind::bit ? Kind::u8 : kind), width);
    entry_.set(id, kind == Kind::bit ? not_equal(bits, 0) : bits);
  }
  scratch.reductions = std::ssize(reductions_);
}

void Body::redirect(std::size_t access, Val base, Val row_stride) {
  entry_.bases[access] = base;
  frame_[layout.row_stride(access)] = row_stride;
  walks_[access] = Walk::contiguous;
}

void Body::for_each_row(const std::function<void(Scope&)>& body) {
  builder.count(builder.index(0), frame_[word::rows], builder.index(1), entry_.bases,
                [&](Val, Vals bases) {
                  Scope row = entry_;
                  row.bases = bases;
                  body(row);
                  for (std::size_t access = 0; access < bases.size(); ++access)
                    bases[access] = bases[access] + row_stride(access);
                  return bases;
                });
}

Scope Body::at_fold(const Scope& row, Val fold) const {
  Scope scope = row;
  for (std::size_t d = schedule.fold_rank; d-- > 0;) {
    Val position = fold;
    if (d > 0) {
      position = fold % frame_[FrameLayout::fold_extent(d)];
      fold = fold / frame_[FrameLayout::fold_extent(d)];
    }
    for (std::size_t access = 0; access < scope.bases.size(); ++access) {
      scope.bases[access] = scope.bases[access] + position * frame_[layout.fold_stride(access, d)];
    }
  }
  return scope;
}

Vals Body::for_lanes(Val begin, Val end, unsigned unroll, const Vals& initial, const LaneStep& step,
                     const Builder::Step& between) {
  const std::int64_t wide = std::int64_t{width} * unroll;
  const Val middle = begin + ((end - begin) & -wide);
  const Vals bulk = builder.count(begin, middle, builder.index(wide), initial,
                                  [&](Val first, const Vals& carried) {
                                    return step({width * unroll, first, {}, {}}, carried);
                                  });
  return builder.count(
      middle, end, builder.index(width), between(bulk), [&](Val first, const Vals& carried) {
        const Val count = end - first;
        const Val mask =
            builder.iota({Kind::i32, width}) < builder.splat(convert(count, Kind::i32), width);
        return step({width, first, count, mask}, carried);
      });
}

void Body::for_lanes(unsigned unroll, const std::function<void(const Lanes&)>& step) {
  const auto carry_nothing = [&](const Lanes& lanes, const Vals&) {
    step(lanes);
    return Vals{};
  };
  for_lanes(builder.index(0), frame_[word::lanes], unroll, {}, carry_nothing, std::identity{});
}

unsigned Body::unroll_for(const ir::Sweep& sweep, const ir::ValueSet& given) const {
  int cost = 0;
  unsigned most = 4;
  for (const ValueId id : ir::needed_for(kernel, sweep.roots, given)) {
    if (uniform.has(id)) continue;
    const ir::Instruction& instruction = kernel[id];
    cost += ir::info(instruction.op).cost;
    // LLVM packs wide vectors of bits into bytes, and unpacks them again for each use.
    if (instruction.dtype == DType::bool_) return 1;
    if (instruction.has_access() && walks_[instruction.slot] == Walk::strided) return 1;
    if (size_of(instruction.dtype) == 8) most = 2;
  }
  // A long chain of float32 is bound by latency, so it gains more from four vectors than it spills.
  const bool crowded = sweep.reductions.size() > 2 || (cost > 40 && most == 2);
  return cost > 400 ? 1 : crowded ? most / 2 : most;
}

Val Body::operand(ValueId id, const Scope& scope, const Lanes& lanes) const {
  if (id == ir::no_value) return {};
  const Val value = scope[id];
  if (value.type.lanes == lanes.width) return value;
  return builder.shuffle(value, value, lanes.width,
                         [&](unsigned i) { return i % value.type.lanes; });
}

void Body::emit_check(Val bad, Val index, Val extent, const Lanes& lanes) {
  if (lanes.mask) bad = bad & lanes.mask;
  builder.when(any_lane(bad), [&] {
    Val first = builder.extract(index, lanes.width - 1);
    for (unsigned i = lanes.width - 1; i-- > 0;)
      first = select(builder.extract(bad, i), builder.extract(index, i), first);
    const auto report = [&](std::size_t offset, Val value) {
      builder.store(value, frame_[word::fault] + offset, {}, StoreMode::atomic);
    };
    report(offsetof(ir::IndexFault, index), first);
    report(offsetof(ir::IndexFault, extent), builder.extract(extent, 0));
    report(offsetof(ir::IndexFault, raised), builder.index(1));
  });
}

Val Body::emit(const ir::Instruction& instruction, const Scope& scope, const Lanes& lanes) {
  const auto arg = [&](std::size_t i) { return operand(instruction.args[i], scope, lanes); };
  const auto scalar_if_uniform = [&](std::size_t i) {
    const ValueId id = instruction.args[i];
    return id != ir::no_value && uniform.has(id) ? builder.extract(scope[id], 0) : arg(i);
  };
  const auto stream = [&] {
    return Stream{scope.bases[instruction.slot], frame_[layout.lane_stride(instruction.slot)],
                  walks_[instruction.slot]};
  };
  const DType dtype = instruction.dtype;
  switch (instruction.op) {
    case Op::index: return emit_index(stream(), lanes);
    case Op::load:
      return from_memory(emit_load(stream(), memory_kind(dtype), lanes, scalar_if_uniform(0),
                                   scalar_if_uniform(1)),
                         dtype);
    case Op::store: {
      const bool bypass = schedule.bypass_cache && !kernel.accesses[instruction.slot].per_row;
      emit_store(stream(), to_memory(arg(0), dtype), lanes,
                 bypass ? StoreMode::bypass_cache : StoreMode::plain);
      return {};
    }
    case Op::check: emit_check(arg(0), arg(1), arg(2), lanes); return {};
    case Op::astype: return cast(arg(0), kernel[instruction.args[0]].dtype, dtype);
    default: return emit_elementwise(instruction.op, dtype, arg(0), arg(1), arg(2));
  }
}

void Body::evaluate(std::span<const ValueId> roots, Scope& scope, const Lanes& lanes) {
  for (const ValueId id : ir::needed_for(kernel, roots, scope.known))
    scope.set(id, emit(kernel[id], scope, lanes));
}

void Body::hoist(std::span<const ValueId> roots, const ir::ValueSet& invariant, Scope& scope) {
  std::vector<ValueId> needed = ir::needed_for(kernel, roots, scope.known);
  std::erase_if(needed, [&](ValueId id) { return !invariant.has(id); });
  evaluate(needed, scope, one_vector());
}

Vals Body::start(const ir::Sweep& sweep, unsigned lanes) const {
  Vals accumulators;
  for (const ValueId id : sweep.reductions)
    accumulators.push_back(reducer(id).identity({reducer(id).kind(), lanes}));
  return accumulators;
}

Val Body::total_address(ValueId reduction, Val chunk) const {
  const auto position = std::ranges::find(reductions_, reduction) - reductions_.begin();
  return frame_[word::totals] + (chunk * scratch.reductions + position) * frame_[word::total_bytes];
}

void Body::in_phase(std::size_t phase, const std::function<void()>& body) {
  builder.when((frame_[word::phase_begin] <= phase) & (frame_[word::phase_end] > phase), body);
}

Val Body::new_slot(std::int64_t element_bytes) {
  scratch.slot_element_bytes = std::max(scratch.slot_element_bytes, element_bytes);
  const Val rows = schedule.transposes() ? frame_[word::rows] : builder.index(1);
  return frame_[word::scratch] + frame_[word::slot_bytes] * rows * scratch.slots++;
}

void Body::save(Val slot, Val value, const Lanes& lanes) const {
  if (value.type.kind == Kind::bit) value = convert(value, Kind::u8);
  builder.store(value, slot + lanes.first * value.type.element_bytes());
}

Val Body::restore(Val slot, Kind kind, const Lanes& lanes) const {
  const Type type{kind == Kind::bit ? Kind::u8 : kind, lanes.width};
  const Val value = builder.load(type, slot + lanes.first * type.element_bytes());
  return kind == Kind::bit ? not_equal(value, 0) : value;
}

}  // namespace kfuse::jit::cpu
