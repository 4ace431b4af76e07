#include "jit/cpu/codegen/body.hpp"

#include "jit/cpu/codegen/ordering.hpp"
#include "jit/cpu/codegen/scatter.hpp"
#include "jit/cpu/codegen/sort.hpp"

#include <algorithm>
#include <cstddef>

namespace kfuse::jit::cpu {

using ir::Op;
using ir::ValueId;

namespace {

// Past these, params would not stay in registers, and are quicker to fetch than to spill.
constexpr std::size_t most_held_params = 12;
// Up to these, a loop body fits in the registers as it is.
constexpr std::size_t most_unordered_values = 24;
// In instructions, each on one register. They take about 0.1 s to compile (Xeon, Ice Lake).
constexpr int most_loop_code = 4096;
// Each is some instructions for every lane, which leave no waits for unrolling to fill.
constexpr int most_unrolled_gathers = 6;
// Beside this much arithmetic masks cost nothing, and a loop without them is not worth compiling.
constexpr std::int64_t least_always_masked_cost = 128;

}  // namespace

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
    lane_strides_.push_back(frame_[layout.lane_stride(access)]);
  }
  for (ValueId id = 0; id < kernel.size(); ++id) {
    const ir::Instruction& instruction = kernel[id];
    bool same = !instruction.has_access() || walks_[instruction.slot] == Walk::uniform;
    for (const ValueId arg : instruction.operands()) same = same && uniform.has(arg);
    if (is_edge(instruction)) {
      edges.push_back(id);
      same = true;
    }
    if (ir::reduces(instruction.op)) {
      reductions_.push_back(id);
      same = schedule.nest != Nest::column && schedule.nest != Nest::unrolled;
    }
    if (ir::is_running(instruction.op)) {
      running_totals_[id] =
          schedule.nest == Nest::column ? new_slot(8) : builder.local({reducer(id).total_kind()});
    }
    if (same && !ir::is_running(instruction.op) &&
        (!instruction.writes() || instruction.op == Op::store))
      uniform.add(id);
    if (instruction.op == Op::argsort) sort_keys = new_slot(8);
    if (instruction.op == Op::param) entry_.set(id, load_param(id, width));
  }
  scratch.reductions = std::ssize(reductions_);
}

Val Body::load_param(ValueId id, unsigned lanes) const {
  // The value is in the word's low bytes, which come first.
  const Kind kind = register_kind(kernel[id].dtype);
  const Val address = builder.frame() + 8 * layout.param(kernel[id].slot);
  const Val bits =
      builder.splat(builder.load({kind == Kind::bit ? Kind::u8 : kind}, address), lanes);
  return kind == Kind::bit ? not_equal(bits, 0) : bits;
}

bool Body::is_edge(const ir::Instruction& instruction) const {
  if (!schedule.cuts_at_edges ||
      (instruction.op != Op::less && instruction.op != Op::greater_equal))
    return false;
  const ir::Instruction& position = kernel[instruction.args[0]];
  return position.op == Op::index && walks_[position.slot] == Walk::contiguous &&
         kernel[instruction.args[1]].op == Op::param;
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

Vals Body::next_fold(Vals place, std::size_t d) const {
  const std::size_t accesses = entry_.bases.size();
  const auto move_by = [&](Vals moved, Val steps) {
    moved[accesses + d] = moved[accesses + d] + steps;
    for (std::size_t access = 0; access < accesses; ++access)
      moved[access] = moved[access] + steps * frame_[layout.fold_stride(access, d)];
    return moved;
  };
  place = move_by(std::move(place), builder.index(1));
  if (d == 0) return place;
  const Val extent = frame_[FrameLayout::fold_extent(d)];
  return builder.branch(
      equal(place[accesses + d], extent),
      [&] { return next_fold(move_by(place, builder.index(0) - extent), d - 1); },
      [&] { return place; });
}

Vals Body::for_folds(const Scope& row, Val begin, Val end, const Vals& initial,
                     const std::function<Vals(Scope, Vals)>& step) const {
  const std::size_t accesses = row.bases.size();
  Vals place = row.bases;
  place.resize(accesses + schedule.fold_rank);
  Val rest = begin;
  for (std::size_t d = schedule.fold_rank; d-- > 0;) {
    const Val position = d > 0 ? rest % frame_[FrameLayout::fold_extent(d)] : rest;
    if (d > 0) rest = rest / frame_[FrameLayout::fold_extent(d)];
    place[accesses + d] = position;
    for (std::size_t access = 0; access < accesses; ++access)
      place[access] = place[access] + position * frame_[layout.fold_stride(access, d)];
  }
  const std::ptrdiff_t own = std::ssize(place);
  place.insert(place.end(), initial.begin(), initial.end());
  const Vals last = builder.count(begin, end, builder.index(1), place, [&](Val, Vals carried) {
    Scope point = row;
    std::copy_n(carried.begin(), accesses, point.bases.begin());
    const Vals results = step(std::move(point), {carried.begin() + own, carried.end()});
    carried.erase(carried.begin() + own, carried.end());
    if (schedule.fold_rank > 0) carried = next_fold(std::move(carried), schedule.fold_rank - 1U);
    carried.insert(carried.end(), results.begin(), results.end());
    return carried;
  });
  return {last.begin() + own, last.end()};
}

bool Body::is_always_masked() const {
  std::int64_t arithmetic = kernel.cost;
  for (const std::uint8_t extent : schedule.unrolled_folds) arithmetic *= extent;
  return std::ranges::count(walks_, Walk::interleaved) == 0 && !schedule.bypass_cache &&
         (kernel.pass_count == 1 || schedule.nest == Nest::unrolled) &&
         arithmetic >= std::max(least_always_masked_cost, 32 * std::ssize(kernel.accesses));
}

Vals Body::for_lanes(Val begin, Val end, unsigned unroll, const Vals& initial, const LaneStep& step,
                     const Builder::Step& between) {
  Val middle = begin;
  Vals bulk = initial;
  if (unroll > 1 || !is_always_masked()) {
    const std::int64_t wide = std::int64_t{width} * unroll;
    middle = begin + ((end - begin) & -wide);
    bulk = builder.count(begin, middle, builder.index(wide), initial,
                         [&](Val first, const Vals& carried) {
                           return step({width * unroll, first, {}, {}}, carried);
                         });
  }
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

bool Body::is_mask(ValueId id) const {
  return kernel[id].dtype == DType::bool_ && !uniform.has(id);
}

bool Body::needs_single_vectors(ValueId id) const {
  const ir::Instruction& instruction = kernel[id];
  if (instruction.has_access() && walks_[instruction.slot] == Walk::strided) return true;
  // LLVM packs a wide vector of bits into bytes, unless it goes from a comparison to a choice.
  if (is_mask(id) && ir::info(instruction.op).rule != ir::TypeRule::compare) return true;
  return instruction.op != Op::where &&
         std::ranges::any_of(instruction.operands(), [&](ValueId arg) { return is_mask(arg); });
}

unsigned Body::unroll_for(const ir::Sweep& sweep, const ir::ValueSet& given) const {
  std::vector<ValueId> values = ir::needed_for(kernel, sweep.roots, given);
  std::erase_if(values, [&](ValueId id) { return uniform.has(id); });
  const bool is_mixed =
      std::ranges::any_of(values, [&](ValueId id) { return needs_single_vectors(id); });
  int cost = 0;
  bool has_function = false;
  unsigned most = 4;
  for (const ValueId id : values) {
    const ir::Instruction& instruction = kernel[id];
    cost += ir::info(instruction.op).cost;
    has_function |= ir::info(instruction.op).cost > 8;
    if (instruction.op == Op::running_prod) return 1;
    // Where there are masks, an index goes into one at once, and needs no registers to wait in.
    if (size_of(instruction.dtype) == 8 && (!is_mixed || instruction.op != Op::index)) most = 2;
  }
  if (cost <= 40 && is_mixed) return 1;
  const auto is_strided = [&](ValueId id) {
    return kernel[id].has_access() && walks_[kernel[id].slot] == Walk::strided;
  };
  if (std::ranges::count_if(values, is_strided) > most_unrolled_gathers) return 1;
  // A long chain of float32 is bound by latency, so it gains more from four vectors than it spills.
  const bool crowded = sweep.reductions.size() > 2 || cost > (most == 2 ? 40 : 400);
  unsigned unroll = crowded ? most / 2 : most;
  // Each op of a long chain waits for the last, and it takes eight registers to fill those waits.
  if (cost > 40 && !has_function && sweep.reductions.size() <= 2) {
    const int live = order_for_registers(kernel, values);
    unroll = live <= 3 ? 2 * most : live <= 8 ? most : most / 2;
  }
  const int code = cost * static_cast<int>(4 / most);
  while (unroll > 1 && code * static_cast<int>(unroll) > most_loop_code) unroll /= 2;
  return std::min<unsigned>(unroll, schedule.most_vectors);
}

Val Body::operand(ValueId id, const Scope& scope, const Lanes& lanes) const {
  if (id == ir::no_value) return {};
  if (kernel[id].op == Op::param && kernel.param_count > most_held_params && !holds_params)
    return load_param(id, lanes.width);
  const Val value = scope[id];
  if (value.type.lanes == lanes.width) return value;
  return builder.shuffle(value, value, lanes.width,
                         [&](unsigned i) { return i % value.type.lanes; });
}

void Body::emit_check(Val bad, Val index, Val extent, const Lanes& lanes) {
  if (lanes.mask) bad = bad & lanes.mask;
  builder.when(any_lane(bad), [&] {
    // A loop over a copy in memory is far less code than a choice for each lane.
    const Val copy = builder.local(index.type);
    builder.store(index, copy);
    const Val bits = convert(builder.bits_of(bad), Kind::i64);
    const Val lane = builder.loop(
        {builder.index(0)}, [&](const Vals& at) { return equal((bits >> at[0]) & 1, 0); },
        [](const Vals& at) { return Vals{at[0] + 1}; })[0];
    const Val first = builder.load({index.type.kind}, copy + lane * index.type.element_bytes());
    const auto report = [&](std::size_t offset, Val value) {
      builder.store(value, frame_[word::fault] + offset, {}, StoreMode::atomic);
    };
    report(offsetof(ir::IndexFault, index), first);
    report(offsetof(ir::IndexFault, extent), builder.extract(extent, 0));
    report(offsetof(ir::IndexFault, raised), builder.index(1));
  });
}

void Body::restart_scans(const Lanes& lanes) const {
  for (const auto& [id, address] : running_totals_) {
    const Kind kind = reducer(id).total_kind();
    if (schedule.nest == Nest::column) {
      save(address, reducer(id).identity({kind, lanes.width}), lanes);
    } else {
      builder.store(reducer(id).identity({kind}), address);
    }
  }
}

Val Body::emit_running(ValueId id, Val value, const Lanes& lanes) const {
  const Reducer running = reducer(id);
  const Val address = running_totals_.at(id);
  if (schedule.nest == Nest::column) {
    const Val totals = running.combine(restore(address, running.total_kind(), lanes), value);
    save(address, totals, lanes);
    return convert(totals, running.kind());
  }
  // Lanes past the row's end spoil only the total, which nothing needs after them.
  Val total = builder.load({running.total_kind()}, address);
  const Val result = running.scan(value, total);
  builder.store(total, address);
  return result;
}

Val Body::emit(ValueId id, const Scope& scope, const Lanes& lanes) {
  const ir::Instruction& instruction = kernel[id];
  const auto arg = [&](std::size_t i) { return operand(instruction.args[i], scope, lanes); };
  const auto scalar_if_uniform = [&](std::size_t i) {
    const ValueId given = instruction.args[i];
    return given != ir::no_value && uniform.has(given) ? builder.extract(scope[given], 0) : arg(i);
  };
  const auto along = [&] { return stream(instruction.slot, scope); };
  const DType dtype = instruction.dtype;
  if (const auto chosen = scope.chosen_loads.find(id); chosen != scope.chosen_loads.end()) {
    const Stream from{chosen->second.base, {}, Walk::contiguous};
    return from_memory(emit_load(from, memory_kind(dtype), lanes, {}, chosen->second.guard), dtype);
  }
  switch (instruction.op) {
    case Op::index: return emit_index(along(), lanes);
    case Op::load:
      return from_memory(
          emit_load(along(), memory_kind(dtype), lanes, scalar_if_uniform(0), scalar_if_uniform(1)),
          dtype);
    case Op::store: {
      const bool bypass = schedule.bypass_cache && !kernel.accesses[instruction.slot].per_row;
      emit_store(along(), to_memory(arg(0), dtype), lanes,
                 bypass ? StoreMode::bypass_cache : StoreMode::plain);
      return {};
    }
    case Op::scatter:
    case Op::scatter_add:
      emit_scatter(instruction, along(), lanes, arg(0), scalar_if_uniform(1), scalar_if_uniform(2));
      return {};
    case Op::argsort: save(sort_keys, sort_key(arg(0), arg(2)), lanes); return {};
    case Op::column_sum: {
      const auto place = std::ranges::find(kernel.column_sums, instruction.slot);
      const Val sums =
          frame_[word::totals] + frame_[word::total_bytes] * (place - kernel.column_sums.begin());
      save(sums, restore(sums, register_kind(dtype), lanes) + arg(0), lanes);
      return {};
    }
    case Op::running_sum:
    case Op::running_prod: return emit_running(id, arg(0), lanes);
    case Op::check: emit_check(arg(0), arg(1), arg(2), lanes); return {};
    case Op::astype: return cast(arg(0), kernel[instruction.args[0]].dtype, dtype);
    case Op::where: {
      const bool may_branch = !edges.empty() || schedule.nest == Nest::unrolled;
      return select(may_branch ? scalar_if_uniform(0) : arg(0), arg(1), arg(2));
    }
    default: return emit_elementwise(instruction.op, dtype, arg(0), arg(1), arg(2));
  }
}

void Body::evaluate(std::span<const ValueId> roots, Scope& scope, const Lanes& lanes) {
  std::vector<ValueId> values = ir::needed_for(kernel, roots, scope.known);
  if (values.size() > most_unordered_values) order_for_registers(kernel, values);
  const auto is_narrow = [&](ValueId id) { return needs_single_vectors(id); };
  const bool is_mixed = lanes.width > width && std::ranges::any_of(values, is_narrow);
  std::map<ValueId, Vals> parts;
  for (const ValueId id : values) {
    const auto has_mask = [&](ValueId each) { return is_mask(each); };
    const bool goes_in_parts = is_mixed && !ir::is_running(kernel[id].op) &&
                               (is_narrow(id) || is_mask(id) || kernel[id].op == Op::index ||
                                std::ranges::any_of(kernel[id].operands(), has_mask));
    scope.set(id, goes_in_parts ? emit_in_parts(id, scope, lanes, parts) : emit(id, scope, lanes));
  }
}

Val Body::emit_in_parts(ValueId id, const Scope& scope, const Lanes& lanes,
                        std::map<ValueId, Vals>& parts) {
  Vals& made = parts[id];
  Scope narrow = scope;
  for (unsigned first = 0; first < lanes.width; first += width) {
    for (const ValueId arg : kernel[id].operands()) {
      if (parts.contains(arg)) {
        narrow.set(arg, parts[arg][first / width]);
      } else if (scope[arg].type.lanes > width) {
        narrow.set(arg, part_of(scope[arg], first, width));
      }
    }
    made.push_back(emit(id, narrow, {width, lanes.first + first, {}, {}}));
  }
  Vals whole = made;
  for (std::size_t count = whole.size(); whole[0] && count > 1; count /= 2) {
    for (std::size_t i = 0; i < count; i += 2) whole[i / 2] = joined(whole[i], whole[i + 1]);
  }
  return whole[0];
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
