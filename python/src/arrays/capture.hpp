#pragma once

// What the function of a `kf.compile` has read besides its arguments.

#include "python/src/arrays/array.hpp"

#include <map>

namespace kfuse::python::arrays {

/// One of ours for one of NumPy's arrays or scalars too. Null for anything else.
nb::object as_ours(nb::handle given);
nb::object as_ours_or_fail(nb::handle given);

/// A storage that a program rests on.
struct Guard {
  struct Part {
    std::int64_t first;
    std::int64_t end;
    /// The kernels read it where it lies. If not, the capture has taken these values from it.
    bool is_followed;
    std::string values = {};
    std::size_t hash = 0;  ///< Of one that is followed, as it was first read.
  };

  [[nodiscard]] Storage& storage() const { return array_or_selection_in(owner)->own; }
  [[nodiscard]] bool holds();

  nb::object owner;
  const char* data = nullptr;
  std::uint64_t reshapes = 0;
  std::optional<std::uint64_t> version = std::nullopt;  ///< At which it last had those values.
  std::vector<Part> parts = {};
};

/// While it lives, this thread is inside such a function, or one that `kf.grad` calls just once.
class CaptureScope {
 public:
  explicit CaptureScope(bool replayed = true);
  CaptureScope(const CaptureScope&) = delete;
  CaptureScope& operator=(const CaptureScope&) = delete;
  ~CaptureScope();

  /// The array is in memory.
  void note_read(const Array& array, const Geometry& view, bool is_followed);
  /// Throws if the function has changed what it read.
  std::vector<Guard> take_guards();
  /// A view of shared memory as it is now. Reads of what has not changed share one copy.
  Tensor snapshot(const Storage& storage, const Geometry& view);

  const bool is_replayed;
  static inline thread_local CaptureScope* active = nullptr;

 private:
  CaptureScope* outer_;
  std::uint64_t outer_id_;
  std::vector<Guard> guards_;
  std::map<std::pair<const char*, std::int64_t>, Tensor> snapshots_;  // By address and size.
};

/// Whether this thread is in a capture that will be replayed.
inline bool is_for_replay() {
  return Captures::current() != 0 && CaptureScope::active->is_replayed;
}

/// Whether this thread is in a capture, and the array may change between its replays.
bool is_closed_over(const Array& array);
void refuse_if_closed_over(const Array& array);

}  // namespace kfuse::python::arrays
