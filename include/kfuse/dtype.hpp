#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>
#include <type_traits>

namespace kfuse {

enum class DType : std::uint8_t { bool_, uint8, int32, int64, float16, bfloat16, float32, float64 };

/// The bits of an IEEE half-precision number, for moving data in and out.
struct Float16 {
  std::uint16_t bits;
};

/// The bits of a bfloat16 number, for moving data in and out.
struct BFloat16 {
  std::uint16_t bits;
};

/// Bytes per element.
constexpr std::size_t size_of(DType dtype) noexcept {
  switch (dtype) {
    case DType::bool_:
    case DType::uint8: return 1;
    case DType::float16:
    case DType::bfloat16: return 2;
    case DType::int32:
    case DType::float32: return 4;
    case DType::int64:
    case DType::float64: return 8;
  }
  return 0;
}

constexpr std::string_view name_of(DType dtype) noexcept {
  switch (dtype) {
    case DType::bool_: return "bool";
    case DType::uint8: return "uint8";
    case DType::int32: return "int32";
    case DType::int64: return "int64";
    case DType::float16: return "float16";
    case DType::bfloat16: return "bfloat16";
    case DType::float32: return "float32";
    case DType::float64: return "float64";
  }
  return "unknown";
}

inline std::string to_string(DType dtype) { return std::string(name_of(dtype)); }
inline std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

/// A C++ type that holds one element of some dtype.
template <class T>
concept Element =
    std::same_as<T, bool> || std::same_as<T, std::uint8_t> ||
    (std::signed_integral<T> && (sizeof(T) == 4 || sizeof(T) == 8)) || std::same_as<T, Float16> ||
    std::same_as<T, BFloat16> || std::same_as<T, float> || std::same_as<T, double>;

template <Element T>
inline constexpr DType dtype_of = std::same_as<T, bool>           ? DType::bool_
                                  : std::same_as<T, std::uint8_t> ? DType::uint8
                                  : std::same_as<T, Float16>      ? DType::float16
                                  : std::same_as<T, BFloat16>     ? DType::bfloat16
                                  : std::same_as<T, float>        ? DType::float32
                                  : std::same_as<T, double>       ? DType::float64
                                  : sizeof(T) == 4                ? DType::int32
                                                                  : DType::int64;

}  // namespace kfuse
