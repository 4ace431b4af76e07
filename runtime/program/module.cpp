#include "runtime/program/module.hpp"

#include "ir/function_text.hpp"
#include "ir/infer.hpp"
#include "passes/passes.hpp"
#include "runtime/capture/definition.hpp"
#include "runtime/exec/host_time.hpp"
#include "runtime/inplace/deliver.hpp"
#include "runtime/lazy/record.hpp"
#include "runtime/program/interface.hpp"
#include "runtime/system/dump.hpp"

#include <deque>

namespace kfuse::runtime {
namespace {

std::atomic<std::uint64_t> modules_made = 0;

void simplify(const EngineState& engine, ir::Function& function) {
  const std::filesystem::path& folder = engine.environment.dump_dir;
  if (folder.empty()) return passes::simplify(function, nullptr);
  jit::Listings listings = {{"0-captured.txt", ir::to_text(function)}};
  passes::simplify(function, [&](std::string_view pass, const ir::Function& after) {
    listings.emplace_back(fmt::format("{}-{}.txt", listings.size(), pass), ir::to_text(after));
  });
  dump(folder, "program", listings[0].second, listings);
}

/// Gives a function from a text its constants and its external ops.
Closure close_over(const Engine& engine, ir::Function function, const Module::Tensors& constants,
                   const std::vector<ExternalOp>& externals) {
  if (constants.size() != function.constants.size()) {
    ir::fail(ErrorCode::invalid_argument, "Program: the text has {} constants, and {} were given",
             function.constants.size(), constants.size());
  }
  std::unordered_map<ir::Variable, Value> held;
  for (std::size_t i = 0; const ir::Example& given : examples_of(engine, constants)) {
    const ir::Example& like = function.values[function.constants[i]];
    if (given.dtype != like.dtype || given.shape != like.shape) {
      ir::fail(given.dtype == like.dtype ? ErrorCode::invalid_shape : ErrorCode::invalid_dtype,
               "Program: constant {} is {}{} in the text, and {}{} was given", i,
               name_of(like.dtype), like.shape, name_of(given.dtype), given.shape);
    }
    held[function.constants[i]] = constants[i];
    ++i;
  }
  for (const ir::Variable id : function.externals) {
    const std::string& name = function.values[id].name;
    const auto count = std::ranges::count(externals, name, &ExternalOp::name);
    if (count != 1) {
      ir::fail(ErrorCode::invalid_argument,
               "Program: it calls the external op {}, and {} of that name were given", name, count);
    }
    held[id] =
        std::make_shared<const ExternalOp>(*std::ranges::find(externals, name, &ExternalOp::name));
  }
  return {std::move(function), std::move(held)};
}

}  // namespace

std::vector<ir::Example> examples_of(const Engine& engine, const Module::Tensors& tensors) {
  std::vector<ir::Example> examples;
  for (const Tensor& each : tensors) {
    const Node& node = Handles::node("Program", each, Handles::state(engine));
    examples.push_back({.dtype = node.operation.dtype,
                        .shape = node.operation.shape,
                        .device = node.context->device});
  }
  return examples;
}

Module::Module(const Engine& owner, Closure closure)
    : id(++modules_made),
      engine(owner),
      function(std::move(closure.function)),
      last_reads_(function.body.size()),
      is_needed_(function.values.size()) {
  ir::verify(function);
  interface = interface_of(function);
  for (const ir::Variable each : function.constants) {
    const Node& node =
        Handles::node("Program", constants.emplace_back(std::get<Tensor>(closure.held.at(each))));
    watched_.push_back(node.is_superseded ? nullptr : &node);
  }
  for (const ir::Variable each : function.externals) externals_.push_back(closure.held.at(each));
  for (const ir::Variable each : function.results) is_needed_[each] = true;
  for (std::size_t i = function.body.size(); i-- > 0;) {
    ir::for_each_operand(function.body[i].arguments, [&](const ir::Argument& operand) {
      if (!is_needed_[ir::id_of(operand)]) last_reads_[i].push_back(ir::id_of(operand));
      is_needed_[ir::id_of(operand)] = true;
    });
  }
}

Module::~Module() {
  if (!has_run) return;
  Handles::state(engine).executables.erase_with_prefix(
      {reinterpret_cast<const char*>(&id), sizeof id});
}

std::shared_ptr<Module> Module::capture(
    const Engine& engine, std::span<const ir::Example> inputs, std::vector<Size> sizes,
    const std::function<Tensors(const Tensors&, const std::vector<Size>&)>& body) {
  EngineState& state = Handles::state(engine);
  std::vector<Device> devices;
  std::deque<Context::Scope> scopes;
  const auto context_on = [&](Device device) -> ContextState& {
    if (std::ranges::count(devices, device) == 0) {
      devices.push_back(device);
      scopes.emplace_back(new_context(state, device, Purpose::capture));
    }
    return current_context(state, device);
  };
  // Its own tensors are made where its first input is.
  const Device home = inputs.empty() ? engine.context().device() : inputs[0].device;
  Tensors stand_ins;
  for (const ir::Example& each : inputs) {
    stand_ins.push_back(record_free(context_on(each.device), "Program",
                                    ir::infer_full("Program", each.shape, false, each.dtype)));
  }
  scopes.emplace_back(engine.context(context_on(home).device));
  FunctionBuilder builder(engine, stand_ins, sizes);
  Closure closure = builder.finish(body(stand_ins, sizes));
  simplify(state, closure.function);
  return std::make_shared<Module>(engine, std::move(closure));
}

std::shared_ptr<Module> Module::check_and_capture(const Engine& engine, ir::Function function,
                                                  const Tensors& constants,
                                                  const std::vector<ExternalOp>& externals,
                                                  Tensor (*finish)(Tensor)) {
  const Module parsed(engine, close_over(engine, std::move(function), constants, externals));
  const auto body = [&](const Tensors& inputs, const std::vector<Size>& sizes) {
    Tensors results = parsed.play({inputs, sizes, constants});
    if (finish != nullptr) std::ranges::transform(results, results.begin(), finish);
    return results;
  };
  return capture(engine, parsed.examples(parsed.function.inputs), parsed.example_sizes(), body);
}

Closure Module::closure() const {
  Closure copy{function, {}};
  for (std::size_t i = 0; i < constants.size(); ++i)
    copy.held[function.constants[i]] = constants[i];
  for (std::size_t i = 0; i < externals_.size(); ++i)
    copy.held[function.externals[i]] = externals_[i];
  return copy;
}

std::vector<ir::Example> Module::examples(std::span<const ir::Variable> ids) const {
  std::vector<ir::Example> all;
  for (const ir::Variable each : ids) all.push_back(function.values[each]);
  return all;
}

std::vector<Size> Module::example_sizes() const {
  std::vector<Size> all;
  all.reserve(function.sizes.size());
  for (const ir::Variable each : function.sizes) all.emplace_back(function.values[each].number);
  return all;
}

std::optional<std::size_t> Module::overwritten_constant() const {
  for (std::size_t i = 0; i < watched_.size(); ++i) {
    if (watched_[i] != nullptr && watched_[i]->is_superseded.load(std::memory_order_relaxed))
      return i;
  }
  return std::nullopt;
}

void Module::check(std::span<const Tensor> inputs, std::span<const Size> sizes) const {
  if (inputs.size() != function.inputs.size() || sizes.size() != function.sizes.size()) {
    ir::fail(ErrorCode::invalid_argument,
             "Program: it takes {} tensors and {} sizes, and was given {} and {}",
             function.inputs.size(), function.sizes.size(), inputs.size(), sizes.size());
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const ir::Operation& given =
        Handles::node("Program", inputs[i], Handles::state(engine)).operation;
    const ir::Example& like = input(i);
    if (given.dtype == like.dtype && given.shape.size() == like.shape.size()) continue;
    ir::fail(given.dtype == like.dtype ? ErrorCode::invalid_shape : ErrorCode::invalid_dtype,
             "Program: input {}{} is {}{}, and it was captured for {} with {} axes", i,
             has_own_name(interface, i) ? fmt::format(" ({})", interface.inputs[i].name) : "",
             name_of(given.dtype), given.shape, name_of(like.dtype), like.shape.size());
  }
  if (const std::optional<std::size_t> i = overwritten_constant()) {
    const ir::Example& like = function.values[function.constants[*i]];
    ir::fail(ErrorCode::invalid_argument,
             "Program: its constant {}, of {}{}, has been overwritten by eval_into since the "
             "capture. To follow a tensor, pass it as an input. To keep its value, close over its "
             "copy().",
             *i, name_of(like.dtype), like.shape);
  }
  if (check_built) check_built(inputs, sizes);
}

Module::Tensors Module::play(Given given) const {
  EngineState& state = Handles::state(engine);
  const HostTime time(state, HostTime::recording);
  std::optional<Context::Scope> scope;
  if (!given.inputs.empty() && current_context(state).device != given.inputs[0].device())
    scope.emplace(engine.context(given.inputs[0].device()));
  const NoFlush no_flush(current_context(state));

  std::vector<Value> values(function.values.size());
  const auto bind = [&](const std::vector<ir::Variable>& ids, auto first) {
    for (const ir::Variable each : ids) {
      Value value = *first++;
      if (is_needed_[each]) values[each] = std::move(value);
    }
  };
  bind(function.inputs, std::move_iterator(given.inputs.begin()));
  bind(function.sizes, given.sizes.begin());
  bind(function.constants, given.constants.begin());
  bind(function.externals, externals_.begin());
  std::vector<Value> made;
  for (std::size_t i = 0; i < function.body.size(); ++i) {
    const ir::Statement& each = function.body[i];
    std::optional<profiling::LabelScope> label;
    if (!each.label.empty()) label.emplace(each.label);
    made.clear();
    OpDefinition::of(*each.op).play(each.arguments, {engine, values, last_reads_[i]}, made);
    if (made.size() != each.results.size()) {
      ir::fail(ErrorCode::invalid_argument, "{}: it gives {} results, and {} are named",
               each.op->name, made.size(), each.results.size());
    }
    bind(each.results, std::move_iterator(made.begin()));
  }
  Tensors results;
  results.reserve(function.results.size());
  for (const ir::Variable each : function.results)
    results.push_back(Decoder("return", values).as<Tensor>({each}));
  return results;
}

Module::Tensors Module::run(Given given, const MakeDestination* into) const {
  Tensors values = play(std::move(given));
  Tensors destinations;
  for (std::size_t i = 0; into != nullptr && i < values.size(); ++i)
    destinations.push_back((*into)(i, values[i].shape(), values[i].dtype()));
  const Yielding yielding(Handles::state(engine));
  into != nullptr ? deliver(engine, std::exchange(values, {}), std::move(destinations))
                  : engine.eval(values);
  return values;
}

}  // namespace kfuse::runtime
