#include "runtime/ship/header.hpp"

#include "ir/fail.hpp"

#include <fmt/ranges.h>

#include <set>

namespace kfuse::runtime {
namespace {

bool is_letter_or_digit(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/// A file's text must not end a comment, or a line.
std::string for_comment(std::string text) {
  std::ranges::replace_if(
      text, [](char c) { return c < ' ' || c > '~' || c == '/' || c == '\\' || c == '?'; }, '_');
  return text;
}

std::string in_capitals(std::string text) {
  for (char& c : text)
    c = !is_letter_or_digit(c) ? '_' : c >= 'a' ? static_cast<char>(c - 'a' + 'A') : c;
  return text;
}

/// A result's extent may vary without a name.
std::string shape_text(const Parameter& parameter, bool is_input) {
  std::vector<std::string> axes = parameter.axes;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].empty()) axes[i] = is_input ? fmt::to_string(parameter.example[i]) : "_";
  }
  const std::string remark = !is_input ? fmt::format(", as in {}", parameter.example)
                             : parameter.initial.defined() ? ", state"
                             : parameter.is_written        ? ", written"
                                                           : "";
  return fmt::format("{}[{}]{}", name_of(parameter.dtype), fmt::join(axes, ", "), remark);
}

/// A constant for each one's position, and one for their count.
std::string positions(const std::string& prefix, const auto& list, const auto& describe) {
  std::set<std::string> taken = {"COUNT"};
  std::string text = "enum {\n";
  for (std::size_t i = 0; const auto& each : list) {
    std::string name = in_capitals(each.name);
    while (!taken.insert(name).second) name += fmt::format("_{}", i);
    text += fmt::format("  {}_{} = {}, /* {} */\n", prefix, name, i++, for_comment(describe(each)));
  }
  return text + fmt::format("  {}_COUNT = {}\n}};\n", prefix, list.size());
}

constexpr const char* header_form = R"({start} for {targets}.
{sizes} * Link its object file, and then what `kfuse flags` prints{libraries}. */

#ifndef {upper}_KFUSE_H
#define {upper}_KFUSE_H

#include <kfuse/built.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* Positions among the arguments of kfuse_program_run. */
{positions}
extern const kfuse_built {symbol};

/* `path` is {path}. The options may be null. */
static inline kfuse_status {name}_open(
    const char* path, const kfuse_engine_options* options, kfuse_engine** engine,
    kfuse_program** program) {{
  return kfuse_built_open(&{symbol}, path, options, engine, program);
}}

#ifdef __cplusplus
}}
#endif

#endif
)";

}  // namespace

std::string header_for(const Interface& interface, const BuiltFor& made_for,
                       const BuildOptions& options, const BuildReport& report) {
  const std::string upper = in_capitals(options.name);
  std::string sizes;
  for (const std::string& name : made_for.sizes | std::views::keys)
    sizes += fmt::format(" *   {}: {}\n", for_comment(name), made_for.values_of(name));
  std::string libraries;
  for (const std::string& each : report.libraries) libraries += ", and -l" + each;
  const std::string all_positions =
      positions(upper + "_INPUT", interface.inputs, [](auto& x) { return shape_text(x, true); }) +
      positions(upper + "_SIZE", interface.sizes, [](auto&) { return "an integer"; }) +
      positions(upper + "_RESULT", interface.results, [](auto& x) { return shape_text(x, false); });
  return fmt::format(
      header_form, fmt::arg("start", header_start),
      fmt::arg("targets", fmt::join(report.targets, ", ")), fmt::arg("sizes", sizes),
      fmt::arg("libraries", libraries), fmt::arg("upper", upper), fmt::arg("name", options.name),
      fmt::arg("symbol", symbol_of_built(options.name)), fmt::arg("positions", all_positions),
      fmt::arg("path", options.embed ? "null, since the file is embedded"
                                     : "the file that it was built from"));
}

}  // namespace kfuse::runtime
