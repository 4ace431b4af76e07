// A build plans the program at each combination of its sizes, and keeps the kernels that those ask
// for. The runtime plans with the same code, so it asks for the same ones.

#include "jit/cpu/compile/bundle.hpp"
#include "runtime/lazy/handles.hpp"
#include "runtime/program/interface.hpp"
#include "runtime/program/preparation.hpp"
#include "runtime/ship/header.hpp"

#include <fmt/ranges.h>

#include <filesystem>

namespace kfuse {
namespace {

using jit::cpu::NamedTarget;

constexpr std::int64_t most_combinations = 100'000;

std::vector<const NamedTarget*> targets_for(const std::vector<std::string>& names) {
  const auto is_arm = [](const NamedTarget& each) {
    return each.target.isa == jit::cpu::Isa::neon;
  };
  const std::span all = jit::cpu::named_targets();
  const NamedTarget& first = names.empty() ? *std::ranges::find(all, true, &NamedTarget::runs_here)
                                           : jit::cpu::target_named(names[0]);
  for (const std::string& name : names) {
    if (is_arm(jit::cpu::target_named(name)) == is_arm(first)) continue;
    ir::fail(ErrorCode::invalid_argument,
             "build: an object file is for one architecture, and {} and {} are of two", names[0],
             name);
  }
  std::vector<const NamedTarget*> chosen;
  for (const NamedTarget& each : all) {
    if (names.empty() ? is_arm(each) == is_arm(first) && !each.target.has_byte_dots
                      : std::ranges::count(names, each.name) > 0)
      chosen.push_back(&each);
  }
  return chosen;
}

/// Gives every named size its values, and returns how many combinations those have.
std::int64_t list_sizes(const Interface& interface, runtime::BuiltFor& made_for) {
  Interface::NamedSizes least;
  double combinations = 1;
  for (auto& [name, values] : made_for.sizes) {
    if (values.empty()) ir::fail(ErrorCode::invalid_argument, "build: {} has no values", name);
    std::ranges::sort(values);
    values.erase(std::ranges::unique(values).begin(), values.end());
    least[name] = values[0];
    combinations *= static_cast<double>(values.size());
  }
  std::ignore = interface.shapes_for(least);
  if (combinations > most_combinations) {
    ir::fail(ErrorCode::invalid_argument,
             "build: the sizes have {} combinations, and the limit is {}. Give some of them fewer "
             "values, and pad the inputs to those.",
             combinations, most_combinations);
  }
  for (const auto& [name, example] : interface.named_sizes())
    made_for.sizes.try_emplace(name, 1, example);
  return static_cast<std::int64_t>(combinations);
}

/// The largest come first, since those are the likeliest to be refused. Gives the program's own
/// refusal of these sizes, if there is one.
std::optional<Error> gather_kernels(const runtime::Module& module,
                                    const runtime::BuiltFor& made_for, std::int64_t combination) {
  Interface::NamedSizes values;
  std::vector<std::string> shown;
  for (const auto& [name, list] : made_for.sizes) {
    values[name] = list.rbegin()[combination % std::ssize(list)];
    combination /= std::ssize(list);
    shown.push_back(fmt::format("{} = {}", name, values[name]));
  }
  try {
    Program::Arguments run;
    for (const Shape& shape : module.interface.shapes_for(values))
      run.inputs.push_back(module.engine.full(shape, false, module.input(run.inputs.size()).dtype));
    for (const SizeParameter& size : module.interface.sizes)
      run.sizes.emplace_back(values[size.name]);
    std::set<std::string> keys;
    runtime::compile_for(module, run, keys);
  } catch (const Error& error) {
    const std::string text =
        fmt::format("build: with {}: {}", fmt::join(shown, ", "), error.what());
    if (error.code() != ErrorCode::invalid_shape) throw Error(error.code(), text);
    return Error(error.code(), text);
  }
  return std::nullopt;
}

/// Sizes may limit each other, as a position and a length do, and a run then gets the program's
/// own refusal. But a value that serves in no combination is a mistake. Returns how many serve.
std::int64_t gather_all(const runtime::Module& module, const runtime::BuiltFor& made_for,
                        std::int64_t count, const auto& show) {
  std::map<std::int64_t, Error> refusals;
  for (std::int64_t i = 0; i < count; ++i) {
    show(i);
    if (std::optional<Error> refusal = gather_kernels(module, made_for, i))
      refusals.emplace(i, std::move(*refusal));
  }
  std::int64_t stride = 1;
  for (const auto& list : made_for.sizes | std::views::values) {
    std::vector<std::int64_t> refused(list.size());
    for (const auto& [i, refusal] : refusals) {
      if (++refused[static_cast<std::size_t>(i / stride) % list.size()] * std::ssize(list) == count)
        throw Error(refusal);
    }
    stride *= std::ssize(list);
  }
  if (std::ssize(refusals) == count) throw Error(refusals.begin()->second);
  return count - std::ssize(refusals);
}

}  // namespace

std::vector<std::string> build_targets() {
  std::vector<std::string> names;
  for (const NamedTarget& each : jit::cpu::named_targets()) names.emplace_back(each.name);
  return names;
}

BuildReport build(const std::string& path, const BuildOptions& options) {
  if (!runtime::is_identifier(options.name))
    ir::fail(ErrorCode::invalid_argument, "build: the name \"{}\" is no identifier of C",
             options.name);
  if (std::filesystem::is_regular_file(options.header_path) &&
      !runtime::map_file("build", options.header_path).bytes.starts_with(runtime::header_start)) {
    ir::fail(ErrorCode::io_failed, "build: it would replace {}, which it did not make",
             options.header_path);
  }
  const auto show = [&](const std::string& stage, std::int64_t done, std::int64_t total) {
    if (options.progress) options.progress(stage, done, total);
  };
  const std::vector<const NamedTarget*> targets = targets_for(options.targets);
  const runtime::HeldBytes file = runtime::map_file("build", path);
  jit::cpu::Bundle bundle(*targets[0]);
  runtime::BuiltFor made_for{.axes = options.axes, .sizes = options.sizes};
  BuildReport report;
  Interface interface;
  for (const NamedTarget* target : targets) {
    const Engine engine = runtime::engine_for_built({.threads = 1}, bundle.gatherer(*target));
    const auto [module, identity] =
        runtime::load_program(engine, file, path, {.verify = true}, runtime::Results::contiguous);
    made_for.identity = identity;
    made_for.name_axes(module->interface, engine);
    interface = module->interface;
    const std::string stage = "planning for " + report.targets.emplace_back(target->name);
    const std::int64_t count = list_sizes(interface, made_for);
    report.combinations =
        gather_all(*module, made_for, count, [&](std::int64_t i) { show(stage, i, count); });
  }
  made_for.targets = report.targets;
  report.kernels = static_cast<std::int64_t>(bundle.kernel_count());
  report.libraries = bundle.libraries();
  show(fmt::format("compiling {} kernels", report.kernels), 0, 1);
  const std::string object = std::move(bundle).finish(
      runtime::symbol_of_built(options.name), made_for.to_json(), options.embed ? file.bytes : "");
  const std::string header = runtime::header_for(interface, made_for, options, report);
  runtime::write_whole_file("build", options.object_path, std::array{std::string_view(object)});
  runtime::write_whole_file("build", options.header_path, std::array{std::string_view(header)});
  return report;
}

}  // namespace kfuse
