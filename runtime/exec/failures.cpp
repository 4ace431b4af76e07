// The part of the Executor that follows a bad index to the values that rest on it.

#include "ir/fail.hpp"
#include "runtime/exec/executor.hpp"

namespace kfuse::runtime {

using ir::NodeId;

void raise(const ir::IndexFault& fault) {
  ir::fail(ErrorCode::index_out_of_range,
           "index {} is out of range for an axis of extent {}, in a gather or a scatter",
           fault.index, fault.extent);
}

void BoundGraph::fail(NodeId id, const ir::IndexFault& why) {
  if (why.raised == 0) return;
  failures.resize(graph.structure.size());
  if (failures[id].raised == 0) failures[id] = why;
}

ir::IndexFault Executor::failure_among(std::span<const NodeId> nodes) const {
  for (const NodeId id : bound_.failures.empty() ? nodes.first(0) : nodes) {
    const NodeId source = plan_.sources[id];
    if (source != ir::no_node && bound_.failures[source].raised != 0)
      return bound_.failures[source];
  }
  return {};
}

void Executor::pass_on_failures(const fusion::Step& step) {
  for (const NodeId id : step.group.members) {
    const ir::Op op = graph_.structure[id].op;
    bound_.fail(id, failure_among(graph_.structure.operands(id)));
    if (op == ir::Op::take || op == ir::Op::take_along_axis || ir::scatters(op))
      bound_.fail(id, latest_fault_);
  }
  if (bound_.fault.raised == 0) bound_.fault = latest_fault_;
  if (bound_.failures.empty()) return;
  for (const NodeId id : step.outputs) {
    if (step.kind == fusion::Step::Kind::external)
      bound_.fail(id, bound_.failures[step.group.members[0]]);
    if (bound_.bindings[id].made) bound_.bindings[id].made->failure = bound_.failures[id];
  }
}

void Executor::check_writes(std::span<const fusion::Step> steps,
                            std::vector<jit::Launch*>& loaded) {
  ir::IndexFault fault;
  bool has_checked = false;
  for (auto next = loaded.begin(); const fusion::Step& step : steps) {
    if (fault.raised == 0) fault = failure_among(step.reads);
    for (const fusion::KernelPlan& kernel : step.kernels) {
      if (kernel.only_checks) launch(kernel, *std::exchange(*next, nullptr));
      has_checked |= kernel.only_checks;
      ++next;
    }
  }
  std::erase(loaded, nullptr);
  if (fault.raised == 0) fault = latest_fault_;
  if (fault.raised == 0 && has_checked) fault = queue_.fault(true);
  if (fault.raised == 0) return;
  bound_.fault = {};  // It is being reported now.
  raise(fault);
}

}  // namespace kfuse::runtime
