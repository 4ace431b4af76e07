#include "jit/cpu/codegen/choices.hpp"

namespace kfuse::jit::cpu {

using ir::Op;
using ir::ValueId;

void choose_loads(const Body& body, std::span<const ValueId> roots, Scope& scope) {
  const ir::Kernel& kernel = body.kernel;
  Builder& builder = body.builder;
  std::vector<int> uses(kernel.body.size());
  for (const ir::Instruction& instruction : kernel.body) {
    for (const ValueId arg : instruction.operands()) ++uses[static_cast<std::size_t>(arg)];
  }
  const auto is_at_hand = [&](ValueId id) { return body.uniform.has(id) && scope.known.has(id); };
  const auto is_a_choice = [&](ValueId id, DType dtype) {
    const ir::Instruction& load = kernel[id];
    if (uses[static_cast<std::size_t>(id)] != 1 || load.dtype != dtype) return false;
    return scope.chosen_loads.contains(id) ||
           (load.op == Op::load && body.walk(load.slot) == Walk::contiguous &&
            load.args[0] == ir::no_value &&
            (load.args[1] == ir::no_value || is_at_hand(load.args[1])));
  };
  const auto absorb = [&](ValueId id) -> ChosenLoad {
    scope.known.add(id);
    if (const auto inner = scope.chosen_loads.extract(id)) return inner.mapped();
    const ValueId guard = kernel[id].args[1];
    return {scope.bases[kernel[id].slot],
            guard == ir::no_value ? equal(builder.index(0), 0) : builder.extract(scope[guard], 0)};
  };
  for (const ValueId id : ir::needed_for(kernel, roots, scope.known)) {
    const auto& [condition, yes, no] = kernel[id].args;
    if (kernel[id].op != Op::where || !is_at_hand(condition) ||
        !is_a_choice(yes, kernel[id].dtype) || !is_a_choice(no, kernel[id].dtype))
      continue;
    const Val takes_first = builder.extract(scope[condition], 0);
    const ChosenLoad first = absorb(yes);
    const ChosenLoad second = absorb(no);
    scope.chosen_loads[id] = {builder.select(takes_first, first.base, second.base),
                              builder.select(takes_first, first.guard, second.guard)};
  }
}

}  // namespace kfuse::jit::cpu
