#pragma once

// One evaluation: take the work from the context, plan it, run it, and hand back what was computed.
// The context's mutex is held for the first and last of these only. If a step fails, those before
// it keep their results and the rest stay pending.

#include "runtime/exec/executor.hpp"
#include "runtime/lazy/subgraph.hpp"

#include <functional>
#include <mutex>
#include <span>

namespace kfuse::runtime {

/// The targets are of this context, or in memory. See `Subgraph::extract` for `pinned`.
void evaluate(ContextState& context, std::span<const Target> targets, bool pinned = false);

inline void evaluate(Node& node, Need need = Need::stored) {
  const Target target{&node, need};
  if (!node.in_memory()) evaluate(*node.context, {&target, 1});
}

/// The same, on behalf of a context that may be another. It hears of any bad index too.
void evaluate_for(ContextState& user, ContextState& context, std::span<const Target> targets,
                  const Observer& observer = nullptr);

inline void evaluate_for(ContextState& user, Node& node) {
  const Target target{&node};
  if (!node.in_memory()) evaluate_for(user, *node.context, {&target, 1});
}

/// Runs whole groups of pending ops, oldest first, until at most `remaining` are left. The
/// `spared` newest ones do not run, and do not count.
void run_pending(ContextState& context, std::int64_t remaining, std::int64_t spared = 0);

/// Finds the targets' work, after waiting for any of it that another thread is evaluating. Returns
/// whether it merged any repeats.
bool find_when_free(ContextState& context, std::unique_lock<std::mutex>& lock, Subgraph& subgraph,
                    std::span<const Target> targets, bool merges_repeats);

}  // namespace kfuse::runtime
