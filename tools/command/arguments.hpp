#pragma once

// From the command line to a program's arguments.

#include <kfuse/kfuse.hpp>

namespace kfuse::command {

/// What any subcommand may be told.
struct Options {
  std::string file;
  std::vector<std::string> inputs;  ///< Each is PATH or NAME=PATH.
  std::vector<std::string> sizes;   ///< NAME=VALUES.
  std::vector<std::string> shapes;  ///< INPUT=AXES.
  std::vector<std::string> targets;
  std::string output;
  std::string name;
  std::string device = "cpu";
  int threads = 0;
  double seconds = 2;
  bool shows_ops = false;
  bool shows_kernels = false;
  bool verifies = false;
  bool embeds = false;
};

/// VALUES are numbers and ranges between commas, as in "1..8,16,32..512:32".
std::map<std::string, std::vector<std::int64_t>> sizes_in(const Options& options);
std::map<std::string, std::vector<std::string>> axes_in(const Options& options);

Program load(const Options& options);

enum class Missing : bool { refused, made_up };
/// State that is not given starts from its first value.
Program::Arguments arguments_for(const Program& program, const Options& options, Missing missing);

/// With a mark in place of each character that a terminal might act on.
std::string printable(std::string text);

}  // namespace kfuse::command
