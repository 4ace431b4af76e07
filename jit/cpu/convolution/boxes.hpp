#pragma once

// Parts of a kernel's domain, and where their values lie.

#include "ir/kernel.hpp"

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace kfuse::jit::cpu {

using PerDimension = std::array<std::int64_t, ir::max_dimensions>;
using Dimensions = std::vector<std::size_t>;

struct Box {
  PerDimension first{};
  PerDimension count{};

  bool operator==(const Box&) const = default;
};

/// A box's values.
struct View {
  std::int64_t address = 0;  ///< Of the first.
  PerDimension strides{};    ///< In bytes.
};

template <class T>
T* pointer_to(std::int64_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

inline std::int64_t volume(const PerDimension& count, std::span<const std::size_t> dimensions) {
  std::int64_t total = 1;
  for (const std::size_t d : dimensions) total *= count[d];
  return total;
}

/// Where one point lies in two views.
struct Offsets {
  std::int64_t a;
  std::int64_t b;
};

/// Lists those of every point, with the first of the dimensions changing fastest. Returns how many.
inline std::int64_t tabulate(std::span<const std::size_t> dimensions, const PerDimension& count,
                             const View& a, const View& b, Offsets* table) {
  std::int64_t length = 1;
  table[0] = {0, 0};
  for (const std::size_t d : dimensions) {
    const Offsets step{a.strides[d], b.strides[d]};
    if (length == 1) {
      for (std::int64_t i = 1; i < count[d]; ++i) table[i] = {i * step.a, i * step.b};
    } else {
      for (std::int64_t i = 1; i < count[d]; ++i) {
        for (std::int64_t j = 0; j < length; ++j)
          table[i * length + j] = {table[j].a + i * step.a, table[j].b + i * step.b};
      }
    }
    length *= count[d];
  }
  return length;
}

/// Calls `visit` with the place of each point along the dimensions, in that order.
void for_each_point(std::span<const std::size_t> dimensions, const PerDimension& count,
                    const auto& visit) {
  PerDimension place{};
  for (std::size_t carried = 0; carried == 0 || carried <= dimensions.size();) {
    visit(place);
    for (carried = 1; carried <= dimensions.size(); ++carried) {
      const std::size_t d = dimensions[carried - 1];
      if (++place[d] < count[d]) break;
      place[d] = 0;
    }
  }
}

inline std::int64_t offset_of(std::span<const std::size_t> dimensions, const PerDimension& place,
                              const PerDimension& strides) {
  std::int64_t total = 0;
  for (const std::size_t d : dimensions) total += place[d] * strides[d];
  return total;
}

}  // namespace kfuse::jit::cpu
