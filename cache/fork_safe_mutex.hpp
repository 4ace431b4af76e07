#pragma once

#include <cstdint>
#include <functional>
#include <mutex>

namespace kfuse::cache {

/// A mutex that `fork` waits for, so that the child finds it free and its data whole. Whoever holds
/// one may not call the host, or make or destroy another.
class ForkSafeMutex : public std::mutex {
 public:
  /// A child calls `in_child` first, to forget what the threads that it lacks were doing.
  explicit ForkSafeMutex(std::function<void()> in_child);
  ForkSafeMutex() : ForkSafeMutex(nullptr) {}
  ~ForkSafeMutex();

 private:
  friend struct ForkHandlers;

  std::function<void()> in_child_;
  ForkSafeMutex* older_ = nullptr;
  ForkSafeMutex* newer_ = nullptr;
};

/// Keeps `fork` waiting while it lives, under the same rules. It is for a call of a library that
/// has locks of its own, and holds up no other thread.
class ForkBarrier {
  ForkSafeMutex mutex_;
  std::lock_guard<std::mutex> lock_{mutex_};
};

/// How many forks lie between this process and the one that loaded the library.
std::uint32_t fork_depth();

}  // namespace kfuse::cache
