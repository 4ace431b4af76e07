#include "ir/infer.hpp"
#include "runtime/inplace/assign.hpp"
#include "runtime/lazy/record.hpp"
#include "runtime/program/capture.hpp"
#include "runtime/program/replay.hpp"

#include <algorithm>
#include <deque>

namespace kfuse {
namespace {

using runtime::ContextState;
using runtime::Handles;

/// Where a program's own tensors are made.
Device device_for(const Engine& engine, const Program::Tensors& inputs) {
  return inputs.empty() ? engine.context().device() : inputs[0].device();
}

void check_inputs(const runtime::Tape& tape, std::span<const Tensor> inputs,
                  std::span<const Size> sizes) {
  if (inputs.size() != tape.inputs.size() || sizes.size() != tape.size_count) {
    ir::fail(ErrorCode::invalid_argument,
             "Program: it takes {} tensors and {} sizes, and was given {} and {}",
             tape.inputs.size(), tape.size_count, inputs.size(), sizes.size());
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const ir::Operation& given =
        Handles::node("Program", inputs[i], Handles::state(tape.engine)).operation;
    const auto [dtype, rank, is_written] = tape.inputs[i];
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
  auto tape = std::make_shared<runtime::Tape>(engine, example_sizes.size());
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
  return tape_->play({std::move(inputs), sizes, tape_->constants});
}

Program::Tensors Program::run(Tensors inputs, const Sizes& sizes) const {
  // Inside another capture it is only a part of that program.
  if (runtime::capturing()) return record(std::move(inputs), sizes);
  check_inputs(*tape_, inputs, sizes);
  return runtime::run_program(*tape_, std::move(inputs), sizes, nullptr);
}

void detail::run_into(const Program& program, std::span<const MemoryView> inputs,
                      std::span<const Size> sizes, const MakePlace& make_place) {
  const runtime::Tape& tape = Handles::tape(program);
  const auto is_as_captured = [](const MemoryView& view, const runtime::Tape::Input& input) {
    return view.dtype == input.dtype && view.shape.size() == input.rank;
  };
  if (std::ranges::equal(inputs, tape.inputs, is_as_captured) && sizes.size() == tape.size_count &&
      runtime::replay_on_views(tape, inputs, sizes, make_place))
    return;
  const auto borrow = [&](const MemoryView& view) {
    return tape.engine.borrow(view.data, view.dtype, view.shape, view.strides);
  };
  std::vector<Tensor> tensors(inputs.size());
  std::ranges::transform(inputs, tensors.begin(), borrow);
  check_inputs(tape, tensors, sizes);
  const runtime::MakeDestination into = [&](std::size_t i, const Shape& shape, DType dtype) {
    return borrow(make_place(i, shape, dtype));
  };
  runtime::run_program(tape, std::move(tensors), sizes, &into);
}

bool detail::has_overwritten_constant(const Program& program) {
  return std::ranges::any_of(Handles::tape(program).constants, [](const Tensor& constant) {
    return Handles::node("Program", constant).moved_to != nullptr;
  });
}

bool detail::is_update_of(const Tensor& value, const Tensor& base) {
  const runtime::Node* node = &Handles::node("compile", value);
  const std::lock_guard lock(node->context->mutex);
  while (!node->in_memory() && node->operation.op == ir::Op::slice_update) {
    node = node->operands[0];
    if (node == &Handles::node("compile", base)) return true;
  }
  return false;
}

bool detail::is_part_of(const Tensor& part, const Tensor& whole) {
  const runtime::Node* node = &Handles::node("compile", part);
  const std::lock_guard lock(node->context->mutex);
  while (!node->in_memory() && ir::is_view(node->operation.op) && node->aliasing.has_base())
    node = node->operands[0];
  return node == &Handles::node("compile", whole);
}

std::vector<std::size_t> detail::find_unwritable(const std::vector<Tensor>& tensors) {
  return runtime::find_unwritable(tensors);
}

bool detail::is_capturing() { return runtime::capturing(); }

}  // namespace kfuse
