#pragma once

// Reads elements of any alignment.

#include <kfuse/dtype.hpp>

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace kfuse::ir {

template <class T>
T element_at(const std::byte* place) {
  T value;
  std::memcpy(&value, place, sizeof value);
  return value;
}

inline double float_at(DType dtype, const std::byte* place) {
  if (dtype == DType::float64) return element_at<double>(place);
  if (dtype == DType::float32) return element_at<float>(place);
  const std::uint32_t bits = element_at<std::uint16_t>(place);
  if (dtype == DType::bfloat16) return std::bit_cast<float>(bits << 16);
  // In a float's places, a half's bits are its value over 2^112, unless it is not finite.
  const auto scaled = std::bit_cast<float>((bits & 0x8000) << 16 | (bits & 0x7fff) << 13);
  if ((bits & 0x7c00) != 0x7c00) return std::ldexp(double{scaled}, 112);
  return (bits & 0x3ff) != 0 ? std::numeric_limits<double>::quiet_NaN()
                             : scaled * std::numeric_limits<double>::infinity();
}

}  // namespace kfuse::ir
