#pragma once

#include <kfuse/error.hpp>

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ostream>
#include <ranges>
#include <string>

namespace kfuse {

inline constexpr std::size_t max_rank = 8;

namespace detail {
template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;
template <class R>
concept Integers = std::ranges::input_range<R> && Integer<std::ranges::range_value_t<R>>;
}  // namespace detail

/// Up to `max_rank` integers, one per axis, held inline: `{64, 1000}`, or any range of integers.
class Dims {
 public:
  using value_type = std::int64_t;
  using const_iterator = const std::int64_t*;

  Dims() = default;

  template <detail::Integer... T>
  Dims(T... values) {
    (push_back(static_cast<std::int64_t>(values)), ...);
  }

  template <detail::Integers R>
  Dims(const R& values) {
    for (const auto value : values) push_back(static_cast<std::int64_t>(value));
  }

  void push_back(std::int64_t value) {
    if (size_ == max_rank) {
      throw Error(ErrorCode::invalid_shape, "a tensor has at most 8 axes, and a ninth was given");
    }
    values_[size_++] = value;
  }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] const_iterator begin() const noexcept { return values_.data(); }
  [[nodiscard]] const_iterator end() const noexcept { return values_.data() + size_; }
  [[nodiscard]] std::int64_t back() const noexcept { return values_[size_ - 1]; }
  /// A negative axis counts from the end. It is not checked.
  std::int64_t operator[](detail::Integer auto axis) const noexcept { return values_[place(axis)]; }
  std::int64_t& operator[](detail::Integer auto axis) noexcept { return values_[place(axis)]; }

  friend bool operator==(const Dims& a, const Dims& b) noexcept { return std::ranges::equal(a, b); }

 private:
  template <class T>
  [[nodiscard]] std::size_t place(T axis) const noexcept {
    const auto index = static_cast<std::size_t>(axis);
    if constexpr (std::signed_integral<T>) return axis < 0 ? size_ + index : index;
    return index;
  }

  std::array<std::int64_t, max_rank> values_{};
  std::size_t size_ = 0;
};

using Shape = Dims;
using Strides = Dims;  ///< In elements, not bytes. May be negative or zero.

/// For example "[64, 1000]".
inline std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (const std::int64_t value : dims) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(value);
  }
  return text += ']';
}

inline std::ostream& operator<<(std::ostream& out, const Dims& dims) {
  return out << to_string(dims);
}

/// The axes that an op works on. Negative ones count from the end; `{}` is no axis.
class Axes {
 public:
  Axes() = default;

  template <detail::Integer... T>
  Axes(T... axes) : list_(axes...) {}

  template <detail::Integers R>
  Axes(const R& axes) : list_(axes) {}

  static Axes all() {
    Axes axes;
    axes.all_ = true;
    return axes;
  }

  [[nodiscard]] bool is_all() const noexcept { return all_; }
  [[nodiscard]] const Dims& list() const noexcept { return list_; }

 private:
  Dims list_;
  bool all_ = false;
};

/// Whether reduced axes stay in the result, with extent 1.
enum class KeepDims : bool { no, yes };
inline constexpr KeepDims keepdims = KeepDims::yes;

/// Python's `start:stop:step` on one axis, with its clamping. `{}` is the whole axis.
struct Slice {
  std::optional<std::int64_t> start = std::nullopt;
  std::optional<std::int64_t> stop = std::nullopt;
  std::int64_t step = 1;
};

}  // namespace kfuse
