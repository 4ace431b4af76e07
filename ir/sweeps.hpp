#pragma once

// A value that rests on a reduction cannot be had until a pass over the reduced dimensions has
// finished. This sorts a kernel's work into those passes, for any back end to build its loops on.

#include "ir/kernel.hpp"

#include <span>
#include <vector>

namespace kfuse::ir {

/// A set of a kernel's values.
class ValueSet {
 public:
  explicit ValueSet(const Kernel& kernel) : members_(kernel.body.size()) {}

  [[nodiscard]] bool has(ValueId id) const { return members_[static_cast<std::size_t>(id)]; }
  void add(ValueId id) { members_[static_cast<std::size_t>(id)] = true; }

 private:
  std::vector<bool> members_;
};

struct Sweep {
  std::vector<ValueId> reductions;  ///< Those that it accumulates.
  std::vector<ValueId> effects;     ///< Its checks and stores.
  std::vector<ValueId> roots;       ///< What it evaluates at each point: all that those two need.
};

struct Sweeps {
  /// At least one. Only the last stores anything, so that a kernel can work in place.
  std::vector<Sweep> passes;
  /// Checks and stores that happen once per row, after all passes.
  std::vector<ValueId> row_effects;
  /// Values that do not change along the reduced dimensions.
  ValueSet per_row;
};

Sweeps find_sweeps(const Kernel& kernel);

/// The passes for a back end that cuts scans into parts. Before a scan is first used, a further one
/// has it among its reductions, and finds each part's total.
std::vector<Sweep> with_scan_totals(const Kernel& kernel, const Sweeps& sweeps);

/// For each pass, the values of each point that it is the first to need and that a later one needs.
std::vector<std::vector<ValueId>> find_kept(const Kernel& kernel, const Sweeps& sweeps);

/// Sets those fields of the kernel that follow from its passes.
void summarise_passes(Kernel& kernel);

/// What is computed again at each point, if every pass starts from the inputs.
int cost_of_rereading(const Kernel& kernel);

/// What must be evaluated to get `roots`, in order, when the values in `given` are at hand. Those
/// that it takes from `given` are appended to `used`, if that is not null.
std::vector<ValueId> needed_for(const Kernel& kernel, std::span<const ValueId> roots,
                                const ValueSet& given, std::vector<ValueId>* used = nullptr);

}  // namespace kfuse::ir
