#include "tools/command/actions.hpp"

#include "tools/command/npy.hpp"

#include <fmt/ranges.h>

#include <regex>
#include <set>

namespace kfuse::command {
namespace {

namespace fs = std::filesystem;

std::string line_for(const char* kind, const Parameter& parameter) {
  std::vector<std::string> axes = parameter.axes;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].empty()) axes[i] = fmt::to_string(parameter.example[i]);
  }
  const bool is_state = parameter.initial.defined();
  return fmt::format("{:<8}{}: {}[{}]{}\n", is_state ? "state" : kind, parameter.name,
                     name_of(parameter.dtype), fmt::join(axes, ", "),
                     parameter.is_written && !is_state ? ", written" : "");
}

/// With no character that a file's name or a name in C could not have.
std::string plain(const std::string& name) {
  return std::regex_replace(name, std::regex(R"(\W)"), "_");
}

std::string shapes_of(const Program& program, const Program::Arguments& arguments) {
  std::string text;
  for (std::size_t i = 0; const Parameter& input : program.interface().inputs) {
    const Shape shape = arguments.inputs[i++].shape();
    if (!input.initial.defined())
      text += fmt::format("{:<14}{}\n", input.name + ' ', to_string(shape));
  }
  return text;
}

/// It waits for a GPU, and reports a bad index.
Program::Tensors finished(const Program& program, const Program::Arguments& arguments) {
  Program::Tensors results = program.run(arguments.inputs, arguments.sizes);
  program.engine().synchronize();
  return results;
}

double milliseconds(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

}  // namespace

std::string inspect(const Options& options, Progress& progress) {
  const Program program = load(options);
  const Interface& interface = program.interface();
  std::string text;
  for (const Parameter& each : interface.inputs) text += line_for("input", each);
  for (const SizeParameter& each : interface.sizes) text += fmt::format("integer {}\n", each.name);
  for (const Parameter& each : interface.results) text += line_for("result", each);
  for (const auto& [name, example] : interface.named_sizes())
    text += fmt::format("size    {}: {} in the examples\n", name, example);
  text += fmt::format("weights {} tensors, in a file of {:.3f} MB{}\n", program.constants().size(),
                      static_cast<double>(fs::file_size(options.file)) / 1e6,
                      options.verifies ? ", which match their checksum" : "");
  if (options.shows_ops) text += '\n' + to_string(program);
  if (!options.shows_kernels) return text;
  progress.set("planning");
  const Program::Arguments arguments = arguments_for(program, options, Missing::made_up);
  return text + '\n' + program.engine().explain(program, arguments.inputs, arguments.sizes);
}

std::string run(const Options& options, Progress& progress) {
  const Program program = load(options);
  const Program::Arguments arguments = arguments_for(program, options, Missing::refused);
  progress.set("compiling and running");
  std::vector<std::pair<std::string, Tensor>> outputs;
  for (const Tensor& result : finished(program, arguments))
    outputs.emplace_back(program.interface().results[outputs.size()].name, result);
  const bool is_one_file = options.output.ends_with(".npy");
  if (is_one_file && outputs.size() != 1) {
    throw std::runtime_error(
        fmt::format("the program has {} results, so --output must be a folder", outputs.size()));
  }
  for (std::size_t i = 0; const Parameter& input : program.interface().inputs) {
    if (input.is_written && !is_one_file) outputs.emplace_back(input.name, arguments.inputs[i]);
    ++i;
  }
  if (!options.output.empty() && !is_one_file) fs::create_directories(options.output);
  std::string text;
  std::set<std::string> taken;
  for (const auto& [name, tensor] : outputs) {
    text += fmt::format("{}: {}{}", name, name_of(tensor.dtype()), to_string(tensor.shape()));
    if (options.output.empty()) {
      text += fmt::format("\n{}\n", to_string(tensor));
      continue;
    }
    std::string stem = plain(name.substr(0, 200));
    while (!taken.insert(stem).second) stem += fmt::format("_{}", taken.size());
    const fs::path path =
        is_one_file ? fs::path(options.output) : fs::path(options.output) / (stem + ".npy");
    write_npy(tensor, path);
    text += fmt::format(" in {}\n", path.string());
  }
  return text;
}

std::string bench(const Options& options, Progress& progress) {
  constexpr std::size_t least_runs = 3;
  std::optional<Program> loaded;
  const double loading = milliseconds([&] { loaded = load(options); });
  const Program program = loaded.value();  // NOLINT(bugprone-unchecked-optional-access)
  const Program::Arguments arguments = arguments_for(program, options, Missing::made_up);
  const auto time_a_run = [&] {
    // State moves on with each run, and could come to its end.
    Program::Arguments fresh = arguments;
    for (std::size_t i = 0; const Parameter& input : program.interface().inputs) {
      if (input.is_written) fresh.inputs[i] = fresh.inputs[i].copy();
      ++i;
    }
    return milliseconds([&] { finished(program, fresh); });
  };
  progress.set("compiling and running");
  program.engine().reset_stats();
  const double first = time_a_run();
  const FusionStatsSnapshot stats = program.engine().stats();
  progress.set("timing");
  std::vector<double> times;
  const auto end =
      std::chrono::steady_clock::now() + std::chrono::duration<double>(options.seconds);
  while (times.size() < least_runs || std::chrono::steady_clock::now() < end)
    times.push_back(time_a_run());
  std::ranges::sort(times);
  return shapes_of(program, arguments) +
         fmt::format(
             "load          {:.3f} ms\n"
             "first run     {:.3f} ms, which compiled {} kernels\n"
             "median        {:.3f} ms, of {} runs from {:.3f} to {:.3f}\n",
             loading, first, stats.compilations, times[times.size() / 2], times.size(),
             times.front(), times.back());
}

std::string tune(const Options& options, Progress& progress) {
  const Program program = load(options);
  const Program::Arguments arguments = arguments_for(program, options, Missing::made_up);
  progress.set("timing other schedules");
  return shapes_of(program, arguments) +
         program.engine().tune([&] { finished(program, arguments); }).to_string();
}

std::string build(const Options& options, Progress& progress) {
  fs::path object =
      options.output.empty() ? fs::path(options.file).stem() : fs::path(options.output);
  if (fs::is_directory(object) && !options.output.empty()) object /= fs::path(options.file).stem();
  if (object.extension() != ".o") object += ".o";
  const std::string header = fs::path(object).replace_extension(".h");
  std::string name = options.name.empty() ? plain(object.stem()) : options.name;
  if (options.name.empty() && name.find_first_of("0123456789") == 0) name.insert(0, "model_");
  const BuildReport report =
      kfuse::build(options.file, {.name = name,
                                  .object_path = object,
                                  .header_path = header,
                                  .targets = options.targets,
                                  .axes = axes_in(options),
                                  .sizes = sizes_in(options),
                                  .embed = options.embeds,
                                  .progress = std::bind_front(&Progress::set, &progress)});
  std::string text = fmt::format(
      "{} has {} kernels, for {} combination{} of sizes on {}. {} declares {}_open.\n",
      object.string(), report.kernels, report.combinations, report.combinations == 1 ? "" : "s",
      fmt::join(report.targets, ", "), header, name);
  if (options.sizes.empty()) text += "It serves only the examples' sizes. --size gives others.\n";
  for (const std::string& library : report.libraries)
    text += fmt::format("Link it with -l{} too, after the runtime.\n", library);
  return text;
}

std::string flags(const Options& /*options*/, Progress& /*progress*/) {
  const fs::path folder = fs::canonical("/proc/self/exe").parent_path();
  return fmt::format("-I{} {} -lstdc++ -lgomp -lm\n",
                     fs::canonical(folder / KFUSE_TO_HEADERS).string(),
                     fs::canonical(folder / KFUSE_TO_LIBRARIES / "libkfuse_runtime.a").string());
}

}  // namespace kfuse::command
