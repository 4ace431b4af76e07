#pragma once

// Launches do not wait, so work on one stream has to be put after what it needs from another's.

#include "jit/cuda/driver/graphs.hpp"
#include "jit/cuda/driver/users.hpp"

#include <mutex>
#include <optional>

namespace kfuse::jit::cuda {

/// One device's streams. Thread-safe.
class Streams {
 public:
  Streams(Gpu& gpu, Graphs& graphs) : gpu_(gpu), graphs_(graphs) {}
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
  void for_each(const Users* users, const std::function<void(const SharedStream&)>& action);
  /// Whether any of the same cannot take plain work, because of a capture.
  [[nodiscard]] bool any_capturing(const Users* users);
  /// The stream of kfuse's own, which is never captured. The context must be current.
  [[nodiscard]] Handle own();

  const SharedStream default_stream = std::make_shared<Stream>();

 private:
  void make_parking();
  void order(Handle earlier, Handle later);
  void note(Use use, const SharedStream& stream, Users& users);

  Gpu& gpu_;
  Graphs& graphs_;
  std::atomic<bool> several_ = false;
  std::mutex mutex_;
  std::vector<SharedStream> attached_;
  SharedStream parking_;
  std::optional<Event> link_;
  UsersByAddress borrowed_;
  Users forgotten_{default_stream};  // Its writer is after every use that `borrowed_` lacks.
};

}  // namespace kfuse::jit::cuda
