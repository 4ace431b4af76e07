#pragma once

#include <kfuse/error.hpp>
#include <kfuse/size.hpp>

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

class Dims;

namespace detail {
template <class R>
concept Integers = std::ranges::input_range<R> && Integer<std::ranges::range_value_t<R>>;
template <class T>
concept Extent = Integer<T> || std::same_as<T, Size>;

// For Dims that a capture is following. `origin` is the capture's name for them.
KFUSE_API Size extent_in(std::uint32_t origin, std::size_t axis, std::int64_t value);
KFUSE_API std::uint32_t extend(std::uint32_t origin, std::size_t axis, Size size);
[[gnu::cold]] KFUSE_API void fix_extents(std::uint32_t origin, std::size_t begin, std::size_t end);
[[gnu::cold]] KFUSE_API bool compare_extents(const Dims& a, const Dims& b);
}  // namespace detail

/// Up to `max_rank` integers, one per axis, held inline: `{64, 1000}`, or any range of integers.
///
/// In a capture they may be Sizes, as those of a tensor's shape are. An op that is given them
/// follows them from run to run. One that is read as a number has to be that number in every run.
class Dims {
 public:
  using value_type = std::int64_t;
  using const_iterator = const std::int64_t*;

  Dims() = default;

  template <detail::Extent... T>
  Dims(T... values) {
    (push_back(values), ...);
  }

  template <std::ranges::input_range R>
    requires detail::Extent<std::ranges::range_value_t<R>>
  Dims(const R& values) {
    for (const auto value : values) push_back(value);
  }

  void push_back(Size value) {
    if (size_ == max_rank) {
      throw Error(ErrorCode::invalid_shape, "a tensor has at most 8 axes, and a ninth was given");
    }
    if (value.is_captured()) origin_ = detail::extend(origin_, size_, value);
    values_[size_++] = value.example();
  }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] const_iterator begin() const { return read(0, size_), values_.data(); }
  [[nodiscard]] const_iterator end() const { return begin() + size_; }
  [[nodiscard]] std::int64_t back() const { return (*this)[size_ - 1]; }
  /// A negative axis counts from the end. It is not checked.
  std::int64_t operator[](detail::Integer auto axis) const { return values_[read(place(axis))]; }
  std::int64_t& operator[](detail::Integer auto axis) { return values_[read(place(axis))]; }
  /// The same as a Size, which a Program follows.
  [[nodiscard]] Size extent(detail::Integer auto axis) const {
    const std::size_t at = place(axis);
    return origin_ != 0 ? detail::extent_in(origin_, at, values_[at]) : values_[at];
  }

  friend bool operator==(const Dims& a, const Dims& b) {
    if ((a.origin_ | b.origin_) != 0) return detail::compare_extents(a, b);
    return std::equal(a.values_.data(), a.values_.data() + a.size_, b.values_.data(),
                      b.values_.data() + b.size_);
  }

 private:
  friend struct runtime::SizeHandles;

  template <class T>
  [[nodiscard]] std::size_t place(T axis) const noexcept {
    const auto index = static_cast<std::size_t>(axis);
    if constexpr (std::signed_integral<T>) return axis < 0 ? size_ + index : index;
    return index;
  }

  void read(std::size_t first, std::size_t last) const {
    if (origin_ != 0) detail::fix_extents(origin_, first, last);
  }
  [[nodiscard]] std::size_t read(std::size_t at) const { return read(at, at + 1), at; }

  std::array<std::int64_t, max_rank> values_{};
  std::uint32_t size_ = 0;
  std::uint32_t origin_ = 0;
};

using Shape = Dims;
using Strides = Dims;  ///< In elements, not bytes. May be negative or zero.

/// For example "[64, 1000]".
inline std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    if (axis > 0) text += ", ";
    text += std::to_string(dims.extent(axis).example());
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
  std::optional<Size> start = std::nullopt;
  std::optional<Size> stop = std::nullopt;
  Size step = 1;
};

}  // namespace kfuse
