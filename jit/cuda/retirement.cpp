#include "jit/cuda/retirement.hpp"

#include <algorithm>

namespace kfuse::jit::cuda {

Retirement::~Retirement() {
  // After a fault of the device the wait fails, but nothing is running then either.
  gpu_.clean_up([&] { streams_.for_each(nullptr, gpu_.driver.stream_wait); });
  for (const Entry& entry : entries_) entry.action();
}

void Retirement::add(const Users* users, std::function<void()> action) noexcept {
  Entry entry{{}, std::move(action)};
  gpu_.clean_up([&] {
    std::exception_ptr failure;
    streams_.for_each(users, [&](Handle stream) {
      try {
        entry.events.emplace_back(gpu_).record(stream);
      } catch (const Error&) {
        // With no event to say when the work has finished, the only safe thing is to wait for it.
        gpu_.driver.stream_wait(stream);
        failure = std::current_exception();
      }
    });
    if (failure) std::rethrow_exception(failure);
  });
  {
    const std::lock_guard lock(mutex_);
    entries_.push_back(std::move(entry));
  }
  // So that a long backlog costs one query here, and not one each.
  collect(true);
}

void Retirement::collect(bool oldest_only) noexcept {
  std::list<Entry> due;
  {
    const std::lock_guard lock(mutex_);
    if (entries_.empty()) return;
    if (!Driver::is_usable()) due.swap(entries_);
    gpu_.clean_up([&] {
      for (auto next = entries_.begin(); next != entries_.end();) {
        const auto entry = next++;
        if (std::ranges::all_of(entry->events, &Event::has_passed)) {
          due.splice(due.end(), entries_, entry);
        } else if (oldest_only) {
          return;
        }
      }
    });
  }
  for (const Entry& entry : due) entry.action();
}

}  // namespace kfuse::jit::cuda
