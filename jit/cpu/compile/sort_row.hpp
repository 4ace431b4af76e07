#pragma once

#include "jit/cpu/stop.hpp"

#include <cstddef>
#include <cstdint>

namespace kfuse::jit::cpu {

/// Writes the positions of the `count` least of `length` keys, in order, with ties as they lie.
/// `items` has room for twice the keys' bytes, and `stride` is in bytes. Generated code calls it.
/// Returns `count`, or 0 if it has been stopped.
extern "C" std::int64_t kfuse_sort_row(std::int64_t count, std::int64_t length,
                                       const std::int32_t* keys, void* items, std::byte* out,
                                       std::int64_t stride, Stop* stop) noexcept;
extern "C" std::int64_t kfuse_sort_wide_row(std::int64_t count, std::int64_t length,
                                            const std::int64_t* keys, void* items, std::byte* out,
                                            std::int64_t stride, Stop* stop) noexcept;

}  // namespace kfuse::jit::cpu
