// The nest whose lanes are separate reductions. Memory is read in its own order, a few rows of the
// tile at a time, and each lane's total and other per-row values live in scratch memory.

#include "jit/cpu/codegen/nests.hpp"

#include <map>

namespace kfuse::jit::cpu {
namespace {

using ir::ValueId;
using Slots = std::map<ValueId, Val>;

/// The row's scope with the totals of the passes before `phase`, added up over the chunks.
Scope with_earlier_results(Body& body, Scope scope, std::size_t phase, const Lanes& lanes) {
  Builder& builder = body.builder;
  for (const ir::Sweep& sweep : std::span(body.sweeps.passes).first(phase)) {
    for (const ValueId id : sweep.reductions) {
      const Reducer reducer = body.reducer(id);
      const auto total_of = [&](Val chunk) {
        return body.restore(body.total_address(id, chunk), reducer.total_kind(), lanes);
      };
      const Vals total =
          builder.count(builder.index(1), body[word::chunk_count], builder.index(1),
                        {total_of(builder.index(0))}, [&](Val chunk, const Vals& so_far) {
                          return Vals{reducer.combine(so_far[0], total_of(chunk))};
                        });
      scope.set(id, convert(total[0], reducer.kind()));
    }
  }
  return scope;
}

/// Empties the pass's totals, and puts the per-row values that it uses in slots.
Slots prepare_pass(Body& body, const Scope& row, std::size_t phase) {
  const ir::Sweep& sweep = body.sweeps.passes[phase];
  std::vector<ValueId> used;
  ir::needed_for(body.kernel, sweep.roots, body.sweeps.per_row, &used);
  std::erase_if(used, [&](ValueId id) { return row.known.has(id); });
  Slots slots;
  for (const ValueId id : used)
    slots[id] = body.new_slot(Type{register_kind(body.kernel[id].dtype)}.element_bytes());
  body.for_lanes(1, [&](const Lanes& lanes) {
    Scope scope = with_earlier_results(body, row, phase, lanes);
    body.evaluate(used, scope, lanes);
    body.restart_scans(lanes);
    for (const auto& [id, slot] : slots) body.save(slot, scope[id], lanes);
    for (const ValueId id : sweep.reductions) {
      const Reducer reducer = body.reducer(id);
      body.save(body.total_address(id, body[word::chunk]),
                reducer.identity({reducer.total_kind(), lanes.width}), lanes);
    }
  });
  return slots;
}

/// Takes the folds from `begin` to `end` into the totals of some lanes.
void emit_run(Body& body, const ir::Sweep& sweep, const Scope& scope, const Lanes& lanes, Val begin,
              Val end) {
  const Vals run = body.for_folds(
      scope, begin, end, body.start(sweep, lanes.width), [&](Scope point, Vals so_far) {
        body.hoist(sweep.roots, body.uniform, point);
        body.evaluate(sweep.roots, point, lanes);
        for (std::size_t i = 0; i < so_far.size(); ++i) {
          const ValueId id = sweep.reductions[i];
          so_far[i] = body.reducer(id).combine(so_far[i],
                                               body.operand(body.kernel[id].args[0], point, lanes));
        }
        return so_far;
      });
  for (std::size_t i = 0; i < run.size(); ++i) {
    const Reducer reducer = body.reducer(sweep.reductions[i]);
    const Val totals = body.total_address(sweep.reductions[i], body[word::chunk]);
    body.save(totals, reducer.combine(body.restore(totals, reducer.total_kind(), lanes), run[i]),
              lanes);
  }
}

void emit_pass(Body& body, const Scope& row, std::size_t phase) {
  const ir::Sweep& sweep = body.sweeps.passes[phase];
  const Slots slots = prepare_pass(body, row, phase);
  const unsigned unroll = body.unroll_for(sweep, body.sweeps.per_row);
  const Val run_length = body[word::folds_per_flush];
  body.builder.count(body[word::fold_begin], body[word::fold_end], run_length, [&](Val begin) {
    const Val end = at_most(begin + run_length, body[word::fold_end]);
    body.for_lanes(unroll, [&](const Lanes& lanes) {
      Scope scope = row;
      for (const auto& [id, slot] : slots)
        scope.set(id, body.restore(slot, register_kind(body.kernel[id].dtype), lanes));
      emit_run(body, sweep, scope, lanes, begin, end);
    });
  });
}

}  // namespace

void emit_columns(Body& body) {
  const std::size_t passes = body.sweeps.passes.size();
  body.for_each_row([&](const Scope& row) {
    for (std::size_t phase = 0; phase < passes; ++phase)
      body.in_phase(phase, [&] { emit_pass(body, row, phase); });
    if (body.sweeps.row_effects.empty()) return;
    body.in_phase(passes, [&] {
      body.for_lanes(1, [&](const Lanes& lanes) {
        Scope scope = with_earlier_results(body, row, passes, lanes);
        body.evaluate(body.sweeps.row_effects, scope, lanes);
      });
    });
  });
}

}  // namespace kfuse::jit::cpu
