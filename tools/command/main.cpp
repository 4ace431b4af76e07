// The kfuse command's options.

#include "tools/command/actions.hpp"

#include <kfuse/kfuse.h>

#include <CLI/CLI.hpp>

#include <iostream>

namespace kfuse::command {
namespace {

using Action = std::string (*)(const Options&, Progress&);

void add_subcommands(CLI::App& app, Options& options, Action& chosen) {
  const auto add = [&](const char* name, Action action, const char* help) -> CLI::App& {
    CLI::App& made =
        *app.add_subcommand(name, help)->callback([&chosen, action] { chosen = action; });
    if (action == flags) return made;
    made.add_option("file", options.file, "A saved program")->required();
    made.add_option("--size", options.sizes,
                    action == build
                        ? "NAME=VALUES of a named size, as in length=1..512 or batch=1,2,8..64:8"
                        : "NAME=N, for a named size or an integer that the program takes")
        ->allow_extra_args(false);
    made.add_option("--shape", options.shapes,
                    "INPUT=AXES, to name an input's axes, as in x=batch,128")
        ->allow_extra_args(false);
    if (action == build) return made;
    if (action != inspect) {
      made.add_option("inputs", options.inputs,
                      action == run
                          ? ".npy files, in order or as NAME=FILE"
                          : ".npy files, in order or as NAME=FILE. Any others are made up");
    }
    made.add_option("--device", options.device, "cpu, cuda or cuda:N");
    made.add_option("--threads", options.threads, "By default, one for each core")
        ->check(CLI::Range(1, 4096));
    return made;
  };
  CLI::App& inspecting = add("inspect", inspect, "Show what a program takes and gives");
  inspecting.add_flag("--ops", options.shows_ops, "Show its ops too");
  inspecting.add_flag("--kernels", options.shows_kernels, "Show the kernels of a run too");
  inspecting.add_flag("--verify", options.verifies, "Check its weights against their checksum");
  add("run", run, "Run it on .npy files")
      .add_option(
          "-o,--output", options.output,
          "A folder for the results, or a .npy file for the only one. By default they are printed");
  add("bench", bench, "Time loading it, its first run and its later ones")
      .add_option("--seconds", options.seconds, "For how long to time it (2)")
      ->check(CLI::Range(0.0, 1e6));
  add("tune", tune, "Time other schedules, and keep the best in the kernel cache");
  CLI::App& building = add("build", build, "Compile it to an object file and a C header");
  building.add_option("-o,--output", options.output, "The object file. The header goes beside it");
  building.add_option("--name", options.name, "For its names in C. By default, the object file's");
  building.add_option("--target", options.targets, "By default, this architecture's without -dot")
      ->allow_extra_args(false)
      ->delimiter(',')
      ->transform(CLI::IsMember(build_targets(), CLI::ignore_case));
  building.add_flag("--embed", options.embeds, "Put the weights in the object file too");
  add("flags", flags, "Print what a C compiler needs for a built program");
}

int run_command(int count, char** words) {
  CLI::App app("Inspects, runs, times and compiles saved programs.", "kfuse");
  app.set_version_flag("--version", kfuse_version());
  app.require_subcommand(0, 1);
  Options options;
  Action chosen = nullptr;
  add_subcommands(app, options, chosen);
  app.failure_message(CLI::FailureMessage::help);
  CLI11_PARSE(app, count, words);
  if (chosen == nullptr) {
    std::cerr << app.help();
    return 1;
  }
  const std::string text = [&] {
    Progress progress;
    progress.set("loading");
    return chosen(options, progress);
  }();
  return std::cout << printable(text) << std::flush ? 0 : 1;
}

}  // namespace
}  // namespace kfuse::command

int main(int count, char** words) try {
  return kfuse::command::run_command(count, words);
} catch (const std::exception& error) {
  std::cerr << "kfuse: " << kfuse::command::printable(error.what()) << '\n';
  return 1;
}
