#include "ir/infer.hpp"
#include "runtime/lazy/record.hpp"
#include "runtime/program/capture.hpp"

#include <algorithm>
#include <deque>

namespace kfuse {
namespace {

using runtime::ContextState;
using runtime::Handles;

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

/// Where a program's own tensors are made.
Device device_for(const Engine& engine, const Program::Tensors& inputs) {
  return inputs.empty() ? engine.context().device() : inputs[0].device();
}

void check_inputs(const runtime::Tape& tape, const Program::Tensors& inputs,
                  const Program::Sizes& sizes) {
  if (inputs.size() != tape.inputs.size() || sizes.size() != tape.size_count) {
    ir::fail(ErrorCode::invalid_argument,
             "Program: it takes {} tensors and {} sizes, and was given {} and {}",
             tape.inputs.size(), tape.size_count, inputs.size(), sizes.size());
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const ir::Operation& given =
        Handles::node("Program", inputs[i], Handles::state(tape.engine)).operation;
    const auto [dtype, rank] = tape.inputs[i];
    if (given.dtype == dtype && given.shape.size() == rank) continue;
    ir::fail(given.dtype == dtype ? ErrorCode::invalid_shape : ErrorCode::invalid_dtype,
             "Program: input {} is {}{}, and it was captured for {} with {} axes", i,
             name_of(given.dtype), given.shape, name_of(dtype), rank);
  }
}

}  // namespace

Program::Program(const Engine& engine, const Tensors& examples,
                 const std::function<Tensors(const Tensors&)>& function)
    : Program(engine, examples, {},
              [&](const Tensors& inputs, const Sizes&) { return function(inputs); }) {}

Program::Program(const Engine& engine, const Tensors& examples, const Sizes& example_sizes,
                 const std::function<Tensors(const Tensors&, const Sizes&)>& function) {
  const runtime::Capture::Pause outer;
  runtime::EngineState& state = Handles::state(engine);
  auto tape = std::make_shared<runtime::Tape>(runtime::Tape{engine, {}, example_sizes.size()});
  std::vector<Device> devices;
  std::deque<Context::Scope> scopes;
  const auto context_on = [&](Device device) -> ContextState& {
    if (std::ranges::count(devices, device) == 0) {
      devices.push_back(device);
      scopes.emplace_back(runtime::new_context(state, device, runtime::Purpose::capture));
    }
    return runtime::current_context(state, device);
  };
  const Device home = device_for(engine, examples);
  Tensors inputs;
  for (const Tensor& example : examples) {
    const runtime::Node& node = Handles::node("Program", example, state);
    const ir::Operation stand_in =
        ir::infer_full("Program", example.shape(), false, example.dtype());
    inputs.push_back(runtime::record_free(context_on(node.context->device), "Program", stand_in));
    tape->inputs.push_back({example.dtype(), example.ndim()});
  }
  scopes.emplace_back(engine.context(context_on(home).device));

  runtime::Capture capture(*tape);
  Sizes sizes = example_sizes;
  capture.define(inputs);
  for (Size& size : sizes) capture.define(size);
  capture.finish(function(inputs, sizes));
  tape_ = std::move(tape);
}

Program::Tensors Program::record(Tensors inputs, const Sizes& sizes) const {
  check_inputs(*tape_, inputs, sizes);
  const Engine& engine = tape_->engine;
  const Device device = device_for(engine, inputs);
  std::optional<Context::Scope> scope;
  if (runtime::current_context(Handles::state(engine)).device != device)
    scope.emplace(engine.context(device));
  const NoFlush no_flush(runtime::current_context(Handles::state(engine)));
  runtime::Frame frame{std::move(inputs), sizes};
  for (const runtime::Tape::Step& step : tape_->steps) {
    step.run(frame);
    for (const std::size_t place : step.last_reads) frame.tensors[place] = {};
  }
  return tape_->results(frame);
}

Program::Tensors Program::run(Tensors inputs, const Sizes& sizes) const {
  Tensors results = record(std::move(inputs), sizes);
  // Inside another capture it is only a part of that program.
  if (!runtime::capturing()) tape_->engine.eval(results);
  return results;
}

}  // namespace kfuse
