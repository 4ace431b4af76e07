#include "runtime/ship/program_file.hpp"

#include "ir/function_text.hpp"
#include "ir/infer.hpp"
#include "ir/types.hpp"
#include "runtime/lazy/handles.hpp"
#include "runtime/program/interface.hpp"
#include "runtime/ship/container.hpp"

#include <nlohmann/json.hpp>

#include <numeric>

namespace kfuse::runtime {
namespace {

using nlohmann::json;

/// The format has no complex128, which goes as pairs.
const char* stored_name(DType dtype) {
  constexpr std::array names = {"BOOL", "U8",  "I32", "I64", "F16", "BF16", "F32", "F64",
                                "I8",   "I16", "U16", "U32", "U64", "C64",  "F64"};
  static_assert(names.size() == ir::dtype_table.size());
  return names[static_cast<std::size_t>(dtype)];
}

bool is_all_zeros(std::string_view bytes) {
  return bytes.find_first_not_of('\0') == std::string_view::npos;
}

/// Puts tensors in a container, and keeps their memory alive.
class Packer {
 public:
  explicit Packer(Container& container) : container_(container) {}

  json add_constant(const Tensor& given) {
    const Tensor tensor = given.to_device(Device::cpu());
    const MemoryView view = tensor.memory();
    const std::size_t rank = view.shape.size();
    std::vector<std::size_t> order(rank);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::size_t axis) {
      return std::pair(-std::abs(view.strides[axis]), axis);
    });
    std::vector<Slice> distinct(rank);
    Shape shape;
    Strides walked;
    for (const std::size_t axis : order) {
      const bool is_repeated = view.strides[axis] == 0 && view.shape[axis] > 1;
      if (is_repeated) distinct[axis] = {0, 1};
      shape.push_back(is_repeated ? 1 : view.shape[axis]);
      walked.push_back(view.strides[axis]);
    }
    const Tensor& dense =
        held_.emplace_back(ir::is_contiguous(shape, walked)
                               ? tensor
                               : permute_dims(slice(tensor, distinct),
                                              std::vector<std::int64_t>(order.begin(), order.end()))
                                     .copy());
    const Strides steps = ir::contiguous_strides(shape);
    std::vector<std::int64_t> strides(rank);
    for (std::size_t i = 0; i < rank; ++i)
      strides[order[i]] = shape[i] == view.shape[order[i]] ? steps[i] : 0;
    return {{"tensor", add_entry(dense.memory().data, view.dtype, shape)}, {"strides", strides}};
  }

  json add_first_value(const Parameter& input) {
    const Tensor& value = held_.emplace_back(input.new_state().to_device(Device::cpu()));
    const void* data = value.memory().data;
    if (!is_all_zeros(bytes_at(data, input.dtype, input.example))) return add_constant(value);
    held_.pop_back();
    return "zeros";
  }

 private:
  static std::string_view bytes_at(const void* data, DType dtype, const Shape& shape) {
    return {static_cast<const char*>(data),
            static_cast<std::size_t>(ir::element_count(shape)) * size_of(dtype)};
  }

  /// Weights that are tied share one.
  std::string add_entry(const void* data, DType dtype, const Shape& shape) {
    Container::Entry entry{
        stored_name(dtype), {shape.begin(), shape.end()}, bytes_at(data, dtype, shape)};
    if (dtype == DType::complex128) entry.shape.push_back(2);
    const auto [known, is_new] = names_.try_emplace({data, entry.bytes.size(), dtype},
                                                    fmt::format("constant{}", names_.size()));
    if (is_new) container_.entries[known->second] = std::move(entry);
    return known->second;
  }

  Container& container_;
  std::vector<Tensor> held_;
  std::map<std::tuple<const void*, std::size_t, DType>, std::string> names_;
};

/// A file names devices only if the program has several.
ir::Function without_its_device(ir::Function function) {
  std::vector<ir::Example*> tensors;
  for (ir::Example& each : function.values) {
    if (each.kind == ir::Example::Kind::tensor) tensors.push_back(&each);
  }
  if (std::ranges::adjacent_find(tensors, std::not_equal_to(), &ir::Example::device) ==
      tensors.end()) {
    for (ir::Example* each : tensors) each->device = Device::cpu();
  }
  return function;
}

/// Makes tensors of a container's entries, and trusts nothing in it.
struct Unpacker {
  [[nodiscard]] Tensor constant(const json& place, const ir::Example& like) const {
    const auto name = place.at("tensor").get<std::string>();
    const auto strides = place.at("strides").get<std::vector<std::int64_t>>();
    const auto found = container.entries.find(name);
    if (found == container.entries.end())
      ir::fail(ErrorCode::invalid_argument, "it has no tensor {}", name);
    const std::string_view bytes = found->second.bytes;
    ir::check_shape(name, like.shape, like.dtype);
    if (found->second.dtype != stored_name(like.dtype) || strides.size() != like.shape.size() ||
        reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(like.dtype) != 0 ||
        !fits(like.shape, strides, static_cast<std::int64_t>(bytes.size() / size_of(like.dtype)))) {
      ir::fail(ErrorCode::invalid_argument, "its tensor {} does not hold {}{}", name,
               name_of(like.dtype), like.shape);
    }
    const Context::Scope scope(engine.context(Device::cpu()));
    return engine
        .borrow(static_cast<const void*>(bytes.data()), like.dtype, like.shape, strides,
                [keep = file.owner] {})
        .to_device(like.device);
  }

  [[nodiscard]] Tensor first_value(const json& place, const ir::Example& like) const {
    if (place != "zeros") return constant(place, like);
    const Context::Scope scope(engine.context(like.device));
    return engine.full(like.shape, false, like.dtype);
  }

  static bool fits(const Shape& shape, std::span<const std::int64_t> strides, std::int64_t count) {
    if (ir::element_count(shape) == 0) return true;
    std::int64_t left = count - 1;
    for (std::size_t i = 0; i < strides.size(); ++i) {
      if (left < 0 || strides[i] < 0 || strides[i] > count ||
          (shape[i] > 1 && strides[i] > left / (shape[i] - 1)))
        return false;
      left -= strides[i] * (shape[i] - 1);
    }
    return left >= 0;
  }

  const Engine& engine;
  const HeldBytes& file;
  const Container& container;
};

std::shared_ptr<Module> unpack(const Unpacker& unpacker, ir::Function function,
                               const json& described, const LoadOptions& options, Results results) {
  const Engine& engine = unpacker.engine;
  const Device device = options.device.value_or(engine.context().device());
  const Context::Scope scope(engine.context(device));
  if (std::ranges::all_of(function.values,
                          [](const auto& x) { return x.device == Device::cpu(); })) {
    for (ir::Example& each : function.values) each.device = device;
  }
  Module::Tensors constants;
  for (const ir::Variable id : function.constants)
    constants.push_back(
        unpacker.constant(described.at("constants").at(constants.size()), function.values[id]));
  const std::shared_ptr<Module> module =
      Module::check_and_capture(engine, std::move(function), constants, options.externals,
                                results == Results::contiguous ? stop_gradient : nullptr);
  Interface given = module->interface;
  for (const auto& [key, list] :
       {std::pair("inputs", &given.inputs), {"results", &given.results}}) {
    for (std::size_t i = 0; i < list->size(); ++i) {
      const json& each = described.at(key).at(i);
      each.at("name").get_to((*list)[i].name);
      (*list)[i].axes = each.at("axes");
      if (list == &given.inputs && each.contains("initial"))
        (*list)[i].initial = unpacker.first_value(each["initial"], module->input(i));
    }
  }
  for (std::size_t i = 0; SizeParameter & size : given.sizes)
    described.at("sizes").at(i++).get_to(size.name);
  described.at("notes").get_to(given.notes);
  take_names(module->interface, given, engine);
  return module;
}

}  // namespace

void save_program(const Module& module,
                  const std::function<void(std::span<const std::string_view>)>& write) try {
  const Capture::Switch unheard;
  if (const std::optional<std::size_t> i = module.overwritten_constant()) {
    ir::fail(ErrorCode::invalid_argument,
             "save: the program's constant {} has been overwritten since the capture", *i);
  }
  Container container;
  Packer packer(container);
  const Interface& interface = module.interface;
  json described = {{"notes", interface.notes}};
  for (const char* key : {"constants", "sizes", "inputs", "results"})
    described[key] = json::array();
  for (const Tensor& each : module.constants)
    described["constants"].push_back(packer.add_constant(each));
  for (const SizeParameter& each : interface.sizes) described["sizes"].push_back(each.name);
  for (const auto& [key, list] :
       {std::pair("inputs", &interface.inputs), {"results", &interface.results}}) {
    for (const Parameter& each : *list) {
      described[key].push_back({{"name", each.name}, {"axes", each.axes}});
      if (each.initial.defined()) described[key].back()["initial"] = packer.add_first_value(each);
    }
  }
  container.metadata = {{"function", ir::to_text(without_its_device(module.function))},
                        {"interface", described.dump()}};
  std::string head;
  write(container.write(head));
} catch (const json::exception& error) {
  ir::fail(ErrorCode::invalid_argument, "save: a name or a label is not UTF-8: {}", error.what());
}

LoadedProgram load_program(const Engine& engine, const HeldBytes& file, std::string_view name,
                           const LoadOptions& options, Results results) {
  const Capture::Switch unheard;
  const char* verdict = "";
  try {
    Container container = Container::read(file.bytes, options.verify);
    verdict = "cannot be used: ";
    const std::string& function = container.metadata["function"];
    const std::string& interface = container.metadata["interface"];
    if (!is_shallow(interface))
      ir::fail(ErrorCode::invalid_argument, "its interface nests too deeply");
    return {unpack({engine, file, container}, ir::parse_function(function), json::parse(interface),
                   options, results),
            checksum_of(function) + checksum_of(interface)};
  } catch (const json::exception& error) {
    ir::fail(ErrorCode::invalid_argument, "load: {} is damaged: {}", name, error.what());
  } catch (const Error& error) {
    ir::fail(error.code(), "load: {} {}{}", name, verdict, error.what());
  }
}

}  // namespace kfuse::runtime
