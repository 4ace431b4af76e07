#pragma once

#include "cache/fork_safe_mutex.hpp"

#include <condition_variable>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace kfuse::cache {

// Not noexcept: libstdc++ then stores each hash, rather than rehashing long keys as it searches.
struct KeyHash {
  std::size_t operator()(std::string_view key) const;
};

struct Usage {
  std::size_t entries = 0;
  std::size_t bytes = 0;
};

/// A thread-safe least-recently-used cache of immutable values, bounded by entries and by bytes.
/// Keys are compared whole. An evicted value lives until its last user lets go of it, and neither
/// making nor destroying a value happens under the lock. `T` has a `bytes()` member.
template <class T>
class LruCache {
 public:
  struct Found {
    std::shared_ptr<const T> value;
    bool hit = false;
    std::size_t evictions = 0;
  };

  /// Returns how many entries no longer fit. A limit of 0 keeps nothing.
  std::size_t set_limits(Usage limits) {
    Entries evicted;
    const std::lock_guard lock(mutex_);
    limits_ = limits;
    shrink(evicted);
    return evicted.size();
  }

  void clear() {
    Entries evicted;
    const std::lock_guard lock(mutex_);
    index_.clear();
    evicted.swap(entries_);
    bytes_ = 0;
  }

  [[nodiscard]] Usage usage() const {
    const std::lock_guard lock(mutex_);
    return {entries_.size(), bytes_};
  }

  /// It does not count as a use.
  [[nodiscard]] bool contains(std::string_view key) const {
    const std::lock_guard lock(mutex_);
    return index_.contains(key);
  }

  /// Null on a miss.
  [[nodiscard]] std::shared_ptr<const T> find(std::string_view key) {
    const std::lock_guard lock(mutex_);
    return use(key);
  }

  /// Looks `key` up, and on a miss calls `make`. Other threads that want the same key meanwhile
  /// wait for that call; if it throws, one of them tries again.
  template <class Make>
  Found get_or_make(std::string_view key, Make&& make) {
    {
      std::unique_lock<std::mutex> lock(mutex_);
      for (;; made_.wait(lock)) {
        if (std::shared_ptr<const T> value = use(key)) return {std::move(value), true, 0};
        if (making_.insert(key).second) break;
      }
    }
    const Claim claim{*this, key};
    std::shared_ptr<const T> value = std::forward<Make>(make)();
    const std::size_t evictions = insert(key, value);
    return {std::move(value), false, evictions};
  }

  /// Returns how many entries it pushed out. A key that is there already keeps its value.
  std::size_t insert(std::string_view key, const std::shared_ptr<const T>& value) {
    Entries evicted;
    Entries added;
    added.push_back({std::string(key), value, value->bytes() + key.size()});
    const std::lock_guard lock(mutex_);
    if (limits_.entries == 0 || added.front().bytes > limits_.bytes || index_.contains(key))
      return 0;
    index_.emplace(added.front().key, added.begin());
    bytes_ += added.front().bytes;
    entries_.splice(entries_.begin(), added);
    shrink(evicted);
    return evicted.size();
  }

  void erase_with_prefix(std::string_view prefix) {
    Entries erased;
    const std::lock_guard lock(mutex_);
    for (auto next = entries_.begin(); next != entries_.end();) {
      const auto entry = next++;
      if (!entry->key.starts_with(prefix)) continue;
      index_.erase(entry->key);
      bytes_ -= entry->bytes;
      erased.splice(erased.end(), entries_, entry);
    }
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const T> value;
    std::size_t bytes;
  };
  using Entries = std::list<Entry>;

  /// Ends this thread's turn at making a key, however that went.
  struct Claim {
    LruCache& cache;
    std::string_view key;

    ~Claim() {
      const std::lock_guard lock(cache.mutex_);
      cache.making_.erase(key);
      cache.made_.notify_all();
    }
  };

  std::shared_ptr<const T> use(std::string_view key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  void shrink(Entries& evicted) {
    while (entries_.size() > limits_.entries || bytes_ > limits_.bytes) {
      index_.erase(entries_.back().key);
      bytes_ -= entries_.back().bytes;
      evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
    }
  }

  std::condition_variable made_;
  Usage limits_;
  std::size_t bytes_ = 0;
  Entries entries_;  // Most recently used first.
  std::unordered_map<std::string_view, typename Entries::iterator, KeyHash> index_;
  std::unordered_set<std::string_view, KeyHash> making_;
  // Last, so that a fork never meets the rest half made.
  mutable ForkSafeMutex mutex_{[this] {
    making_.clear();
    std::construct_at(&made_);  // It would wait for its old waiters.
  }};
};

}  // namespace kfuse::cache
