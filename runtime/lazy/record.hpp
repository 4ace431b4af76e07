#pragma once

// Adds nodes to a context. Operands are consumed.

#include "runtime/lazy/current_context.hpp"
#include "runtime/lazy/handles.hpp"

#include <functional>
#include <span>
#include <string_view>

namespace kfuse::runtime {

/// Checks that the operands are of the context's engine and device, and evaluates any that another
/// context has yet to.
void admit(ContextState& context, std::string_view op, std::span<const Tensor> operands);

/// Another thread's gradient would not hear of what this one does with the node.
void refuse_if_followed_elsewhere(std::string_view op, const Node& node);

/// Before an op that `takes_state`: runs all that is pending, if a loop's next step begins with it.
void finish_last_step(ContextState& context, std::span<const Tensor> operands);

/// Adds a node for admitted operands, and runs nothing. Hold the context's mutex; what is left in
/// `operands` must be destroyed after unlocking.
Node& add_node(ContextState& context, const ir::Operation& operation, std::span<Tensor> operands);
/// Makes a node from `add_node` one of the user's ops. Hold the context's mutex. Returns whether
/// `run_due` has to be called.
bool count_op(ContextState& context, Node& node);
/// Runs what the config says may not wait, now that `newest` is recorded.
void run_due(ContextState& context, Node& newest);

/// Records one of the user's ops.
Tensor record_op(std::string_view op, const ir::Operation& operation, std::span<Tensor> operands);
/// Calls `record`, with no flush between its ops.
Tensor record_together(ContextState& context, const std::function<Tensor()>& record);
/// Records what counts as no op: a view, a source, or work of the runtime's own.
Tensor record_free(ContextState& context, std::string_view op, const ir::Operation& operation,
                   std::span<Tensor> operands = {});
Tensor record_view(std::string_view op, const ir::Operation& operation, Tensor base);
/// The same value as a tensor of its own. The planner leaves it in place, or copies it, as needed.
Tensor record_contiguous(Tensor base);
/// A tensor that is in memory from the start.
Tensor record_input(ContextState& context, const ir::Operation& operation, Storage storage);
/// The same, copied from row-major elements in the CPU's memory.
Tensor record_copy(ContextState& context, const ir::Operation& operation, const void* data);

/// Keeps `max_pending_ops` from running any of a context's work.
class NoFlush {
 public:
  explicit NoFlush(ContextState& context) : context_(context) { ++context_.programs_recording; }
  NoFlush(const NoFlush&) = delete;
  NoFlush& operator=(const NoFlush&) = delete;
  ~NoFlush() { --context_.programs_recording; }

 private:
  ContextState& context_;
};

/// Counts an op whose result takes no kernel, such as a sum of no elements.
void count_trivial_op(const ContextState& context);

}  // namespace kfuse::runtime
