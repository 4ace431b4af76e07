#include "tests/random/program.hpp"

#include <fmt/args.h>
#include <fmt/ranges.h>

namespace kfuse::test::random {

unsigned setting(const char* name, unsigned otherwise) {
  const char* asked = std::getenv(name);
  return asked != nullptr ? static_cast<unsigned>(std::stoul(asked)) : otherwise;
}

Step input_step(Name name, Contents contents) {
  static constexpr std::size_t shown = 12;
  const auto list = [](const auto& all) {
    return fmt::format("{}{}", fmt::join(std::span(all).first(std::min(all.size(), shown)), ", "),
                       all.size() > shown ? ", ..." : "");
  };
  std::string text =
      fmt::format("{}{} of {}{}", name_of(contents.dtype), kfuse::to_string(contents.shape),
                  list(contents.reals), list(contents.integers));
  return {Step::Kind::input, std::move(text), {}, name, std::move(contents)};
}

std::string to_string(const std::vector<Slice>& slices) {
  const auto bound = [](std::optional<Size> at) { return at ? std::to_string(at->example()) : ""; };
  std::string text;
  for (const Slice& slice : slices) {
    text += fmt::format("{}{}:{}:{}", text.empty() ? "" : ", ", bound(slice.start),
                        bound(slice.stop), slice.step.example());
  }
  return "[" + text + "]";
}

std::string to_string(const Steps& steps) {
  std::map<Name, std::string> names;
  std::string text;
  for (const Step& step : steps) {
    std::vector<std::string> operands;
    fmt::dynamic_format_arg_store<fmt::format_context> arguments;
    for (const Name name : step.operands)
      arguments.push_back(operands.emplace_back(names.at(name)));
    text += "  ";
    if (step.result != no_name)
      text += names.emplace(step.result, fmt::format("v{}", names.size())).first->second + " = ";
    if (step.kind == Step::Kind::read) {
      text += fmt::format("read({})\n", fmt::join(operands, ", "));
    } else {
      text += (operands.empty() ? step.text : fmt::vformat(step.text, arguments)) + "\n";
    }
  }
  return text;
}

}  // namespace kfuse::test::random
