#include "jit/cuda/memory/retirement.hpp"

#include <algorithm>

namespace kfuse::jit::cuda {

void Retirement::finish() noexcept {
  // After a fault of the device the wait fails, but nothing is running then either.
  gpu_.clean_up([&] {
    streams_.for_each(nullptr,
                      [&](const SharedStream& each) { gpu_.driver.stream_wait(each->handle); });
  });
  for (; !entries_.empty(); entries_.pop_front()) entries_.front().action();
}

void Retirement::mark(const Users* users, Entry& entry) {
  Users capturing;
  std::exception_ptr failure;
  streams_.for_each(users, [&](const SharedStream& stream) {
    try {
      if (capture_state(gpu_, stream->handle)) return capturing.readers.push_back(stream);
      entry.events.emplace_back(gpu_).record(stream->handle);
    } catch (const Error&) {
      // With no event to say when the work has finished, the only safe thing is to wait for it.
      gpu_.driver.stream_wait(stream->handle);
      failure = std::current_exception();
    }
  });
  entry.capturing = std::move(capturing);
  if (failure) std::rethrow_exception(failure);
}

void Retirement::add_for_later(const Users* users, std::function<void()> action) noexcept {
  Entry entry{{}, {}, std::move(action)};
  gpu_.clean_up([&] { mark(users, entry); });
  const std::lock_guard lock(mutex_);
  entries_.push_back(std::move(entry));
}

void Retirement::add(const Users* users, std::function<void()> action) noexcept {
  add_for_later(users, std::move(action));
  // So that a long backlog costs one query here, and not one each.
  collect(true);
}

bool Retirement::is_due(Entry& entry) {
  if (!entry.capturing.readers.empty()) mark(&entry.capturing, entry);
  return entry.capturing.readers.empty() && std::ranges::all_of(entry.events, &Event::has_passed);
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
        if (is_due(*entry)) {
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
