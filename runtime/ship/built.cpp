#include "runtime/ship/built.hpp"

#include "jit/cpu/backend.hpp"
#include "runtime/lazy/handles.hpp"
#include "runtime/program/interface.hpp"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <cstdlib>
#include <cstring>

namespace kfuse::runtime {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BuiltFor, identity, targets, axes, sizes)

BuiltFor BuiltFor::of(const jit::cpu::Built& built) {
  if (std::strcmp(built.source_id, jit::cpu::source_id) != 0) {
    ir::fail(ErrorCode::invalid_config,
             "the object file is from another version of kfuse than this runtime. Build it again.");
  }
  return nlohmann::json::parse(built.description);
}

std::string BuiltFor::to_json() const { return nlohmann::json(*this).dump(); }

void BuiltFor::name_axes(Interface& interface, const Engine& engine) const {
  Interface changed = interface;
  for (const auto& [name, list] : axes) {
    const auto input = std::ranges::find(changed.inputs, name, &Parameter::name);
    if (input == changed.inputs.end())
      ir::fail(ErrorCode::invalid_argument, "the program has no input named {}", name);
    input->axes = list;
  }
  take_names(interface, changed, engine);
}

std::string BuiltFor::values_of(const std::string& name) const {
  const std::vector<std::int64_t>& values = sizes.at(name);
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < values.size(); first = ++last) {
    while (last + 1 < values.size() && values[last + 1] - 1 == values[last]) ++last;
    runs.push_back(first == last ? fmt::to_string(values[first])
                                 : fmt::format("{} to {}", values[first], values[last]));
  }
  return fmt::to_string(fmt::join(runs, ", "));
}

void BuiltFor::check(const Interface& interface, std::span<const Tensor> inputs,
                     std::span<const Size> given_sizes) const {
  Interface::NamedSizes values;
  for (std::size_t i = 0; i < given_sizes.size(); ++i)
    values.emplace(interface.sizes[i].name, given_sizes[i].example());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    for (std::size_t axis = 0; const std::string& name : interface.inputs[i].axes) {
      if (sizes.contains(name))
        values.emplace(name, operation_of("Program", inputs[i]).shape[axis]);
      ++axis;
    }
  }
  for (const auto& [name, value] : values) {
    if (std::ranges::binary_search(sizes.at(name), value)) continue;
    ir::fail(ErrorCode::invalid_shape, "{} is {}, and the program was built for {}", name, value,
             values_of(name));
  }
  for (std::size_t i = 0; const Shape& shape : interface.shapes_for(values)) {
    const std::string& name = interface.inputs[i].name;
    const MemoryView view = inputs[i++].memory();
    if (view.shape != shape) {
      ir::fail(ErrorCode::invalid_shape, "{} has shape {}, where the program was built for {}",
               name, view.shape, shape);
    }
    if (!ir::is_contiguous(shape, view.strides)) {
      ir::fail(ErrorCode::invalid_argument,
               "{} has strides {}, and a built program takes only row-major inputs", name,
               view.strides);
    }
  }
}

Engine engine_for_built(EngineOptions options, std::unique_ptr<jit::cpu::CodeSource> code) {
  check_options(options);
  if (options.threads == 0) options.threads = read_environment().threads;
  std::unique_ptr<jit::Backend> cpu = jit::cpu::make_backend(options, std::move(code));
  return Handles::engine(std::make_shared<EngineState>(FusionConfig{}, Environment{},
                                                       std::move(options), std::move(cpu)));
}

const jit::cpu::NamedTarget& choose_target(const jit::cpu::Built& built) {
  const std::vector<std::string> targets = BuiltFor::of(built).targets;
  const std::string wanted = read_environment().target;
  for (const jit::cpu::NamedTarget& each : jit::cpu::named_targets() | std::views::reverse) {
    if (each.runs_here && std::ranges::count(targets, each.name) > 0 &&
        (wanted.empty() || wanted == each.name))
      return each;
  }
  ir::fail(ErrorCode::device_unavailable, "the program was built for {}, and {}",
           fmt::join(targets, ", "),
           wanted.empty() ? "this processor has none of those"
           : std::ranges::count(targets, wanted) > 0
               ? "this processor lacks KFUSE_TARGET, which is " + wanted
               : "KFUSE_TARGET is " + wanted);
}

Program open_built(const jit::cpu::Built& built, const std::optional<std::string>& path,
                   EngineOptions options) {
  BuiltFor made_for = BuiltFor::of(built);
  if (!path && built.file_bytes == 0)
    ir::fail(ErrorCode::invalid_argument, "the path is null, and the build embedded no file");
  const Engine engine = engine_for_built(std::move(options), code_in(built, choose_target(built)));
  const HeldBytes file = path ? map_file("load", *path)
                              : HeldBytes{{built.file, static_cast<std::size_t>(built.file_bytes)}};
  auto [module, identity] =
      load_program(engine, file, path.value_or("the embedded file"), {}, Results::contiguous);
  if (identity != made_for.identity) {
    ir::fail(ErrorCode::invalid_argument,
             "{} has another program than the one that was built. Its ops, its names and its "
             "examples' sizes must be the same.",
             path.value_or(""));
  }
  made_for.name_axes(module->interface, engine);
  module->check_built = std::bind_front(&BuiltFor::check, std::move(made_for), module->interface);
  return Handles::program(std::move(module));
}

}  // namespace kfuse::runtime
