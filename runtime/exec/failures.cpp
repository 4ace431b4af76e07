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

void BoundGraph::fail(NodeId id, const jit::Failure& why) {
  if (!why.is_possible()) return;
  failures.resize(graph.structure.size());
  failures[id].add(why);
}

jit::Failure Executor::failure_among(std::span<const NodeId> nodes) const {
  jit::Failure failure;
  for (const NodeId id : bound_.failures.empty() ? nodes.first(0) : nodes) {
    if (const NodeId source = plan_.sources[id]; source != ir::no_node)
      failure.add(bound_.failures[source]);
  }
  return failure;
}

void Executor::open_checks() {
  const auto checks = [](const fusion::Step& step) {
    return step.kind != fusion::Step::Kind::write &&
           std::ranges::any_of(step.kernels, [](auto& each) { return each.kernel.has_checks; });
  };
  if (std::ranges::any_of(plan_.steps, checks)) queued_checks_ = queue_.open_checks();
}

void Executor::pass_on_failures(const fusion::Step& step) {
  jit::Failure own(latest_fault_);
  if (queued_checks_) own.add(*queued_checks_);
  for (const NodeId id : step.group.members) {
    const ir::Op op = graph_.structure[id].op;
    bound_.fail(id, failure_among(graph_.structure.operands(id)));
    if (op == ir::Op::take || op == ir::Op::take_along_axis || ir::scatters(op))
      bound_.fail(id, own);
  }
  bound_.note(latest_fault_);
  if (bound_.failures.empty()) return;
  for (const NodeId id : step.outputs) {
    if (step.kind == fusion::Step::Kind::external)
      bound_.fail(id, bound_.failures[step.group.members[0]]);
    if (bound_.bindings[id].made) bound_.bindings[id].made->failure = bound_.failures[id];
  }
}

void Executor::check_writes(std::span<const fusion::Step> steps,
                            std::vector<jit::Launch*>& loaded) {
  jit::Failure earlier;
  for (const fusion::Step& step : steps) earlier.add(failure_among(step.reads));
  queued_checks_ = nullptr;
  if (earlier.is_open()) queue_.drain();
  ir::IndexFault fault = earlier.found();
  bool has_checked = false;
  for (auto next = loaded.begin(); const fusion::Step& step : steps) {
    for (const fusion::KernelPlan& kernel : step.kernels) {
      if (kernel.only_checks) {
        // What other results have met is not this write's.
        if (!std::exchange(has_checked, true)) bound_.note(queue_.fault(true));
        launch(kernel, *std::exchange(*next, nullptr));
      }
      ++next;
    }
  }
  std::erase(loaded, nullptr);
  if (has_checked && latest_fault_.raised == 0) latest_fault_ = queue_.fault(true);
  if (fault.raised == 0) fault = latest_fault_;
  if (fault.raised == 0) return;
  bound_.fault = {};  // It is being reported now.
  std::ignore = queue_.fault(true);
  raise(fault);
}

}  // namespace kfuse::runtime
