#pragma once

// The subcommands. Each gives the text to print.

#include "tools/command/arguments.hpp"
#include "tools/command/progress.hpp"

namespace kfuse::command {

std::string inspect(const Options& options, Progress& progress);
std::string run(const Options& options, Progress& progress);
std::string bench(const Options& options, Progress& progress);
std::string tune(const Options& options, Progress& progress);
std::string build(const Options& options, Progress& progress);
std::string flags(const Options& options, Progress& progress);

}  // namespace kfuse::command
