#pragma once

#include "jit/cuda/driver/streams.hpp"

#include <functional>
#include <list>
#include <mutex>

namespace kfuse::jit::cuda {

/// Clean-ups that have to wait for the work that is queued. Thread-safe.
class Retirement {
 public:
  Retirement(Gpu& gpu, Streams& streams) : gpu_(gpu), streams_(streams) {}
  Retirement(const Retirement&) = delete;
  Retirement& operator=(const Retirement&) = delete;
  ~Retirement() { finish(); }

  /// Calls `action`, now or later, once what the users have queued so far has finished. Null means
  /// every stream. The action must not throw. This may do earlier ones.
  void add(const Users* users, std::function<void()> action) noexcept;
  /// The same, but it does none now.
  void add_for_later(const Users* users, std::function<void()> action) noexcept;
  /// Does all that are due.
  void collect() noexcept { collect(false); }
  /// Waits for every stream, and does what is left. No other thread may have the device.
  void finish() noexcept;

 private:
  struct Entry {
    std::list<Event> events;
    Users capturing;  ///< Its readers can get their events only when their captures have ended.
    std::function<void()> action;
  };

  void mark(const Users* users, Entry& entry);
  [[nodiscard]] bool is_due(Entry& entry);
  void collect(bool oldest_only) noexcept;

  Gpu& gpu_;
  Streams& streams_;
  std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace kfuse::jit::cuda
