#include "jit/cpu/compile/sort_row.hpp"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>

namespace kfuse::jit::cpu {
namespace {

constexpr std::int64_t least_vectorised_items = 48;  // Highway takes 0.8 us for any fewer (Zen 3).
constexpr std::int64_t items_between_looks = 1 << 21;  // Some tens of milliseconds of sorting.

// An item is a key above its position, so no two are equal, and any sort of them is stable.
std::int64_t item_of(std::int32_t key, std::int64_t position) {
  return std::int64_t{key} << 32 | position;
}
hwy::uint128_t item_of(std::int64_t key, std::int64_t position) {
  return {static_cast<std::uint64_t>(position), static_cast<std::uint64_t>(key ^ INT64_MIN)};
}
std::int64_t position_in(std::int64_t item) { return item & INT32_MAX; }
std::int64_t position_in(hwy::uint128_t item) { return static_cast<std::int64_t>(item.lo); }

/// Where most are wanted, sorting all is quicker than choosing.
template <class Key>
bool sorts_all(std::int64_t count, std::int64_t length) {
  return count > length / (sizeof(Key) == 4 ? 16 : 4);
}

/// Visits 0 to `length`, and returns whether it got there.
bool until_stopped(std::int64_t length, Stop& stop, const auto& visit) {
  for (std::int64_t first = 0; first < length; first += items_between_looks) {
    if (first > 0 && stop.is_due()) return false;
    const std::int64_t end = std::min(first + items_between_looks, length);
    for (std::int64_t i = first; i < end; ++i) visit(i);
  }
  return true;
}

void sort_items(auto* first, std::int64_t count) {
  if (count < least_vectorised_items) {
    std::sort(first, first + count);
  } else {
    hwy::Sorter()(first, static_cast<std::size_t>(count), hwy::SortAscending());
  }
}

/// Deals a long row into buckets, between the bounds that a sample gives, and sorts one at a time.
template <class Key, class Item>
[[gnu::noinline]] bool sort_in_buckets(std::int64_t length, const Key* keys, Item* items,
                                       Stop& stop) {
  constexpr std::size_t most_buckets = (std::size_t{1} << 31) / items_between_looks;
  constexpr std::size_t samples_per_bucket = 64;
  constexpr std::uint64_t golden_ratio = 0x9e3779b9;  // Of 2^32. No period of the keys follows it.
  const std::size_t buckets =
      std::bit_ceil(static_cast<std::size_t>(length / items_between_looks) + 1);
  for (std::size_t i = 0; i < buckets * samples_per_bucket; ++i) {
    const std::int64_t position = static_cast<std::uint32_t>(i * golden_ratio) * length >> 32;
    items[i] = item_of(keys[position], position);
  }
  sort_items(items, static_cast<std::int64_t>(buckets * samples_per_bucket));
  std::array<Item, most_buckets> least{};
  for (std::size_t i = 0; i < buckets; ++i) least[i] = items[i * samples_per_bucket];
  const auto bucket_of = [&](const Item& item) {
    std::size_t bucket = 0;
    for (std::size_t step = buckets / 2; step > 0; step /= 2)
      bucket += step * static_cast<std::size_t>(!(item < least[bucket + step]));
    return bucket;
  };
  std::array<std::int64_t, most_buckets> next{};
  const auto count = [&](std::int64_t i) { ++next[bucket_of(item_of(keys[i], i))]; };
  const auto deal = [&](std::int64_t i) {
    const Item item = item_of(keys[i], i);
    items[next[bucket_of(item)]++] = item;
  };
  if (!until_stopped(length, stop, count)) return false;
  std::exclusive_scan(next.begin(), next.end(), next.begin(), std::int64_t{0});
  if (!until_stopped(length, stop, deal)) return false;
  for (std::size_t i = 0; i < buckets; ++i) {
    if (stop.is_due()) return false;
    const std::int64_t begin = i > 0 ? next[i - 1] : 0;
    sort_items(items + begin, next[i] - begin);
  }
  return true;
}

/// Gathers items among which are the `count` least, and returns where they end.
template <class Key, class Item>
Item* select_least(std::int64_t count, std::int64_t length, const Key* keys, Item* items) {
  constexpr std::int64_t block = 32;
  const std::int64_t room =
      sorts_all<Key>(count, length) ? length : std::min(2 * count + 8, length);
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

template <class Key>
std::int64_t sort_row(std::int64_t count, std::int64_t length, const Key* keys, void* items,
                      std::byte* out, std::int64_t stride, Stop* stop) noexcept {
  auto* const first = static_cast<decltype(item_of(Key{}, 0))*>(items);
  if (length > 2 * items_between_looks && sorts_all<Key>(count, length)) {
    if (!sort_in_buckets(length, keys, first, *stop)) return 0;
  } else {
    sort_items(first, select_least(count, length, keys, first) - first);
  }
  const auto write = [&](std::int64_t i) {
    const std::int64_t position = position_in(first[i]);
    std::memcpy(out + i * stride, &position, sizeof position);
  };
  return until_stopped(count, *stop, write) ? count : 0;
}

}  // namespace

std::int64_t kfuse_sort_row(std::int64_t count, std::int64_t length, const std::int32_t* keys,
                            void* items, std::byte* out, std::int64_t stride, Stop* stop) noexcept {
  return sort_row(count, length, keys, items, out, stride, stop);
}

std::int64_t kfuse_sort_wide_row(std::int64_t count, std::int64_t length, const std::int64_t* keys,
                                 void* items, std::byte* out, std::int64_t stride,
                                 Stop* stop) noexcept {
  return sort_row(count, length, keys, items, out, stride, stop);
}

}  // namespace kfuse::jit::cpu
