#include "cache/fork_safe_mutex.hpp"

#include <pthread.h>

#include <atomic>
#include <thread>
#include <utility>

namespace kfuse::cache {

struct ForkHandlers {
  // None has a destructor, since an engine may be one of the host's statics.
  static inline constinit std::mutex list_mutex;
  static inline constinit ForkSafeMutex* newest = nullptr;
  static inline constinit std::atomic<std::uint32_t> depth = 0;

  static bool lock_soon(std::mutex& mutex) {
    for (int tries = 0; tries < 100; ++tries, std::this_thread::yield()) {
      if (mutex.try_lock()) return true;
    }
    return false;
  }

  static void unlock_until(const ForkSafeMutex* end) {
    for (ForkSafeMutex* each = newest; each != end; each = each->older_) each->unlock();
  }

  /// It waits for one only while it holds no other, so their order does not matter.
  static void before() {
    list_mutex.lock();
    for (ForkSafeMutex* each = newest; each != nullptr;) {
      if (lock_soon(*each)) {
        each = each->older_;
      } else {
        unlock_until(each);
        const std::lock_guard wait(*std::exchange(each, newest));
      }
    }
  }

  static void after() {
    unlock_until(nullptr);
    list_mutex.unlock();
  }

  static void in_child() {
    ++depth;
    for (const ForkSafeMutex* each = newest; each != nullptr; each = each->older_) {
      if (each->in_child_) each->in_child_();
    }
    after();
  }
};

namespace {

[[maybe_unused]] const int has_fork_handlers =
    pthread_atfork(ForkHandlers::before, ForkHandlers::after, ForkHandlers::in_child);

}  // namespace

ForkSafeMutex::ForkSafeMutex(std::function<void()> in_child) : in_child_(std::move(in_child)) {
  const std::lock_guard lock(ForkHandlers::list_mutex);
  older_ = std::exchange(ForkHandlers::newest, this);
  if (older_ != nullptr) older_->newer_ = this;
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::lock_guard lock(ForkHandlers::list_mutex);
  if (older_ != nullptr) older_->newer_ = newer_;
  (newer_ != nullptr ? newer_->older_ : ForkHandlers::newest) = older_;
}

std::uint32_t fork_depth() { return ForkHandlers::depth.load(std::memory_order_relaxed); }

}  // namespace kfuse::cache
