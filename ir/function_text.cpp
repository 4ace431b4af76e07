#include "ir/function_text.hpp"

#include "ir/fail.hpp"
#include "ir/types.hpp"

#include <fmt/ranges.h>

#include <iomanip>
#include <sstream>

namespace kfuse::ir {
namespace {

std::string in_quotes(const std::string& text) {
  return (std::ostringstream() << std::quoted(text)).str();
}

/// It never reads back as an integer.
std::string real_literal(double value) {
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string literal(const Scalar& number) {
  switch (number.dtype()) {
    case DType::bool_: return number.integer() != 0 ? "true" : "false";
    case DType::int64: return fmt::to_string(number.integer());
    case DType::uint64: return fmt::to_string(static_cast<std::uint64_t>(number.integer()));
    case DType::float32: return real_literal(number.real());
    default:
      return fmt::format("complex({}, {})", real_literal(number.real()),
                         real_literal(number.imag()));
  }
}

std::string joined(const auto& items, const auto& text_of) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + text_of(item);
  return text;
}

std::string arguments_text(const Argument::List& arguments, const auto& name) {
  return joined(arguments, [&](const Argument& argument) -> std::string {
    const auto& content = argument.content;
    if (const auto* id = std::get_if<Variable>(&content)) return name(*id);
    if (const auto* number = std::get_if<Scalar>(&content)) return literal(*number);
    if (const auto* word = std::get_if<std::string>(&content)) return in_quotes(*word);
    if (const auto* list = std::get_if<Argument::List>(&content))
      return "[" + arguments_text(*list, name) + "]";
    return "none";
  });
}

std::string example_text(const Example& value) {
  if (value.kind == Example::Kind::size) return fmt::to_string(value.number);
  if (value.kind == Example::Kind::external) return in_quotes(value.name);
  return fmt::format("{}{}{}", name_of(value.dtype), value.shape,
                     value.device == Device::cpu() ? "" : " on " + to_string(value.device));
}

}  // namespace

std::string to_text(const Argument::List& arguments) {
  return arguments_text(arguments, [](Variable id) { return fmt::format("%{}", id); });
}

std::string to_text(const Function& function) {
  std::vector<std::size_t> numbers(function.values.size());
  std::size_t count = 0;
  const auto name = [&](Variable id) { return fmt::format("%{}", numbers[id]); };
  const auto new_name = [&](Variable id) { return numbers[id] = count++, name(id); };
  const auto example = [&](Variable id) { return example_text(function.values[id]); };
  const auto declared = [&](Variable id) {
    const bool is_size = function.values[id].kind == Example::Kind::size;
    return new_name(id) + (is_size ? ": size = " : ": ") + example(id);
  };
  std::vector<Variable> parameters = function.inputs;
  parameters.insert(parameters.end(), function.sizes.begin(), function.sizes.end());
  std::string text = "program(" + joined(parameters, declared) + ") {\n";
  for (const Variable id : function.constants) text += "  constant " + declared(id) + "\n";
  for (const Variable id : function.externals) text += "  external " + declared(id) + "\n";
  for (const Statement& each : function.body) {
    text += "  ";
    if (!each.results.empty()) text += joined(each.results, new_name) + " = ";
    text += fmt::format("{}({})", each.op->name, arguments_text(each.arguments, name));
    if (!each.label.empty()) text += " @ " + in_quotes(each.label);
    if (!each.results.empty()) text += "  # " + joined(each.results, example);
    text += '\n';
  }
  return text + "  return" + (function.results.empty() ? "" : " ") +
         joined(function.results, name) + "\n}\n";
}

}  // namespace kfuse::ir
