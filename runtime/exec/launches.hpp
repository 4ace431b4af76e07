#pragma once

#include "fusion/plan.hpp"
#include "jit/backend.hpp"
#include "runtime/exec/accounting.hpp"

#include <deque>
#include <map>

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

  /// Steps in a row that call no host code, with enough kernels to be worth queueing as one.
  struct Stretch {
    std::size_t steps = 0;
    bool writes = false;
    int runs = 0;
    std::unique_ptr<jit::Batch> batch = nullptr;
  };

  /// For any plan. A slot is bound afresh for each kernel.
  Launches() = default;
  /// For one plan and one graph, whose addresses may change but not their alignment. Each kernel is
  /// bound once, and keeps its slot and its code.
  Launches(const fusion::Plan& plan, const BoundGraph& bound);

  [[nodiscard]] bool are_kept() const { return !first_slots_.empty(); }
  /// `stage` counts the steps before it that are ready at the same time.
  Slot& slot(jit::Queue& queue, const fusion::Plan& plan, std::size_t step, std::size_t kernel,
             std::size_t stage);
  /// Counts a run of any stretch that starts at the step, and gives it if it has run often enough.
  Stretch* hot_stretch(std::size_t step);
  /// Lets go of what a run that failed has left loaded.
  void clear() noexcept;
  /// Roughly, with the code that is kept.
  [[nodiscard]] std::size_t bytes() const;

  std::vector<StepCounts> counts;  ///< By step, if they are kept.
  std::string key;
  std::vector<std::int64_t> sizes;
  std::vector<MemoryView> views;
  std::vector<jit::Launch*> loaded;

 private:
  std::vector<std::size_t> first_slots_;  // By step.
  std::deque<Slot> slots_;
  std::map<std::size_t, Stretch> stretches_;  // By first step.
};

}  // namespace kfuse::runtime
