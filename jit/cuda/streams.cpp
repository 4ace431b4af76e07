#include "jit/cuda/streams.hpp"

#include <algorithm>
#include <thread>

namespace kfuse::jit::cuda {

Streams::~Streams() {
  // The others were moved back to the default stream when their contexts were let go.
  gpu_.clean_up([&] { gpu_.driver.check(gpu_.driver.stream_wait(nullptr), "waiting"); });
  for (const Retired& retired : retired_) retired.action();
}

Stream& Streams::add() {
  const std::lock_guard lock(mutex_);
  several_ = true;
  return added_.emplace_back();
}

void Streams::order(Handle earlier, Handle later) {
  if (earlier == later) return;
  const Gpu::Current current(gpu_);
  // A wait takes the event as it is at the call, so one event serves them all.
  if (!link_) link_.emplace(gpu_);
  link_->record(earlier);
  link_->hold_back(later);
}

void Streams::move(Stream& stream, Handle handle) {
  {
    const std::lock_guard lock(mutex_);
    if (handle != nullptr) {
      order(stream.handle, handle);
    } else {
      gpu_.clean_up([&] { order(stream.handle, nullptr); });
    }
    stream.handle = handle;
  }
  while (stream.users_of_handle > 0) std::this_thread::yield();
}

void Streams::will_read(Stream& stream, Users& users) {
  if (!several_) return;
  const std::lock_guard lock(mutex_);
  if (users.writer == &stream || std::ranges::count(users.readers, &stream) > 0) return;
  order(users.writer->handle, stream.handle);
  users.readers.push_back(&stream);
}

void Streams::join(Stream& stream, const Users& users) {
  order(users.writer->handle, stream.handle);
  for (const Stream* reader : users.readers) order(reader->handle, stream.handle);
}

void Streams::will_write(Stream& stream, Users& users) {
  if (!several_) return;
  const std::lock_guard lock(mutex_);
  join(stream, users);
  users.writer = &stream;
  users.readers.clear();
}

void Streams::after(Users& users, const std::function<void(Handle)>& action) {
  if (!several_) return action(nullptr);
  std::unique_lock lock(mutex_);
  Stream& stream = *users.writer;
  join(stream, users);
  Handle handle = stream.handle;
  const auto done = [](Stream* used) { --used->users_of_handle; };
  ++stream.users_of_handle;
  const std::unique_ptr<Stream, decltype(done)> in_use(&stream, done);
  lock.unlock();
  action(handle);
}

void Streams::retire(const Users* users, std::function<void()> action) noexcept {
  {
    const std::lock_guard lock(mutex_);
    Retired& retired = retired_.emplace_back(Retired{{}, std::move(action)});
    gpu_.clean_up([&] {
      std::exception_ptr failure;
      const auto mark = [&](const Stream& stream) {
        try {
          retired.events.emplace_back(gpu_).record(stream.handle);
        } catch (const Error&) {
          // With no event to say when the work has finished, the only safe thing is to wait for it.
          gpu_.driver.stream_wait(stream.handle);
          failure = std::current_exception();
        }
      };
      mark(users != nullptr ? *users->writer : default_);
      if (users != nullptr) {
        for (const Stream* reader : users->readers) mark(*reader);
      } else {
        std::ranges::for_each(added_, mark);
      }
      if (failure) std::rethrow_exception(failure);
    });
  }
  collect();
}

void Streams::collect() noexcept {
  std::list<Retired> finished;
  {
    const std::lock_guard lock(mutex_);
    if (retired_.empty()) return;
    if (!Driver::is_usable()) finished.swap(retired_);
    // In order, so that a long backlog costs one query and not one each.
    gpu_.clean_up([&] {
      while (!retired_.empty() && std::ranges::all_of(retired_.front().events, &Event::has_passed))
        finished.splice(finished.end(), retired_, retired_.begin());
    });
  }
  for (const Retired& retired : finished) retired.action();
}

}  // namespace kfuse::jit::cuda
