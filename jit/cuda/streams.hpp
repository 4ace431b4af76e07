#pragma once

// Launches do not wait, so two things need care: work on one stream that depends on another's, and
// whatever must outlive the work that is still queued.

#include "jit/cuda/gpu.hpp"

#include <atomic>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

namespace kfuse::jit::cuda {

/// An order of work. The host's stream that carries it can change, and null is the default stream.
struct Stream {
  std::atomic<Handle> handle = nullptr;
  std::atomic<int> users_of_handle = 0;  ///< Other than the context that it belongs to.
};

/// The streams that have used some memory since it was last written. Each reader is already ordered
/// after that write, so streams that share weights wait for each other once, and never again.
struct Users {
  Stream* writer;
  std::vector<Stream*> readers = {};
};

/// One device's streams. Thread-safe.
class Streams {
 public:
  explicit Streams(Gpu& gpu) : gpu_(gpu) {}
  Streams(const Streams&) = delete;
  Streams& operator=(const Streams&) = delete;
  /// Waits for all of them, and finishes what was retired.
  ~Streams();

  Stream& default_stream() { return default_; }
  /// It starts on the default stream, and lives as long as this object.
  Stream& add();
  /// Nothing else uses the old handle once this returns. It does not throw for a null `handle`.
  void move(Stream& stream, Handle handle);

  void will_read(Stream& stream, Users& users);
  void will_write(Stream& stream, Users& users);
  /// Calls `action` with a stream that is ordered after all the users.
  void after(Users& users, const std::function<void(Handle)>& action);

  /// Has `collect` call `action` once the work that is queued now has finished: that of the users,
  /// or of every stream if that is null. The action must not throw.
  void retire(const Users* users, std::function<void()> action) noexcept;
  /// Hold no lock: this may call the host.
  void collect() noexcept;

 private:
  struct Retired {
    std::list<Event> events;
    std::function<void()> action;
  };

  void order(Handle earlier, Handle later);
  void join(Stream& stream, const Users& users);

  Gpu& gpu_;
  Stream default_;
  std::atomic<bool> several_ = false;
  std::mutex mutex_;
  std::deque<Stream> added_;
  std::optional<Event> link_;
  std::list<Retired> retired_;
};

}  // namespace kfuse::jit::cuda
