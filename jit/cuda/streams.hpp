#pragma once

// Launches do not wait, so work on one stream has to be put after what it needs from another's.

#include "jit/cuda/gpu.hpp"

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace kfuse::jit::cuda {

/// An order of work. Its handle is null for the default stream, and changes when it is parked.
struct Stream {
  std::atomic<Handle> handle = nullptr;
  std::atomic<int> users_of_handle = 0;  ///< Other than the context that it belongs to.
};
using SharedStream = std::shared_ptr<Stream>;

/// The streams that have used some memory since it was last written. Each reader is already ordered
/// after that write, so streams that share weights wait for each other once, and never again.
struct Users {
  SharedStream writer;  ///< Null if no write is known.
  std::vector<SharedStream> readers = {};
};

struct Range {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  auto operator<=>(const Range&) const = default;
};

enum class Use : std::uint8_t { read, write };

/// One device's streams. Thread-safe.
class Streams {
 public:
  explicit Streams(Gpu& gpu) : gpu_(gpu) {}
  Streams(const Streams&) = delete;
  Streams& operator=(const Streams&) = delete;
  ~Streams();

  /// One of the host's streams, with no work that it has to wait for.
  SharedStream attach(Handle handle);
  /// Moves it to a stream of kfuse's own, so that the host can destroy its one. That is not the
  /// default stream, which the next request would then have to wait for.
  void park(const SharedStream& stream) noexcept;

  /// Puts the stream's later work after the last write, and for a write after all reads too.
  void will(Use use, const SharedStream& stream, Users& users);
  /// The same by address, since two borrows may be of the same memory.
  void will(Use use, const SharedStream& stream, Range borrowed);
  /// Calls `action` with a stream that is ordered after all the users, of which one is a writer.
  void after(Users& users, const std::function<void(Handle)>& action);
  /// Calls `action` for each of the users, or for every stream if that is null.
  void for_each(const Users* users, const std::function<void(Handle)>& action);

  const SharedStream default_stream = std::make_shared<Stream>();

 private:
  void order(Handle earlier, Handle later);
  void note(Use use, const SharedStream& stream, Users& users);

  Gpu& gpu_;
  std::atomic<bool> several_ = false;
  std::mutex mutex_;
  std::vector<SharedStream> attached_;
  SharedStream parking_;
  std::optional<Event> link_;
  std::map<Range, Users> borrowed_;
  std::uintptr_t longest_borrowed_ = 0;
  Users forgotten_{default_stream};  // Its writer is after every use that `borrowed_` lacks.
};

}  // namespace kfuse::jit::cuda
