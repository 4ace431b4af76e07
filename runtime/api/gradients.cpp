// A gradient of a program is the capture of a tape that is unwound.

#include "ir/types.hpp"
#include "runtime/capture/backward.hpp"
#include "runtime/program/module.hpp"

namespace kfuse {
namespace {

using runtime::GradientTape;
using runtime::Module;
using Tensors = Program::Tensors;

enum class Derivative : std::uint8_t { grad, value_and_grad, vjp };

void check_argnums(std::string_view name, std::vector<std::size_t> argnums, std::size_t count) {
  std::ranges::sort(argnums);
  if (!argnums.empty() && argnums.back() >= count) {
    ir::fail(ErrorCode::invalid_argument, "{}: argnums has {}, and the program has {} inputs", name,
             argnums.back(), count);
  }
  if (const auto twice = std::ranges::adjacent_find(argnums); twice != argnums.end())
    ir::fail(ErrorCode::invalid_argument, "{}: argnums has {} twice", name, *twice);
}

Tensor seed_for(const Tensors& results) {
  if (results.empty() || results[0].ndim() != 0 || !ir::is_float(results[0].dtype())) {
    const bool is_one = !results.empty() && results[0].ndim() == 0;
    ir::fail(
        is_one ? ErrorCode::invalid_dtype : ErrorCode::invalid_shape,
        "grad: the function has to give one real number, with no axes, and gives {}. {}",
        results.empty() ? "nothing" : to_string(results[0].dtype()) + to_string(results[0].shape()),
        is_one ? "Its dtype must be a float's." : "Take its sum, or use vjp.");
  }
  const Engine engine = results[0].engine();
  const Context::Scope beside(engine.context(results[0].device()));
  return engine.full({}, 1, results[0].dtype());
}

Program differentiate(std::string_view name, Derivative kind, const Program& program,
                      const std::vector<std::size_t>& argnums) {
  const Module& module = runtime::Handles::module(program);
  const std::size_t count = module.function.inputs.size();
  check_argnums(name, argnums, count);
  std::vector<ir::Example> examples = module.examples(module.function.inputs);
  if (kind == Derivative::vjp)
    std::ranges::copy(module.examples(module.function.results), std::back_inserter(examples));

  const auto body = [&](const Tensors& given, const Program::Sizes& sizes) {
    Tensors inputs(given.begin(), given.begin() + static_cast<std::ptrdiff_t>(count));
    Tensors chosen;
    for (const std::size_t i : argnums) chosen.push_back(inputs[i]);
    GradientTape tape(chosen, [&](const Tensors& followed) {
      for (std::size_t i = 0; i < argnums.size(); ++i) inputs[argnums[i]] = followed[i];
      return program.record(inputs, sizes);
    });
    const Tensors cotangents =
        kind == Derivative::vjp
            ? Tensors(given.begin() + static_cast<std::ptrdiff_t>(count), given.end())
            : Tensors{seed_for(tape.results())};
    Tensors results = kind == Derivative::grad ? Tensors() : tape.results();
    std::ranges::move(tape.unwind(cotangents), std::back_inserter(results));
    return results;
  };
  return runtime::Handles::program(
      Module::capture(module.engine, examples, module.example_sizes(), body));
}

}  // namespace

Program grad(const Program& program, const std::vector<std::size_t>& argnums) {
  return differentiate("grad", Derivative::grad, program, argnums);
}

Program value_and_grad(const Program& program, const std::vector<std::size_t>& argnums) {
  return differentiate("value_and_grad", Derivative::value_and_grad, program, argnums);
}

Program vjp(const Program& program, const std::vector<std::size_t>& argnums) {
  return differentiate("vjp", Derivative::vjp, program, argnums);
}

detail::Differentiated detail::differentiate(const Tensors& inputs, const TensorFunction& function,
                                             bool is_scalar) {
  auto tape = std::make_shared<GradientTape>(inputs, function);
  if (is_scalar) return {tape->results(), tape->unwind({seed_for(tape->results())}), nullptr};
  return {tape->results(), {}, [tape](const Tensors& given) { return tape->pull_back(given); }};
}

bool detail::is_differentiating() {
  return runtime::capturing() && !runtime::Capture::active->is_sealed;
}

}  // namespace kfuse
