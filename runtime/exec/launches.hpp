#pragma once

#include "fusion/plan.hpp"
#include "jit/backend.hpp"
#include "runtime/exec/accounting.hpp"

#include <deque>

namespace kfuse::runtime {

/// What an Executor works in, for one queue. It is reused, so that a warm run allocates nothing.
class Launches {
 public:
  struct Slot {
    std::unique_ptr<jit::Launch> launch;
    ir::Arguments arguments;
    // Only in one that is kept, once it has been bound.
    std::shared_ptr<const jit::Code> code = nullptr;
    std::vector<std::int64_t> offsets = {};  ///< Of each map's base from its memory.
  };

  /// For any plan. A slot is bound afresh for each kernel.
  Launches() = default;
  /// For one plan and one graph, whose addresses may change but not their alignment. Each kernel is
  /// bound once, and keeps its slot and its code.
  Launches(const fusion::Plan& plan, const BoundGraph& bound);

  [[nodiscard]] bool are_kept() const { return !first_slots_.empty(); }
  Slot& slot(jit::Queue& queue, const fusion::Plan& plan, std::size_t step, std::size_t kernel);
  /// Lets go of what a run that failed has left loaded.
  void clear() noexcept;
  /// Roughly, with the code that is kept.
  [[nodiscard]] std::size_t bytes() const;

  std::vector<StepCounts> counts;  ///< By step, if they are kept.
  std::string key;
  std::vector<std::int64_t> sizes;
  std::vector<MemoryView> views;

 private:
  std::vector<std::size_t> first_slots_;  // By step.
  std::deque<Slot> slots_;
};

}  // namespace kfuse::runtime
