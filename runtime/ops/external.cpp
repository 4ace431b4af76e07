// Engine::call: records an op that the host computes.

#include "runtime/ops/define.hpp"

#include <algorithm>

namespace kfuse {
namespace {

using SharedOp = std::shared_ptr<const ExternalOp>;

std::vector<Tensor> record_call(const Engine& engine, const SharedOp& shared,
                                std::vector<ExternalInput> inputs,
                                const std::vector<ExternalOutput>& outputs) {
  runtime::EngineState& state = Handles::state(engine);
  const ExternalOp& op = *shared;
  const std::string& name = op.name;
  if (name.empty()) ir::fail(ErrorCode::invalid_argument, "call: the external op has no name");
  runtime::ContextState& context =
      inputs.empty() ? runtime::current_context(state)
                     : runtime::context_beside(Handles::node(name, inputs[0].tensor, state));
  if (!state.selector.is_on() || (!op.cpu && !op.cuda))
    runtime::require_function(op, context.device);
  if (outputs.empty())
    ir::fail(ErrorCode::invalid_argument, "{}: an external op needs at least one output", name);
  for (const ExternalOutput& output : outputs) ir::check_shape(name, output.shape, output.dtype);

  std::vector<Tensor> operands;
  operands.reserve(inputs.size());
  for (ExternalInput& input : inputs) operands.push_back(std::move(input.tensor));
  runtime::admit(context, name, operands);
  runtime::finish_last_step(context, operands);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].layout == Layout::contiguous)
      operands[i] = runtime::record_contiguous(std::move(operands[i]));
  }

  auto details = std::make_unique<runtime::Call>(runtime::External{op, outputs},
                                                 std::vector<runtime::Node*>(outputs.size()));
  std::vector<Tensor> results(outputs.size());
  std::vector<Tensor> edges(outputs.size());
  Tensor call;
  bool due = false;
  {
    const std::lock_guard lock(context.mutex);
    runtime::Node& node =
        runtime::add_node(context, ir::leaf(name, ir::Op::external, {}, DType::bool_), operands);
    call = Handles::adopt(node);
    node.call = std::move(details);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      ir::Operation operation =
          ir::leaf(name, ir::Op::external_result, outputs[i].shape, outputs[i].dtype);
      operation.bits = static_cast<std::int64_t>(i);
      edges[i] = call;
      runtime::Node& result = runtime::add_node(context, operation, {&edges[i], 1});
      results[i] = Handles::adopt(result);
      if (!result.in_memory()) node.call->results[i] = &result;
    }
    due = runtime::count_op(context, node);
  }
  operands.clear();
  edges.clear();
  call = {};
  const auto lazy = std::ranges::find(results, false, &Tensor::is_evaluated);
  if (context.purpose == runtime::Purpose::capture) return results;
  if (lazy == results.end()) {
    context.stats().add(&FusionStatsSnapshot::immediate_executions);
  } else if (due) {
    runtime::run_due(context, Handles::node(name, *lazy));
  }
  return results;
}

void call_gradient(Backward& back, const Engine& /*engine*/, const SharedOp& op,
                   const std::vector<ExternalInput>& inputs,
                   const std::vector<ExternalOutput>& /*outputs*/) {
  if (!op->gradient) {
    ir::fail(ErrorCode::invalid_argument,
             "grad: the external op {} has no gradient. Give it one, or put its inputs through "
             "stop_gradient.",
             op->name);
  }
  std::vector<Tensor> given;
  given.reserve(inputs.size());
  for (const ExternalInput& input : inputs) given.push_back(input.tensor);
  for (std::size_t i = 0; i < back.results.size(); ++i) {
    if (!back.gradients[i].defined()) back.gradients[i] = zeros_like(back.results[i]);
  }
  const std::vector<Tensor> parts = op->gradient(given, back.results, back.gradients);
  if (parts.size() != given.size()) {
    ir::fail(ErrorCode::callback_failed, "grad: {} has {} inputs, and gave {} gradients", op->name,
             given.size(), parts.size());
  }
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].defined() && parts[i].shape() != given[i].shape()) {
      ir::fail(ErrorCode::invalid_shape,
               "grad: input {} of {} has shape {}, and its gradient has {}", i, op->name,
               given[i].shape(), parts[i].shape());
    }
    back.give(given[i], [&] { return parts[i]; });
  }
}

const Definition call_op("call", record_call, call_gradient, Effect::host);

}  // namespace

std::vector<Tensor> Engine::call(ExternalOp op, std::vector<ExternalInput> inputs,
                                 const std::vector<ExternalOutput>& outputs) const {
  return call_op(*this, std::make_shared<const ExternalOp>(std::move(op)), std::move(inputs),
                 outputs);
}

}  // namespace kfuse
