#include "runtime/capture/arguments.hpp"

#include "ir/function_text.hpp"
#include "ir/types.hpp"

#include <fmt/ranges.h>

namespace kfuse::runtime {

ir::Argument Encoder::operand(Value value) {
  operands_.push_back(std::move(value));
  return {static_cast<ir::Variable>(operands_.size() - 1)};
}

ir::Argument Encoder::word(std::span<const std::string_view> words, std::size_t place) {
  return {std::string(place < words.size() ? words[place] : "unknown")};
}

ir::Argument Encoder::operator()(Size size) {
  return size.is_captured() ? operand(size) : (*this)(size.example());
}

ir::Argument Encoder::operator()(const Scalar& number) {
  const Size size = SizeHandles::size(number);
  return size.is_captured() ? operand(size) : ir::Argument{number};
}

ir::Argument Encoder::operator()(const Operand& either) {
  const std::optional<Scalar>& number = Handles::scalar(either);
  return number ? (*this)(*number) : operand(Handles::tensor(either));
}

ir::Argument Encoder::operator()(const Dims& dims) {
  ir::Argument::List all;
  all.reserve(dims.size());
  for (std::size_t axis = 0; axis < dims.size(); ++axis) all.push_back((*this)(dims.extent(axis)));
  return {std::move(all)};
}

ir::Argument Encoder::operator()(const Axes& axes) {
  return axes.is_all() ? ir::Argument{"all"} : (*this)(axes.list());
}

void Decoder::refuse(const ir::Argument& argument, std::string_view wanted) const {
  const bool is_value = std::holds_alternative<ir::Variable>(argument.content);
  ir::fail(ErrorCode::invalid_argument, "{}: it takes {} where it was given {}", op_, wanted,
           is_value ? "another kind of value" : ir::to_text({argument}));
}

template <class T>
const T* Decoder::value(From argument) const {
  const auto* id = std::get_if<ir::Variable>(&argument.content);
  return id != nullptr ? std::get_if<T>(&values_[*id]) : nullptr;
}

const ir::Argument::List& Decoder::list(From argument, std::optional<std::size_t> length) const {
  const auto* items = std::get_if<ir::Argument::List>(&argument.content);
  if (items == nullptr || items->size() != length.value_or(items->size()))
    refuse(argument, length ? fmt::format("a list of {}", *length) : "a list");
  return *items;
}

std::size_t Decoder::place_among(std::span<const std::string_view> words, From argument) const {
  const auto* word = std::get_if<std::string>(&argument.content);
  const auto found = word != nullptr ? std::ranges::find(words, *word) : words.end();
  if (found == words.end()) refuse(argument, fmt::format("one of {}", words));
  return static_cast<std::size_t>(found - words.begin());
}

Tensor Decoder::read(From argument, As<Tensor> /*type*/) const {
  if (const auto* tensor = value<Tensor>(argument)) return *tensor;
  refuse(argument, "a tensor");
}

Size Decoder::read(From argument, As<Size> /*type*/) const {
  const auto* size = value<Size>(argument);
  return size != nullptr ? *size : as<std::int64_t>(argument);
}

Scalar Decoder::read(From argument, As<Scalar> /*type*/) const {
  if (const auto* number = std::get_if<Scalar>(&argument.content)) return *number;
  if (const auto* size = value<Size>(argument)) return *size;
  refuse(argument, "a number");
}

Operand Decoder::read(From argument, As<Operand> /*type*/) const {
  const auto* tensor = value<Tensor>(argument);
  return tensor != nullptr ? Operand(*tensor) : as<Scalar>(argument);
}

std::int64_t Decoder::read(From argument, As<std::int64_t> /*type*/) const {
  const auto* number = std::get_if<Scalar>(&argument.content);
  if (number == nullptr || number->dtype() != DType::int64) refuse(argument, "an integer");
  return number->integer();
}

double Decoder::read(From argument, As<double> /*type*/) const {
  const auto* number = std::get_if<Scalar>(&argument.content);
  if (number == nullptr || ir::is_complex(number->dtype())) refuse(argument, "a real number");
  return number->real();
}

std::string Decoder::read(From argument, As<std::string> /*type*/) const {
  if (const auto* text = std::get_if<std::string>(&argument.content)) return *text;
  refuse(argument, "a string");
}

Dims Decoder::read(From argument, As<Dims> /*type*/) const {
  Dims dims;
  for (From item : list(argument)) dims.push_back(as<Size>(item));
  return dims;
}

Axes Decoder::read(From argument, As<Axes> /*type*/) const {
  const auto* word = std::get_if<std::string>(&argument.content);
  return word != nullptr && *word == "all" ? Axes::all() : Axes(as<Dims>(argument));
}

Slice Decoder::read(From argument, As<Slice> /*type*/) const {
  const ir::Argument::List& parts = list(argument, 3);
  return {as<std::optional<Size>>(parts[0]), as<std::optional<Size>>(parts[1]), as<Size>(parts[2])};
}

std::shared_ptr<const ExternalOp> Decoder::read(
    From argument, As<std::shared_ptr<const ExternalOp>> /*type*/) const {
  if (const auto* op = value<std::shared_ptr<const ExternalOp>>(argument)) return *op;
  refuse(argument, "an external op");
}

ExternalInput Decoder::read(From argument, As<ExternalInput> /*type*/) const {
  const ir::Argument::List& parts = list(argument, 2);
  return {as<Tensor>(parts[0]), as<Layout>(parts[1])};
}

ExternalOutput Decoder::read(From argument, As<ExternalOutput> /*type*/) const {
  const ir::Argument::List& parts = list(argument, 2);
  return {as<Dims>(parts[0]), as<DType>(parts[1])};
}

}  // namespace kfuse::runtime
