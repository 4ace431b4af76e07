#include "runtime/program/interface.hpp"

#include "ir/infer.hpp"
#include "ir/types.hpp"
#include "runtime/lazy/handles.hpp"

#include <fmt/ranges.h>

#include <charconv>
#include <cstdlib>
#include <set>

namespace kfuse {
namespace {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

/// A sum of products, of names and whole numbers.
std::int64_t value_of_axis(const std::string& axis, const Interface::NamedSizes& sizes) {
  Size total = 0;
  Size product = axis.starts_with('-') ? -1 : 1;
  for (std::size_t begin = axis.starts_with('-') ? 1 : 0, end = 0; end < axis.size();
       begin = end + 1) {
    end = std::min(axis.find_first_of("+-*", begin), axis.size());
    const std::string_view word = trimmed(std::string_view(axis).substr(begin, end - begin));
    std::int64_t factor = 0;
    const auto [stop, error] = std::from_chars(word.begin(), word.end(), factor);
    if (error != std::errc() || stop != word.end()) {
      const auto found = sizes.find(std::string(word));
      if (found == sizes.end()) {
        ir::fail(ErrorCode::invalid_argument,
                 R"(the axis "{}" has "{}", which is no whole number, nor the name of some axis)",
                 axis, word);
      }
      factor = found->second;
    }
    product = product * factor;
    if (axis[end] != '*') total = total + std::exchange(product, axis[end] == '-' ? -1 : 1);
  }
  return total.example();
}

void take_name(std::string& own, const std::string& given, std::set<std::string>& taken) {
  if (given.empty() || !taken.insert(given).second) {
    ir::fail(ErrorCode::invalid_argument, "Program: the name \"{}\" is empty, or is used twice",
             given);
  }
  own = given;
}

void take_first_value(Parameter& own, const Tensor& given, const Engine& engine) {
  own.initial = given;
  if (!given.defined()) return;
  const ir::Operation& value =
      runtime::Handles::node("Program", given, runtime::Handles::state(engine)).operation;
  if (value.dtype == own.dtype && value.shape == own.example) return;
  ir::fail(ErrorCode::invalid_argument, "Program: {} is {}{}, and its first value is {}{}",
           own.name, name_of(own.dtype), own.example, name_of(value.dtype), value.shape);
}

}  // namespace

Interface::NamedSizes Interface::named_sizes() const {
  NamedSizes all;
  for (const SizeParameter& size : sizes) all.emplace(size.name, size.example);
  for (const Parameter& input : inputs) {
    for (std::size_t i = 0; i < std::min(input.axes.size(), input.example.size()); ++i) {
      if (runtime::is_identifier(input.axes[i])) all.emplace(input.axes[i], input.example[i]);
    }
  }
  return all;
}

std::vector<Shape> Interface::shapes_for(const NamedSizes& values) const {
  NamedSizes all = named_sizes();
  for (const auto& [name, value] : values) {
    if (!all.contains(name)) {
      ir::fail(ErrorCode::invalid_argument, "the program has no size named {}. It has: {}", name,
               all.empty() ? "none" : fmt::to_string(fmt::join(all | std::views::keys, ", ")));
    }
    all[name] = value;
  }
  std::vector<Shape> shapes;
  for (const Parameter& input : inputs) {
    Shape& shape = shapes.emplace_back(input.example);
    for (std::size_t i = 0; i < std::min(input.axes.size(), shape.size()); ++i) {
      if (!input.axes[i].empty()) shape[i] = value_of_axis(input.axes[i], all);
    }
    ir::check_shape(input.name, shape, input.dtype);
  }
  return shapes;
}

Tensor Parameter::new_state() const {
  if (!initial.defined())
    ir::fail(ErrorCode::invalid_argument, "new_state: the input {} is no state", name);
  const runtime::Node& node = runtime::Handles::node("new_state", initial);
  const bool is_zeros = node.operation.op == ir::Op::full && node.operation.bits == 0 &&
                        !ir::is_complex(dtype) && !node.in_memory();
  if (initial.device() != Device::cpu()) return initial.copy();
  // A built program has no kernel to fill or to copy with.
  const Engine engine = initial.engine();
  const Context::Scope scope(engine.context(Device::cpu()));
  if (!is_zeros) {
    const MemoryView view = initial.memory();
    return ir::is_contiguous(view.shape, view.strides) ? engine.tensor(view.data, dtype, example)
                                                       : initial.copy();
  }
  const auto count = static_cast<std::size_t>(ir::element_count(example));
  const std::unique_ptr<void, decltype(&std::free)> zeros(std::calloc(count + 1, size_of(dtype)),
                                                          std::free);
  if (!zeros) ir::fail(ErrorCode::out_of_memory, "new_state: no memory for {}", name);
  return engine.tensor(zeros.get(), dtype, example);
}

bool runtime::is_identifier(std::string_view text) {
  constexpr std::string_view digits_first =
      "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  return !text.empty() && digits_first.find(text[0]) >= 10 &&
         text.find_first_not_of(digits_first) == std::string_view::npos;
}

Interface runtime::interface_of(const ir::Function& function) {
  Interface made;
  const auto add = [&](std::vector<Parameter>& list, const char* kind, ir::Variable id) {
    const ir::Example& like = function.values[id];
    list.push_back({fmt::format("{}{}", kind, list.size()), like.dtype, like.shape,
                    std::vector<std::string>(like.shape.size())});
  };
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    add(made.inputs, "input", function.inputs[i]);
    made.inputs[i].is_written = i < function.is_written.size() && function.is_written[i];
  }
  for (const ir::Variable id : function.results) add(made.results, "result", id);
  for (const ir::Variable id : function.sizes)
    made.sizes.push_back({fmt::format("size{}", made.sizes.size()), function.values[id].number});
  for (const ir::Variable id : function.externals)
    made.externals.push_back(function.values[id].name);
  return made;
}

bool runtime::has_own_name(const Interface& interface, std::size_t input) {
  return interface.inputs[input].name != fmt::format("input{}", input);
}

void runtime::take_names(Interface& own, const Interface& given, const Engine& engine) {
  const auto counts = [](const Interface& of) {
    return std::array{of.inputs.size(), of.sizes.size(), of.results.size()};
  };
  if (counts(given) != counts(own)) {
    ir::fail(ErrorCode::invalid_argument,
             "Program: its inputs, sizes and results number {}, and the interface's {}",
             counts(own), counts(given));
  }
  std::set<std::string> taken;
  for (std::size_t i = 0; i < own.sizes.size(); ++i)
    take_name(own.sizes[i].name, given.sizes[i].name, taken);
  for (const auto list : {&Interface::inputs, &Interface::results}) {
    for (std::size_t i = 0; Parameter & each : own.*list) {
      const Parameter& from = (given.*list)[i++];
      take_name(each.name, from.name, taken);
      if (!from.axes.empty() && from.axes.size() != each.example.size()) {
        ir::fail(ErrorCode::invalid_argument, "Program: {} has {} axes, and {} are named",
                 each.name, each.example.size(), from.axes.size());
      }
      each.axes = from.axes;
      each.axes.resize(each.example.size());
      for (std::string& axis : each.axes) axis = std::string(trimmed(axis));
      if (list == &Interface::inputs) take_first_value(each, from.initial, engine);
    }
    taken.clear();
  }
  own.notes = given.notes;
  std::ignore = own.shapes_for({});
}

}  // namespace kfuse
