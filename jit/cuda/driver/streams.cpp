#include "jit/cuda/driver/streams.hpp"

#include <algorithm>
#include <thread>

namespace kfuse::jit::cuda {
namespace {

constexpr std::size_t most_borrowed_ranges = 4096;

}  // namespace

Streams::~Streams() {
  if (!parking_) return;
  gpu_.clean_up(
      [&] { gpu_.driver.check(gpu_.driver.stream_destroy(parking_->handle), "ending a stream"); });
}

void Streams::make_parking() {
  if (parking_) return;
  Handle own = nullptr;
  gpu_.driver.check(gpu_.driver.stream_create(&own, non_blocking_stream), "making a stream");
  parking_ = std::make_shared<Stream>(own);
}

Handle Streams::own() {
  const std::lock_guard lock(mutex_);
  make_parking();
  return parking_->handle;
}

SharedStream Streams::attach(Handle handle) {
  const std::lock_guard lock(mutex_);
  make_parking();
  several_ = true;
  return attached_.emplace_back(std::make_shared<Stream>(handle));
}

void Streams::park(const SharedStream& stream) noexcept {
  {
    const std::lock_guard lock(mutex_);
    gpu_.clean_up([&] {
      const CaptureState capture = capture_state(gpu_, stream->handle);
      if (!capture) return order(stream->handle, parking_->handle);
      if (capture.kind == CaptureState::Kind::active)
        graphs_.of(capture).note_end_of(gpu_, stream->handle);
      if (stream->has_work) {
        refuse_in_capture("Ending a Context that queued work before the capture",
                          "Later work may not be ordered after that. Keep the Context until the "
                          "capture has ended, or synchronize it before the capture begins.");
      }
    });
    stream->handle = parking_->handle.load();
    stream->was_capturing = false;
    std::erase(attached_, stream);
  }
  while (stream->users_of_handle > 0) std::this_thread::yield();
}

void Streams::order(Handle earlier, Handle later) {
  using enum CaptureState::Kind;
  if (earlier == later) return;
  const Gpu::Relaxed relaxed(gpu_);
  const CaptureState from = capture_state(gpu_, earlier);
  const CaptureState to = capture_state(gpu_, later);
  // CUDA orders that stream, and so a graph that is launched on it, after the default one.
  if (from.kind == barred && to.kind == active) return;
  const bool together = from.kind == active && to.kind == active && from.id == to.id;
  if (!together && (from || (to && to.kind != active))) {
    refuse_in_capture("Using one of a stream's tensors from outside its capture",
                      "Use it on a stream of that capture, or once the graph has run.");
  }
  // A wait takes the event as it is at the call, so one event serves them all.
  if (!link_) link_.emplace(gpu_);
  link_->record(earlier);
  if (together || !to) return link_->hold_back(later);
  // A graph cannot wait for work outside it, so the host does, before the graph can be launched.
  link_->wait();
  if (earlier == parking_->handle) graphs_.of(to).follow_ends(later);
}

void Streams::note(Use use, const SharedStream& stream, Users& users) {
  if (users.allow(use, stream)) return;
  std::vector<SharedStream>& readers = users.readers;
  if (use == Use::write || users.write != Users::Write::unknown)
    order(users.writer->handle, stream->handle);
  if (use == Use::write) {
    for (const SharedStream& reader : readers) order(reader->handle, stream->handle);
    readers.clear();
    const Users::Write write = Users::write_on(*stream);
    users.write = users.writer == stream ? std::max(users.write, write) : write;
    users.writer = stream;
    return;
  }
  if (std::ranges::count(readers, stream) > 0) return;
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
  if (borrowed_.size() >= most_borrowed_ranges) {
    borrowed_.clear([&](Users& users) { note(Use::write, stream, users); });
    forgotten_ = {stream};
  }
  const auto note_use = [&](Users& users) { note(use, stream, users); };
  borrowed_.update(borrowed, use, stream, std::cref(note_use));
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

void Streams::for_each(const Users* users, const std::function<void(const SharedStream&)>& action) {
  const std::lock_guard lock(mutex_);
  if (const SharedStream& first = users != nullptr ? users->writer : default_stream) action(first);
  if (users == nullptr && parking_) action(parking_);
  for (const SharedStream& stream : users != nullptr ? users->readers : attached_) action(stream);
}

bool Streams::any_capturing(const Users* users) {
  bool found = false;
  for_each(users, [&](const SharedStream& stream) {
    found = found || capture_state(gpu_, stream->handle);
  });
  return found;
}

}  // namespace kfuse::jit::cuda
