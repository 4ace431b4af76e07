#pragma once

// The floats that the libraries read and write, by the toolkit's numbers for their types.

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

namespace kfuse::stand_in {

enum ElementType : std::uint8_t { real32 = 0, real64 = 1, half = 2, brain = 14 };

inline double read_as(int type, const std::byte* at) {
  if (type == real64) return *reinterpret_cast<const double*>(at);
  if (type == real32) return *reinterpret_cast<const float*>(at);
  const std::uint16_t bits = *reinterpret_cast<const std::uint16_t*>(at);
  if (type == brain) return std::bit_cast<float>(std::uint32_t{bits} << 16);
  return static_cast<double>(std::bit_cast<_Float16>(bits));
}

inline void write_as(int type, std::byte* at, double value) {
  const auto single = static_cast<float>(value);
  const auto bits = std::bit_cast<std::uint32_t>(single);
  if (type == real64) {
    *reinterpret_cast<double*>(at) = value;
  } else if (type == real32) {
    *reinterpret_cast<float*>(at) = single;
  } else if (type == half) {
    *reinterpret_cast<_Float16*>(at) = static_cast<_Float16>(single);
  } else {
    *reinterpret_cast<std::uint16_t*>(at) = static_cast<std::uint16_t>(
        std::isnan(single) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  }
}

}  // namespace kfuse::stand_in
