// The nests whose lane dimension is reduced, or that reduce nothing.

#include "ir/types.hpp"
#include "jit/cpu/codegen/choices.hpp"
#include "jit/cpu/codegen/math.hpp"
#include "jit/cpu/codegen/nests.hpp"
#include "jit/cpu/codegen/sort.hpp"

#include <algorithm>
#include <map>

namespace kfuse::jit::cpu {
namespace {

using ir::Op;
using ir::ValueId;

// Values that an accumulator takes in before it is added to the total.
constexpr std::int64_t lanes_per_flush = 1024;

/// What a pass over a resident row does besides its own work.
struct Extras {
  std::map<ValueId, Val> saves;      ///< Values to put in their slots for a later pass.
  std::map<ValueId, Val> restores;   ///< Values to take from theirs.
  std::vector<std::size_t> fetches;  ///< Accesses whose next row to prefetch.
  Vals ends;                         ///< Of the lanes that it covers, if not all.
};

Vals empty_totals(const Body& body, const ir::Sweep& sweep) {
  Vals totals;
  for (const ValueId id : sweep.reductions) {
    totals.push_back(body.reducer(id).identity({body.reducer(id).total_kind()}));
  }
  return totals;
}

void set_result(const Body& body, ValueId reduction, Val total, Scope& scope) {
  scope.set(reduction,
            body.builder.splat(convert(total, body.reducer(reduction).kind()), body.width));
}

void prefetch_next_row(const Body& body, std::size_t access, const Scope& scope,
                       const Lanes& lanes) {
  const auto size = static_cast<std::int64_t>(size_of(body.kernel.accesses[access].dtype));
  const Val start = scope.bases[access] + body.row_stride(access) + lanes.first * size;
  for (std::int64_t offset = 0; offset < lanes.width * size; offset += cache_line) {
    body.builder.prefetch(start + offset);
  }
}

/// Whether a sum may take in its terms unrounded. With one pass, their factors are at hand.
bool can_contract(const Body& body, const ir::Instruction& reduction) {
  const ir::Instruction& term = body.kernel[reduction.args[0]];
  return body.kernel.products && body.sweeps.passes.size() == 1 && reduction.op == Op::sum &&
         term.op == Op::product_term && term.dtype == reduction.dtype &&
         (term.dtype == DType::float32 || term.dtype == DType::float64);
}

/// One pass along the lanes. Returns `totals` with this row's values taken in.
Vals emit_pass(Body& body, const ir::Sweep& sweep, Scope scope, const Extras& extras,
               const Vals& totals) {
  Builder& builder = body.builder;
  for (const auto& [id, slot] : extras.restores) scope.known.add(id);
  body.hoist(sweep.roots, body.uniform, scope);
  if (body.schedule.nest == Nest::pointwise) choose_loads(body, sweep.roots, scope);
  const unsigned unroll = body.unroll_for(sweep, scope.known);
  const auto for_each_reduction = [&](Vals values, const auto& change) {
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = change(body.reducer(sweep.reductions[i]), i);
    return values;
  };
  const auto step = [&](const Lanes& lanes, const Vals& accumulators) {
    Scope point = scope;
    for (const auto& [id, slot] : extras.restores) {
      point.set(id, body.restore(slot, register_kind(body.kernel[id].dtype), lanes));
    }
    if (!lanes.mask) {
      for (const std::size_t access : extras.fetches) prefetch_next_row(body, access, scope, lanes);
    }
    body.evaluate(sweep.roots, point, lanes);
    for (const auto& [id, slot] : extras.saves) body.save(slot, point[id], lanes);
    return for_each_reduction(accumulators, [&](const Reducer& reducer, std::size_t i) {
      const ir::Instruction& reduction = body.kernel[sweep.reductions[i]];
      if (!lanes.mask && can_contract(body, reduction)) {
        const auto factors = body.kernel[reduction.args[0]].args;
        return math::multiply_add(body.operand(factors[0], point, lanes),
                                  body.operand(factors[1], point, lanes), accumulators[i]);
      }
      const Val value = body.operand(reduction.args[0], point, lanes);
      return reducer.combine(
          accumulators[i],
          lanes.mask ? select(lanes.mask, value, reducer.identity(value.type)) : value);
    });
  };
  const auto narrow = [&](const Vals& wide) {
    return for_each_reduction(wide, [&](const Reducer& reducer, std::size_t i) {
      return reducer.narrow(wide[i], body.width);
    });
  };
  const Val length = body[word::lanes];
  body.restart_scans(body.one_vector());
  if (sweep.reductions.empty()) {
    const Vals ends = extras.ends.empty() ? Vals{builder.index(0), length} : extras.ends;
    return body.for_lanes(ends[0], ends[1], unroll, {}, step, narrow);
  }
  return builder.count(
      builder.index(0), length, builder.index(lanes_per_flush), totals,
      [&](Val begin, const Vals& so_far) {
        const Vals run = body.for_lanes(begin, at_most(begin + lanes_per_flush, length), unroll,
                                        body.start(sweep, body.width * unroll), step, narrow);
        return for_each_reduction(so_far, [&](const Reducer& reducer, std::size_t i) {
          return reducer.combine(so_far[i], builder.extract(reducer.narrow(run[i], 1), 0));
        });
      });
}

/// Whether a value is as cheap to get again as to keep: it is a load from the row, which is in the
/// cache by now, or one quick op on such a load or on a value that is kept anyway.
bool is_cheap_again(const Body& body, ValueId id, const std::map<ValueId, Val>& slots) {
  const auto is_at_hand = [&](ValueId value) {
    const ir::Instruction& instruction = body.kernel[value];
    return slots.contains(value) ||
           (instruction.op == Op::load && body.kernel.accesses[instruction.slot].plain &&
            body.walk(instruction.slot) == Walk::contiguous);
  };
  if (is_at_hand(id)) return !slots.contains(id);
  const ir::Instruction& instruction = body.kernel[id];
  int varying = 0;
  for (const ValueId arg : instruction.operands()) {
    if (!body.uniform.has(arg)) varying += is_at_hand(arg) ? 1 : 2;
  }
  const bool rounds = ir::is_half(instruction.dtype);
  return varying == 1 && ir::info(instruction.op).cost == 1 && !instruction.has_access() && !rounds;
}

/// Decides which values each pass keeps for later ones, and where the next row is prefetched.
std::vector<Extras> plan_residence(Body& body) {
  const std::vector<ir::Sweep>& passes = body.sweeps.passes;
  std::vector<Extras> extras(passes.size());
  std::map<ValueId, Val> slots;
  std::map<ValueId, std::size_t> computed_in;
  for (std::size_t pass = 0; pass < passes.size(); ++pass) {
    ir::ValueSet given = body.uniform;
    for (const auto& [id, earlier] : computed_in) {
      if (!is_cheap_again(body, id, slots)) given.add(id);
    }
    std::vector<ValueId> used;
    const std::vector<ValueId> needed =
        ir::needed_for(body.kernel, passes[pass].roots, given, &used);
    for (const ValueId id : used) {
      if (body.uniform.has(id)) continue;
      if (!slots.contains(id)) {
        slots[id] = body.new_slot(Type{register_kind(body.kernel[id].dtype)}.element_bytes());
        extras[computed_in[id]].saves[id] = slots[id];
      }
      extras[pass].restores[id] = slots[id];
    }
    for (const ValueId id : needed) computed_in.try_emplace(id, pass);
  }
  // Memory is idle during the later passes, so the second one fetches what the first will want
  // next. A matrix that multiplies a vector is mostly far larger than any cache.
  for (const auto& [id, pass] : computed_in) {
    const ir::Instruction& instruction = body.kernel[id];
    if ((passes.size() > 1 || body.kernel.products) && pass == 0 && instruction.op == Op::load &&
        body.kernel.accesses[instruction.slot].plain &&
        body.schedule.walks[instruction.slot] == Walk::contiguous) {
      extras[passes.size() > 1 ? 1 : 0].fetches.push_back(instruction.slot);
    }
  }
  return extras;
}

/// The row's scope with the totals of the passes before `phase`, added up over the chunks.
Scope with_earlier_results(Body& body, Scope scope, std::size_t phase) {
  Builder& builder = body.builder;
  for (const ir::Sweep& sweep : std::span(body.sweeps.passes).first(phase)) {
    const Vals totals = builder.count(
        builder.index(0), body[word::chunk_count], builder.index(1), empty_totals(body, sweep),
        [&](Val chunk, Vals so_far) {
          for (std::size_t i = 0; i < so_far.size(); ++i) {
            const ValueId id = sweep.reductions[i];
            so_far[i] = body.reducer(id).combine(
                so_far[i], builder.load(so_far[i].type, body.total_address(id, chunk)));
          }
          return so_far;
        });
    for (std::size_t i = 0; i < totals.size(); ++i)
      set_result(body, sweep.reductions[i], totals[i], scope);
  }
  return scope;
}

/// Goes through a row from one edge to the next, so that no mask differs between lanes.
void emit_stretches(Body& body, const Scope& row) {
  Builder& builder = body.builder;
  const Val length = body[word::lanes];
  const auto stretch = [&](const Vals& carried) {
    const Val begin = carried[0];
    Val end = length;
    Scope scope = row;
    for (const ValueId id : body.edges) {
      const ir::Instruction& edge = body.kernel[id];
      const Val place =
          builder.extract(row[edge.args[1]], 0) - row.bases[body.kernel[edge.args[0]].slot];
      const Val is_before = begin < place;
      end = select(is_before, at_most(end, place), end);
      scope.set(id, builder.splat(edge.op == Op::less ? is_before : ~is_before, body.width));
    }
    emit_pass(body, body.sweeps.passes[0], scope, {.ends = {begin, end}}, {});
    return Vals{end};
  };
  builder.loop(
      {builder.index(0)}, [&](const Vals& carried) { return carried[0] < length; }, stretch);
}

}  // namespace

void emit_resident_rows(Body& body) {
  if (!body.edges.empty()) return body.for_each_row([&](Scope& row) { emit_stretches(body, row); });
  const std::vector<Extras> extras = plan_residence(body);
  body.for_each_row([&](Scope& row) {
    for (std::size_t pass = 0; pass < extras.size(); ++pass) {
      const ir::Sweep& sweep = body.sweeps.passes[pass];
      body.hoist(sweep.roots, body.uniform, row);
      const Vals totals = emit_pass(body, sweep, row, extras[pass], empty_totals(body, sweep));
      for (std::size_t i = 0; i < totals.size(); ++i)
        set_result(body, sweep.reductions[i], totals[i], row);
    }
    body.evaluate(body.sweeps.row_effects, row, body.one_vector());
    if (body.kernel.has_sort) emit_sort(body, row);
  });
}

void emit_streamed_rows(Body& body) {
  Builder& builder = body.builder;
  const std::vector<ir::Sweep>& passes = body.sweeps.passes;
  body.for_each_row([&](const Scope& row) {
    for (std::size_t phase = 0; phase < passes.size(); ++phase) {
      body.in_phase(phase, [&] {
        const ir::Sweep& sweep = passes[phase];
        Scope scope = with_earlier_results(body, row, phase);
        body.hoist(sweep.roots, body.sweeps.per_row, scope);
        const Vals totals =
            body.for_folds(scope, body[word::fold_begin], body[word::fold_end],
                           empty_totals(body, sweep), [&](const Scope& point, const Vals& so_far) {
                             return emit_pass(body, sweep, point, {}, so_far);
                           });
        for (std::size_t i = 0; i < totals.size(); ++i) {
          builder.store(totals[i], body.total_address(sweep.reductions[i], body[word::chunk]));
        }
      });
    }
    if (body.sweeps.row_effects.empty()) return;
    body.in_phase(passes.size(), [&] {
      Scope scope = with_earlier_results(body, row, passes.size());
      body.evaluate(body.sweeps.row_effects, scope, body.one_vector());
    });
  });
}

}  // namespace kfuse::jit::cpu
