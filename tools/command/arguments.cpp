#include "tools/command/arguments.hpp"

#include "tools/command/npy.hpp"

#include <fmt/ranges.h>

#include <regex>

namespace kfuse::command {
namespace {

constexpr std::int64_t most_values = 1'000'000;
constexpr std::size_t longest_part = 1000;

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

/// NAME=A,B,... with no spaces.
std::pair<std::string, std::vector<std::string>> named_list(const char* option, std::string text) {
  std::erase(text, ' ');
  const std::size_t equals = text.find('=');
  if (equals == 0 || equals == std::string::npos)
    refuse("{} needs NAME=..., and has {}", option, text);
  std::vector<std::string> parts;
  std::istringstream rest(text.substr(equals + 1) + ',');
  for (std::string part; std::getline(rest, part, ',');)
    parts.push_back(part.substr(0, longest_part));
  return {text.substr(0, equals), parts};
}

bool is_float(DType dtype) { return name_of(dtype).find("float") != std::string_view::npos; }

/// Ones are a mask that hides nothing, and indices of almost any table.
Tensor made_up(const Engine& engine, const Shape& shape, DType dtype) {
  if (!is_float(dtype)) return engine.full(shape, true, dtype).copy();
  return astype(random_normal(engine.tensor<std::int64_t>({1, 2}), shape), dtype).copy();
}

std::vector<Tensor> read_inputs(const Program& program, const Options& options) {
  const std::vector<Parameter>& wanted = program.interface().inputs;
  std::vector<Tensor> tensors(wanted.size());
  const auto take = [&](std::size_t i, const std::string& path) {
    if (tensors[i].defined()) refuse("the input {} is given twice", wanted[i].name);
    tensors[i] = read_npy(program.engine(), path);
    // NumPy's floats are float64 unless it is told, and it has no bfloat16.
    if (is_float(tensors[i].dtype()) && is_float(wanted[i].dtype) &&
        tensors[i].dtype() != wanted[i].dtype)
      tensors[i] = astype(tensors[i], wanted[i].dtype).copy();
    if (tensors[i].dtype() == DType::int32 && wanted[i].dtype == DType::int64)
      tensors[i] = astype(tensors[i], wanted[i].dtype).copy();
  };
  std::vector<std::string> unnamed;
  for (const std::string& text : options.inputs) {
    const std::size_t equals = text.find('=');
    const auto found = std::ranges::find(wanted, text.substr(0, equals), &Parameter::name);
    if (equals != std::string::npos && found != wanted.end()) {
      take(static_cast<std::size_t>(found - wanted.begin()), text.substr(equals + 1));
    } else if (equals != std::string::npos && !std::filesystem::exists(text)) {
      const std::string name = text.substr(0, equals);
      if (program.interface().named_sizes().contains(name))
        refuse("{} is a size. Give it as --size {}.", name, text);
      refuse("the program has no input named {}. See kfuse inspect.", name);
    } else {
      unnamed.push_back(text);
    }
  }
  for (const std::string& path : unnamed) {
    const auto next = std::ranges::find(tensors, false, &Tensor::defined);
    if (next == tensors.end())
      refuse("the program takes {} inputs, and {} is one more", wanted.size(), path);
    take(static_cast<std::size_t>(next - tensors.begin()), path);
  }
  return tensors;
}

}  // namespace

std::map<std::string, std::vector<std::int64_t>> sizes_in(const Options& options) {
  const std::regex range(R"((-?\d{1,18})(?:\.\.(-?\d{1,18})(?::([1-9]\d{0,17}))?)?)");
  std::map<std::string, std::vector<std::int64_t>> all;
  for (const std::string& text : options.sizes) {
    const auto [name, parts] = named_list("--size", text);
    for (const std::string& part : parts) {
      std::smatch found;
      if (!std::regex_match(part, found, range))
        refuse("--size {}: \"{}\" is no number, nor a range such as 1..512 or 32..512:32", name,
               part);
      const std::int64_t first = std::stoll(found[1]);
      const std::int64_t last = found[2].matched ? std::stoll(found[2]) : first;
      const std::int64_t step = found[3].matched ? std::stoll(found[3]) : 1;
      if (last < first || (last - first) / step + std::ssize(all[name]) >= most_values)
        refuse("--size {}: {} has no values, or a million or more", name, part);
      for (std::int64_t value = first; value <= last; value += step) all[name].push_back(value);
    }
  }
  return all;
}

std::map<std::string, std::vector<std::string>> axes_in(const Options& options) {
  std::map<std::string, std::vector<std::string>> all;
  for (const std::string& text : options.shapes) {
    auto [name, axes] = named_list("--shape", text);
    all[name] = std::move(axes);
  }
  return all;
}

Program load(const Options& options) {
  std::smatch found;
  if (!std::regex_match(options.device, found,
                        std::regex(R"(cpu|(cuda)(?::(\d{1,4}))?)", std::regex::icase)))
    refuse("--device is {}, and must be cpu, cuda or cuda:N", options.device);
  const Device device =
      !found[1].matched ? Device::cpu() : Device::cuda(found[2].matched ? std::stoi(found[2]) : 0);
  const Engine engine({}, {.threads = options.threads, .device = device});
  const Program program = Program::load(engine, options.file, {.verify = options.verifies});
  if (options.shapes.empty()) return program;
  Interface interface = program.interface();
  for (const auto& [name, axes] : axes_in(options)) {
    const auto input = std::ranges::find(interface.inputs, name, &Parameter::name);
    if (input == interface.inputs.end()) refuse("the program has no input named {}", name);
    input->axes = axes;
  }
  return program.with_interface(interface);
}

Program::Arguments arguments_for(const Program& program, const Options& options, Missing missing) {
  const Interface& interface = program.interface();
  Interface::NamedSizes values;
  for (const auto& [name, list] : sizes_in(options)) {
    if (list.size() != 1) refuse("--size {} takes one number here", name);
    values[name] = list[0];
  }
  const Interface::NamedSizes asked = values;
  Program::Arguments arguments{read_inputs(program, options)};
  for (std::size_t i = 0; const Parameter& input : interface.inputs) {
    const Tensor& given = arguments.inputs[i++];
    for (std::size_t axis = 0; given.defined() && axis < std::min(given.ndim(), input.axes.size());
         ++axis) {
      const std::string& name = input.axes[axis];
      if (asked.contains(name) && asked.at(name) != given.shape()[axis])
        refuse("--size {} is {}, and the file for {} has {}", name, asked.at(name), input.name,
               given.shape()[axis]);
      if (interface.named_sizes().contains(name)) values.emplace(name, given.shape()[axis]);
    }
  }
  const std::vector<Shape> shapes = interface.shapes_for(values);
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const Parameter& input = interface.inputs[i];
    if (arguments.inputs[i].defined()) continue;
    if (!input.initial.defined() && missing == Missing::refused)
      refuse("the input {0} is missing. Give it as {0}=FILE.npy.", input.name);
    arguments.inputs[i] = input.initial.defined()
                              ? input.new_state()
                              : made_up(program.engine(), shapes[i], input.dtype);
  }
  for (const SizeParameter& size : interface.sizes) {
    if (!values.contains(size.name) && missing == Missing::refused)
      refuse("the integer {0} is missing. Give it as --size {0}=N.", size.name);
    arguments.sizes.emplace_back(values.emplace(size.name, size.example).first->second);
  }
  return arguments;
}

std::string printable(std::string text) {
  const auto is_control = [](unsigned char c) { return (c < ' ' && c != '\n') || c == '\x7f'; };
  std::ranges::replace_if(text, is_control, '?');
  return text;
}

}  // namespace kfuse::command
