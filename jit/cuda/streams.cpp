#include "jit/cuda/streams.hpp"

#include <algorithm>
#include <thread>

namespace kfuse::jit::cuda {
namespace {

constexpr unsigned non_blocking = 1;
constexpr std::size_t most_borrowed_ranges = 4096;

}  // namespace

Streams::~Streams() {
  if (!parking_) return;
  gpu_.clean_up(
      [&] { gpu_.driver.check(gpu_.driver.stream_destroy(parking_->handle), "ending a stream"); });
}

SharedStream Streams::attach(Handle handle) {
  const std::lock_guard lock(mutex_);
  if (!parking_) {
    Handle own = nullptr;
    gpu_.driver.check(gpu_.driver.stream_create(&own, non_blocking), "making a stream");
    parking_ = std::make_shared<Stream>(own);
    several_ = true;
  }
  return attached_.emplace_back(std::make_shared<Stream>(handle));
}

void Streams::park(const SharedStream& stream) noexcept {
  {
    const std::lock_guard lock(mutex_);
    gpu_.clean_up([&] { order(stream->handle, parking_->handle); });
    stream->handle = parking_->handle.load();
    std::erase(attached_, stream);
  }
  while (stream->users_of_handle > 0) std::this_thread::yield();
}

void Streams::order(Handle earlier, Handle later) {
  if (earlier == later) return;
  const Gpu::Current current(gpu_);
  // A wait takes the event as it is at the call, so one event serves them all.
  if (!link_) link_.emplace(gpu_);
  link_->record(earlier);
  link_->hold_back(later);
}

void Streams::note(Use use, const SharedStream& stream, Users& users) {
  std::vector<SharedStream>& readers = users.readers;
  if (use == Use::read && (users.writer == stream || std::ranges::count(readers, stream) > 0))
    return;
  if (users.writer) order(users.writer->handle, stream->handle);
  if (use == Use::write) {
    for (const SharedStream& reader : readers) order(reader->handle, stream->handle);
    readers.clear();
    users.writer = stream;
    return;
  }
  // The parked ones are all one by now, and would pile up.
  const auto is_parked = [&](const SharedStream& reader) {
    return reader->handle == parking_->handle;
  };
  if (std::erase_if(readers, is_parked) > 0) readers.push_back(parking_);
  readers.push_back(stream);
}

void Streams::will(Use use, const SharedStream& stream, Users& users) {
  if (!several_) return;
  const std::lock_guard lock(mutex_);
  note(use, stream, users);
}

void Streams::will(Use use, const SharedStream& stream, Range borrowed) {
  if (!several_) return;
  const std::lock_guard lock(mutex_);
  note(Use::read, stream, forgotten_);
  if (borrowed_.size() == most_borrowed_ranges) {
    for (auto& [range, users] : borrowed_) note(Use::write, stream, users);
    borrowed_.clear();
    longest_borrowed_ = 0;
    forgotten_ = {stream};
  }
  borrowed_.try_emplace(borrowed);
  longest_borrowed_ = std::max(longest_borrowed_, borrowed.end - borrowed.begin);
  auto entry =
      borrowed_.lower_bound({borrowed.begin - std::min(borrowed.begin, longest_borrowed_), 0});
  for (; entry != borrowed_.end() && entry->first.begin < borrowed.end; ++entry) {
    if (entry->first.end > borrowed.begin) note(use, stream, entry->second);
  }
}

void Streams::after(Users& users, const std::function<void(Handle)>& action) {
  if (!several_) return action(nullptr);
  std::unique_lock lock(mutex_);
  const SharedStream stream = users.writer;
  note(Use::write, stream, users);
  Handle handle = stream->handle;
  const auto done = [](Stream* used) { --used->users_of_handle; };
  ++stream->users_of_handle;
  const std::unique_ptr<Stream, decltype(done)> in_use(stream.get(), done);
  lock.unlock();
  action(handle);
}

void Streams::for_each(const Users* users, const std::function<void(Handle)>& action) {
  const std::lock_guard lock(mutex_);
  action(users != nullptr ? users->writer->handle.load() : nullptr);
  if (users == nullptr && parking_) action(parking_->handle);
  for (const SharedStream& stream : users != nullptr ? users->readers : attached_)
    action(stream->handle);
}

}  // namespace kfuse::jit::cuda
