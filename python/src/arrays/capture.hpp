#pragma once

// What the function of a `kf.compile` has read besides its arguments.

#include "python/src/arrays/array.hpp"

namespace kfuse::python::arrays {

/// A storage that a program rests on. Either its kernels read that where it lies, or the capture
/// has taken values from it, and then they must still be there.
struct Guard {
  nb::object owner;
  bool took_values = false;
  const char* data = nullptr;
  std::uint64_t version = 0;
  std::string values = {};

  [[nodiscard]] Storage& storage() const { return array_or_selection_in(owner)->own; }
  [[nodiscard]] bool holds();
};

/// While it lives, this thread is inside such a function.
class CaptureScope {
 public:
  CaptureScope();
  CaptureScope(const CaptureScope&) = delete;
  CaptureScope& operator=(const CaptureScope&) = delete;
  ~CaptureScope();

  Guard& guard_for(const Array& array);
  /// As things stand now.
  std::vector<Guard> take_guards();

  static inline thread_local CaptureScope* active = nullptr;

 private:
  CaptureScope* outer_;
  std::uint64_t outer_id_;
  std::vector<Guard> guards_;
};

/// Outside a capture, these two do nothing.
void note_values_read(const Array& array);
void refuse_if_closed_over(const Array& array);

}  // namespace kfuse::python::arrays
