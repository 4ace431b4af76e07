#include "jit/cpu/sort_row.hpp"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <cstring>

namespace kfuse::jit::cpu {
namespace {

constexpr std::int64_t least_vectorised_items = 48;  // Highway takes 0.8 us for any fewer (Zen 3).

// An item is a key above its position, so no two are equal, and any sort of them is stable.
std::int64_t item_of(std::int32_t key, std::int64_t position) {
  return std::int64_t{key} << 32 | position;
}
hwy::uint128_t item_of(std::int64_t key, std::int64_t position) {
  return {static_cast<std::uint64_t>(position), static_cast<std::uint64_t>(key ^ INT64_MIN)};
}
std::int64_t position_in(std::int64_t item) { return item & INT32_MAX; }
std::int64_t position_in(hwy::uint128_t item) { return static_cast<std::int64_t>(item.lo); }

/// Gathers items among which are the `count` least, and returns where they end.
template <class Key, class Item>
Item* select_least(std::int64_t count, std::int64_t length, const Key* keys, Item* items) {
  constexpr std::int64_t block = 32;
  // Where most are wanted, sorting all is quicker than choosing.
  const bool sorts_all = count > length / (sizeof(Key) == 4 ? 16 : 4);
  const std::int64_t room = sorts_all ? length : std::min(2 * count + 8, length);
  std::int64_t held = 0;
  for (; held < room; ++held) items[held] = item_of(keys[held], held);
  Key bound = 0;
  const auto keep_least = [&] {
    std::nth_element(items, items + count - 1, items + held);
    bound = keys[position_in(items[count - 1])];
    held = count;
  };
  if (room < length) keep_least();
  for (std::int64_t first = room; first < length; first += block) {
    if (first + block <= length) {
      int below = 0;
      for (std::int64_t i = 0; i < block; ++i) below |= keys[first + i] < bound;
      if (below == 0) continue;
    }
    for (std::int64_t i = first; i < std::min(first + block, length); ++i) {
      items[held] = item_of(keys[i], i);
      held += keys[i] < bound;
      if (held == room) keep_least();
    }
  }
  return items + held;
}

}  // namespace

template <class Key>
std::int64_t sort_row(std::int64_t count, std::int64_t length, const Key* keys, void* items,
                      std::byte* out, std::int64_t stride) noexcept {
  auto* const first = static_cast<decltype(item_of(Key{}, 0))*>(items);
  auto* const last = select_least(count, length, keys, first);
  if (last - first < least_vectorised_items) {
    std::sort(first, last);
  } else {
    hwy::Sorter()(first, static_cast<std::size_t>(last - first), hwy::SortAscending());
  }
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t position = position_in(first[i]);
    std::memcpy(out + i * stride, &position, sizeof position);
  }
  return count;
}

template std::int64_t sort_row(std::int64_t, std::int64_t, const std::int32_t*, void*, std::byte*,
                               std::int64_t) noexcept;
template std::int64_t sort_row(std::int64_t, std::int64_t, const std::int64_t*, void*, std::byte*,
                               std::int64_t) noexcept;

}  // namespace kfuse::jit::cpu
