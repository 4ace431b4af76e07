#pragma once

#include <array>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

namespace kfuse {

enum class DType : std::uint8_t {
  bool_,
  uint8,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  int8,
  int16,
  uint16,
  uint32,
  uint64,
  complex64,
  complex128,
};

/// The bits of an IEEE half-precision number, for moving data in and out.
struct Float16 {
  std::uint16_t bits;
};

/// The bits of a bfloat16 number, for moving data in and out.
struct BFloat16 {
  std::uint16_t bits;
};

namespace detail {

// Both are in the order of DType.
using ElementTypes =
    std::tuple<bool, std::uint8_t, std::int32_t, std::int64_t, Float16, BFloat16, float, double,
               std::int8_t, std::int16_t, std::uint16_t, std::uint32_t, std::uint64_t,
               std::complex<float>, std::complex<double>>;
inline constexpr std::array<std::string_view, std::tuple_size_v<ElementTypes>> dtype_names = {
    "bool", "uint8", "int32",  "int64",  "float16", "bfloat16",  "float32",   "float64",
    "int8", "int16", "uint16", "uint32", "uint64",  "complex64", "complex128"};

template <class... T>
constexpr std::array<std::uint8_t, sizeof...(T)> sizes_in(const std::tuple<T...>& /*types*/) {
  return {sizeof(T)...};
}
inline constexpr std::array dtype_sizes = sizes_in(ElementTypes{});

/// `long` and `long long` are two types, and one dtype. Characters are no numbers.
template <class T, class Listed>
concept Like = std::same_as<T, Listed> ||
               (std::integral<T> && std::integral<Listed> && sizeof(T) == sizeof(Listed) &&
                sizeof(T) >= 4 && std::is_signed_v<T> == std::is_signed_v<Listed>);

template <class T, class... Listed>
constexpr std::size_t place_in(const std::tuple<Listed...>& /*types*/) {
  std::size_t place = 0;
  std::ignore = ((Like<T, Listed> || (++place, false)) || ...);
  return place;
}

}  // namespace detail

/// Bytes per element.
constexpr std::size_t size_of(DType dtype) noexcept {
  const auto place = static_cast<std::size_t>(dtype);
  return place < detail::dtype_sizes.size() ? detail::dtype_sizes[place] : 0;
}

constexpr std::string_view name_of(DType dtype) noexcept {
  return size_of(dtype) > 0 ? detail::dtype_names[static_cast<std::size_t>(dtype)] : "unknown";
}

inline std::string to_string(DType dtype) { return std::string(name_of(dtype)); }
inline std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

/// A C++ type that holds one element of some dtype.
template <class T>
concept Element = detail::place_in<T>(detail::ElementTypes{}) < detail::dtype_names.size();

template <Element T>
inline constexpr DType dtype_of = static_cast<DType>(detail::place_in<T>(detail::ElementTypes{}));

}  // namespace kfuse
