#pragma once

// A choice among loads that is the same in all lanes, as a concat makes along any axis but theirs,
// becomes one load from a chosen address.
//   before:  for each lane:  where(c, load(a + lane), load(b + lane))
//   after:   p = c ? a : b;  for each lane:  load(p + lane)

#include "jit/cpu/codegen/body.hpp"

namespace kfuse::jit::cpu {

/// Adds to `scope.chosen_loads` those that `roots` need. The uniform values are in the scope.
void choose_loads(const Body& body, std::span<const ir::ValueId> roots, Scope& scope);

}  // namespace kfuse::jit::cpu
