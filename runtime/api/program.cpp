#include "ir/function_text.hpp"
#include "passes/passes.hpp"
#include "runtime/api/explain.hpp"
#include "runtime/inplace/assign.hpp"
#include "runtime/program/interface.hpp"
#include "runtime/program/preparation.hpp"
#include "runtime/program/replay.hpp"

#include <algorithm>

namespace kfuse {
namespace {

using runtime::Handles;
using runtime::Module;

std::string explain_run(const Engine& engine, const Program& program,
                        std::optional<Program::Arguments> run,
                        std::string (*format)(const runtime::Report&)) {
  if (program.engine() != engine)
    ir::fail(ErrorCode::invalid_argument, "explain: the program belongs to another engine");
  const std::string text = runtime::explain(Handles::module(program), std::move(run), format);
  return text.empty() ? runtime::explain(Handles::state(engine), std::span<const Tensor>(), format)
                      : text;
}

}  // namespace

Program::Program(const Engine& engine, const Tensors& examples,
                 const std::function<Tensors(const Tensors&)>& function)
    : Program(engine, examples, {},
              [&](const Tensors& inputs, const Sizes&) { return function(inputs); }) {}

Program::Program(const Engine& engine, const Tensors& examples, const Sizes& example_sizes,
                 const std::function<Tensors(const Tensors&, const Sizes&)>& function)
    : module_(Module::capture(engine, runtime::examples_of(engine, examples), example_sizes,
                              function)) {}

Program Program::parse(const Engine& engine, std::string_view text, const Tensors& constants,
                       const std::vector<ExternalOp>& externals) {
  return Program(Module::check_and_capture(engine, ir::parse_function(text), constants, externals));
}

const Interface& Program::interface() const { return module_->interface; }

Program Program::with_interface(const Interface& changed) const {
  auto module = std::make_shared<Module>(module_->engine, module_->closure());
  runtime::take_names(module->interface, changed, module->engine);
  return Program(std::move(module));
}

Engine Program::engine() const { return module_->engine; }
Program::Tensors Program::constants() const { return module_->constants; }

Program::Tensors Program::record(Tensors inputs, const Sizes& sizes) const {
  module_->check(inputs, sizes);
  return module_->play({std::move(inputs), sizes, module_->constants});
}

Program::Tensors Program::run(Tensors inputs, const Sizes& sizes) const {
  // Inside another capture it is only a part of that program.
  if (runtime::capturing()) return record(std::move(inputs), sizes);
  module_->check(inputs, sizes);
  return runtime::run_program(*module_, std::move(inputs), sizes, nullptr);
}

void Program::prepare(const std::vector<Arguments>& runs) const {
  runtime::prepare(*module_, runs);
}

std::future<void> Program::prepare_async(std::vector<Arguments> runs) const {
  return std::async(std::launch::async,
                    [self = *this, given = std::move(runs)] { self.prepare(given); });
}

std::string to_string(const Program& program) {
  return ir::to_text(Handles::module(program).function);
}

std::ostream& operator<<(std::ostream& out, const Program& program) {
  return out << to_string(program);
}

std::string Engine::explain(const Program& program) const {
  return explain_run(*this, program, std::nullopt, runtime::to_text);
}
std::string Engine::explain(const Program& program, const std::vector<Tensor>& inputs,
                            const std::vector<Size>& sizes) const {
  return explain_run(*this, program, {{inputs, sizes}}, runtime::to_text);
}
std::string Engine::explain_dot(const Program& program) const {
  return explain_run(*this, program, std::nullopt, runtime::to_dot);
}
std::string Engine::explain_dot(const Program& program, const std::vector<Tensor>& inputs,
                                const std::vector<Size>& sizes) const {
  return explain_run(*this, program, {{inputs, sizes}}, runtime::to_dot);
}

void detail::run_into(const Program& program, std::span<const MemoryView> inputs,
                      std::span<const Size> sizes, const MakePlace& make_place) {
  const Module& module = Handles::module(program);
  const auto is_as_captured = [&](const MemoryView& view, ir::Variable id) {
    const ir::Example& like = module.function.values[id];
    return view.dtype == like.dtype && view.shape.size() == like.shape.size();
  };
  if (std::ranges::equal(inputs, module.function.inputs, is_as_captured) &&
      sizes.size() == module.function.sizes.size() &&
      runtime::replay_on_views(module, inputs, sizes, make_place))
    return;
  const auto borrow = [&](const MemoryView& view) {
    return module.engine.borrow(view.data, view.dtype, view.shape, view.strides);
  };
  std::vector<Tensor> tensors(inputs.size());
  std::ranges::transform(inputs, tensors.begin(), borrow);
  module.check(tensors, sizes);
  const runtime::MakeDestination into = [&](std::size_t i, const Shape& shape, DType dtype) {
    return borrow(make_place(i, shape, dtype));
  };
  runtime::run_program(module, std::move(tensors), sizes, &into);
}

bool detail::has_overwritten_constant(const Program& program) {
  return Handles::module(program).overwritten_constant().has_value();
}

std::pair<Program, std::vector<std::size_t>> detail::donate(
    const Program& program, const std::vector<std::size_t>& positions) {
  runtime::Closure closure = Handles::module(program).closure();
  std::vector<std::size_t> used = passes::donate(closure.function, positions);
  return {Handles::program(std::make_shared<Module>(program.engine(), std::move(closure))),
          std::move(used)};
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
