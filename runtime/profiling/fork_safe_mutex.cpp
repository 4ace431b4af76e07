#include "runtime/profiling/fork_safe_mutex.hpp"

#include "ir/fail.hpp"

#include <pthread.h>

#include <set>

namespace kfuse::runtime::profiling {
namespace {

struct Registry {
  std::mutex mutex;
  std::set<std::pair<ForkSafeMutex::Rank, std::mutex*>> all;
};

/// It lives for ever, since an engine may be one of the host's statics.
Registry& registry() {
  static auto* const made = [] {
    const auto lock = [] {
      registry().mutex.lock();
      for (const auto& [rank, mutex] : registry().all) mutex->lock();
    };
    const auto unlock = [] {
      for (const auto& [rank, mutex] : registry().all) mutex->unlock();
      registry().mutex.unlock();
    };
    if (pthread_atfork(lock, unlock, unlock) != 0)
      ir::fail(ErrorCode::out_of_memory, "no room is left for fork handlers");
    return new Registry;
  }();
  return *made;
}

}  // namespace

ForkSafeMutex::ForkSafeMutex(Rank rank) : rank_(rank) {
  const std::lock_guard lock(registry().mutex);
  registry().all.emplace(rank_, this);
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has made the registry.
ForkSafeMutex::~ForkSafeMutex() {
  const std::lock_guard lock(registry().mutex);
  registry().all.erase({rank_, this});
}

}  // namespace kfuse::runtime::profiling
