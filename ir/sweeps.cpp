#include "ir/sweeps.hpp"

#include "ir/online.hpp"

#include <algorithm>

namespace kfuse::ir {
namespace {

/// The passes in which a value of each point is made and last used, if it is kept in between.
struct Life {
  ValueId id;
  std::size_t first;
  std::size_t last;
};

std::vector<Life> find_lives(const Kernel& kernel, const Sweeps& sweeps) {
  std::vector<Life> lives;
  ValueSet given = sweeps.per_row;
  for (std::size_t pass = 0; pass < sweeps.passes.size(); ++pass) {
    std::vector<ValueId> used;
    for (const ValueId id : needed_for(kernel, sweeps.passes[pass].roots, given, &used)) {
      lives.push_back({id, pass, pass});
      given.add(id);
    }
    for (const ValueId id : used) {
      if (!sweeps.per_row.has(id)) std::ranges::find(lives, id, &Life::id)->last = pass;
    }
  }
  return lives;
}

}  // namespace

Sweeps find_sweeps(const Kernel& kernel) {
  Sweeps sweeps{std::vector<Sweep>(1), {}, ValueSet(kernel)};
  std::vector<std::size_t> ready(kernel.body.size());  // The first pass that can have each value.
  std::vector<ValueId> stores;
  for (ValueId id = 0; id < kernel.size(); ++id) {
    const Instruction& instruction = kernel[id];
    std::size_t& pass = ready[static_cast<std::size_t>(id)];
    bool per_row = instruction.has_access() ? kernel.accesses[instruction.slot].per_row
                                            : !is_running(instruction.op);
    for (const ValueId arg : instruction.operands()) {
      pass = std::max(pass, ready[static_cast<std::size_t>(arg)]);
      per_row = per_row && sweeps.per_row.has(arg);
    }
    const bool writes = instruction.writes();
    const bool effect = writes || instruction.op == Op::check;
    if (reduces(instruction.op) || (effect && !per_row)) {
      sweeps.passes.resize(std::max(sweeps.passes.size(), pass + 1));
    }
    if (reduces(instruction.op)) {
      sweeps.passes[pass++].reductions.push_back(id);
      per_row = true;
    } else if (effect && per_row) {
      sweeps.row_effects.push_back(id);
    } else if (effect) {
      (writes ? stores : sweeps.passes[pass].effects).push_back(id);
    }
    if (per_row) sweeps.per_row.add(id);
  }
  std::ranges::copy(stores, std::back_inserter(sweeps.passes.back().effects));
  for (Sweep& sweep : sweeps.passes) {
    sweep.roots = sweep.effects;
    for (const ValueId id : sweep.reductions) sweep.roots.push_back(kernel[id].args[0]);
  }
  return sweeps;
}

std::vector<Sweep> with_scan_totals(const Kernel& kernel, const Sweeps& sweeps) {
  std::vector<Sweep> passes;
  ValueSet totalled(kernel);
  const auto wanting_totals = [&](std::span<const ValueId> roots) {
    std::vector<ValueId> scans = needed_for(kernel, roots, sweeps.per_row);
    std::erase_if(scans,
                  [&](ValueId id) { return !is_running(kernel[id].op) || totalled.has(id); });
    return scans;
  };
  for (const Sweep& pass : sweeps.passes) {
    for (std::vector<ValueId> scans; !(scans = wanting_totals(pass.roots)).empty();) {
      std::erase_if(scans, [&](ValueId id) {
        return !wanting_totals(std::span(kernel[id].args).first(1)).empty();
      });
      Sweep& totals = passes.emplace_back(Sweep{.reductions = scans});
      for (const ValueId id : scans) {
        totals.roots.push_back(kernel[id].args[0]);
        totalled.add(id);
      }
    }
    passes.push_back(pass);
  }
  return passes;
}

std::vector<std::vector<ValueId>> find_kept(const Kernel& kernel, const Sweeps& sweeps) {
  std::vector<std::vector<ValueId>> kept(sweeps.passes.size());
  for (const Life& life : find_lives(kernel, sweeps)) {
    if (life.last > life.first) kept[life.first].push_back(life.id);
  }
  return kept;
}

void summarise_passes(Kernel& kernel) {
  const Sweeps sweeps = find_sweeps(kernel);
  kernel.pass_count = sweeps.passes.size();
  kernel.online_pass_count = fold_online(kernel, sweeps).size();
  kernel.ends_with_row_work = !sweeps.row_effects.empty();
  kernel.has_checks = std::ranges::count(kernel.body, Op::check, &Instruction::op) > 0;
  kernel.has_scatter = std::ranges::any_of(kernel.body, scatters, &Instruction::op);
  kernel.has_sort = std::ranges::count(kernel.body, Op::argsort, &Instruction::op) > 0;
  kernel.column_sums.clear();
  for (const Instruction& instruction : kernel.body) {
    if (instruction.op == Op::column_sum) kernel.column_sums.push_back(instruction.slot);
  }
  kernel.is_ordered =
      kernel.has_reduction && (kernel.has_scatter || kernel.has_sort ||
                               std::ranges::any_of(kernel.body, is_running, &Instruction::op));
  kernel.split_pass_count =
      kernel.is_ordered ? with_scan_totals(kernel, sweeps).size() : kernel.pass_count;
  std::vector<std::int64_t> held(kernel.pass_count, 0);
  std::vector<std::int64_t> kept(kernel.pass_count, 0);
  for (const Life& life : find_lives(kernel, sweeps)) {
    const Instruction& value = kernel[life.id];
    const int words = size_of(value.dtype) == 8 ? 2 : 1;
    if (value.op == Op::load) held[life.first] += words;
    for (std::size_t pass = life.first + 1; pass <= life.last; ++pass) {
      held[pass] += words;
      kept[pass] += words;
    }
  }
  kernel.held_words = std::max<std::int64_t>(std::ranges::max(held), 1);
  kernel.kept_words = std::ranges::max(kept);
}

int cost_of_rereading(const Kernel& kernel) {
  const Sweeps sweeps = find_sweeps(kernel);
  ValueSet seen(kernel);
  int cost = 0;
  for (const Sweep& pass : sweeps.passes) {
    for (const ValueId id : needed_for(kernel, pass.roots, sweeps.per_row)) {
      if (seen.has(id)) cost += info(kernel[id].op).cost;
      seen.add(id);
    }
  }
  return cost;
}

std::vector<ValueId> needed_for(const Kernel& kernel, std::span<const ValueId> roots,
                                const ValueSet& given, std::vector<ValueId>* used) {
  ValueSet wanted(kernel);
  for (const ValueId id : roots) wanted.add(id);
  std::vector<ValueId> needed;
  for (ValueId id = kernel.size(); id-- > 0;) {
    if (!wanted.has(id)) continue;
    if (given.has(id)) {
      if (used != nullptr) used->push_back(id);
      continue;
    }
    needed.push_back(id);
    for (const ValueId arg : kernel[id].operands()) wanted.add(arg);
  }
  std::ranges::reverse(needed);
  return needed;
}

}  // namespace kfuse::ir
