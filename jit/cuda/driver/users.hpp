#pragma once

// Which streams have used which memory.

#include "jit/cuda/driver/driver.hpp"

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <vector>

namespace kfuse::jit::cuda {

/// An order of work. Its handle is null for the default stream, and changes when it is parked.
struct Stream {
  std::atomic<Handle> handle = nullptr;
  std::atomic<int> users_of_handle = 0;     ///< Other than the context that it belongs to.
  std::atomic<bool> was_capturing = false;  ///< When its context last looked.
  std::atomic<bool> has_work = false;       ///< Outside any capture, since its context last waited.
};
using SharedStream = std::shared_ptr<Stream>;

enum class Use : std::uint8_t { read, write };

/// The streams that have used some memory since it was last written. Each reader is already ordered
/// after that write, so streams that share weights wait for each other once, and never again.
struct Users {
  enum class Write : std::uint8_t {
    unknown,  ///< The writer is only the first of the readers.
    once,
    in_graph,  ///< It happens again at each launch, so a reader has to wait each time.
  };

  SharedStream writer;
  std::vector<SharedStream> readers = {};
  Write write = Write::once;

  [[nodiscard]] static Write write_on(const Stream& stream) {
    return stream.was_capturing ? Write::in_graph : Write::once;
  }

  /// Whether this use needs no wait, and would change nothing here.
  [[nodiscard]] bool allow(Use use, const SharedStream& stream) const;
  bool operator==(const Users&) const = default;
};

struct Range {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
};

/// The users of each address, as ranges that do not overlap. Neighbours with the same users are
/// joined, so a use costs one search however many came before it.
class UsersByAddress {
 public:
  /// Calls `note` for each part of the range that does not allow the use yet. Addresses that had no
  /// users get this stream as their first.
  void update(Range range, Use use, const SharedStream& stream,
              const std::function<void(Users&)>& note);
  /// Calls `last` for each part, and then forgets them all.
  void clear(const std::function<void(Users&)>& last);
  [[nodiscard]] std::size_t size() const { return parts_.size(); }

 private:
  struct Part {
    std::uintptr_t end;
    Users users;
  };
  using Parts = std::map<std::uintptr_t, Part>;

  Parts::iterator split(Parts::iterator part, std::uintptr_t at);
  Parts::iterator join_with_previous(Parts::iterator part);

  Parts parts_;
};

}  // namespace kfuse::jit::cuda
