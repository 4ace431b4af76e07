#pragma once

// The arguments of the public ops as ir::Arguments, and the way back.

#include "runtime/capture/capture.hpp"

#include <array>

namespace kfuse::runtime {

/// The words for an enum's values, in their order.
template <class Enum>
[[gnu::visibility("hidden")]] inline constexpr std::array<std::string_view, 0> words_for = {};
template <>
inline constexpr auto words_for<DType> = detail::dtype_names;
template <>
inline constexpr std::array<std::string_view, 2> words_for<KeepDims> = {"dropdims", "keepdims"};
template <>
inline constexpr std::array<std::string_view, 2> words_for<Layout> = {"contiguous", "strided"};

/// Puts the values among some arguments in a list, by which they are then known.
class Encoder {
 public:
  explicit Encoder(std::vector<Value>& operands) : operands_(operands) {}

  ir::Argument operator()(const Tensor& tensor) { return operand(tensor); }
  ir::Argument operator()(Size size);
  ir::Argument operator()(const Scalar& number);
  ir::Argument operator()(const Operand& either);
  ir::Argument operator()(std::int64_t number) { return {Scalar(number)}; }
  ir::Argument operator()(double number) { return {Scalar(number)}; }
  ir::Argument operator()(const std::string& text) { return {text}; }
  ir::Argument operator()(const Dims& dims);
  ir::Argument operator()(const Axes& axes);
  ir::Argument operator()(const Slice& slice) { return list(slice.start, slice.stop, slice.step); }
  ir::Argument operator()(const std::shared_ptr<const ExternalOp>& op) { return operand(op); }
  ir::Argument operator()(const ExternalInput& in) { return list(in.tensor, in.layout); }
  ir::Argument operator()(const ExternalOutput& out) { return list(out.shape, out.dtype); }

  template <class Enum>
    requires std::is_enum_v<Enum>
  ir::Argument operator()(Enum value) {
    return word(words_for<Enum>, static_cast<std::size_t>(value));
  }
  template <class T>
  ir::Argument operator()(const std::optional<T>& maybe) {
    return maybe ? (*this)(*maybe) : ir::Argument();
  }
  template <class T>
  ir::Argument operator()(const std::vector<T>& items) {
    ir::Argument::List all;
    all.reserve(items.size());
    for (const T& item : items) all.push_back((*this)(item));
    return {std::move(all)};
  }

 private:
  ir::Argument operand(Value value);
  static ir::Argument word(std::span<const std::string_view> words, std::size_t place);
  ir::Argument list(const auto&... items) { return {ir::Argument::List{(*this)(items)...}}; }

  std::vector<Value>& operands_;
};

/// Throws if an argument is not of the kind that is asked for, as may be so in a text.
class Decoder {
 public:
  Decoder(std::string_view op, std::span<const Value> values) : op_(op), values_(values) {}

  template <class T>
  [[nodiscard]] T as(const ir::Argument& argument) const {
    return read(argument, std::type_identity<T>());
  }

  [[noreturn]] void refuse(const ir::Argument& argument, std::string_view wanted) const;

 private:
  template <class T>
  using As = std::type_identity<T>;
  using From = const ir::Argument&;

  [[nodiscard]] Tensor read(From argument, As<Tensor> /*type*/) const;
  [[nodiscard]] Size read(From argument, As<Size> /*type*/) const;
  [[nodiscard]] Scalar read(From argument, As<Scalar> /*type*/) const;
  [[nodiscard]] Operand read(From argument, As<Operand> /*type*/) const;
  [[nodiscard]] std::int64_t read(From argument, As<std::int64_t> /*type*/) const;
  [[nodiscard]] double read(From argument, As<double> /*type*/) const;
  [[nodiscard]] std::string read(From argument, As<std::string> /*type*/) const;
  [[nodiscard]] Dims read(From argument, As<Dims> /*type*/) const;
  [[nodiscard]] Axes read(From argument, As<Axes> /*type*/) const;
  [[nodiscard]] Slice read(From argument, As<Slice> /*type*/) const;
  [[nodiscard]] std::shared_ptr<const ExternalOp> read(
      From argument, As<std::shared_ptr<const ExternalOp>> /*type*/) const;
  [[nodiscard]] ExternalInput read(From argument, As<ExternalInput> /*type*/) const;
  [[nodiscard]] ExternalOutput read(From argument, As<ExternalOutput> /*type*/) const;

  template <class Enum>
    requires std::is_enum_v<Enum>
  [[nodiscard]] Enum read(From argument, As<Enum> /*type*/) const {
    return static_cast<Enum>(place_among(words_for<Enum>, argument));
  }
  template <class T>
  [[nodiscard]] std::optional<T> read(From argument, As<std::optional<T>> /*type*/) const {
    if (std::holds_alternative<std::monostate>(argument.content)) return std::nullopt;
    return as<T>(argument);
  }
  template <class T>
  [[nodiscard]] std::vector<T> read(From argument, As<std::vector<T>> /*type*/) const {
    std::vector<T> items;
    items.reserve(list(argument).size());
    for (From item : list(argument)) items.push_back(as<T>(item));
    return items;
  }

  template <class T>
  [[nodiscard]] const T* value(From argument) const;
  [[nodiscard]] const ir::Argument::List& list(From argument,
                                               std::optional<std::size_t> length = {}) const;
  [[nodiscard]] std::size_t place_among(std::span<const std::string_view> words,
                                        From argument) const;

  std::string_view op_;
  std::span<const Value> values_;
};

}  // namespace kfuse::runtime
