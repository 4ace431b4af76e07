#pragma once

// What an array and its views share: a tensor, which each write replaces or changes.
//
// A write that covers a good part of the base becomes a `slice_update`, which fuses like any op. A
// smaller one would copy far more than it writes, so it waits as a patch. A read that is large
// itself takes a few patches in as updates. Otherwise they are committed, in place.

#include "python/src/arrays/view.hpp"
#include "python/src/bindings.hpp"

#include <mutex>

namespace kfuse::python::arrays {

struct Patch {
  View view;
  Tensor values;        ///< In the base's dtype, and without indices in the view's shape.
  Tensor indices = {};  ///< If defined, they pick along the view's first axis.
  bool adds = false;
};

class Base;

/// While it lives, this thread is inside the function of a `kf.compile`.
class CaptureScope {
 public:
  /// A base from outside, and the version of it that the program has.
  using Guard = std::pair<std::shared_ptr<Base>, std::uint64_t>;

  CaptureScope();
  CaptureScope(const CaptureScope&) = delete;
  CaptureScope& operator=(const CaptureScope&) = delete;
  ~CaptureScope() { active = outer_; }

  static inline thread_local CaptureScope* active = nullptr;
  const std::uint64_t id;
  std::vector<Guard> guards;

 private:
  CaptureScope* outer_;
};

/// Call it with the GIL. The engine may let go of that, so it has a lock too.
class Base : public std::enable_shared_from_this<Base> {
 public:
  /// With `is_foreign` the tensor is on another library's memory, which each write changes at once.
  explicit Base(Tensor value, bool is_foreign = false);
  /// One element on the CPU, as a NumPy scalar.
  Base(nb::object number, DType type);

  /// Null stands for the whole. With `in_place` it takes in no patch, for a reader of few elements.
  Tensor read(const View* view, bool in_place = false);
  /// The same, as a value that can outlive the base.
  Tensor snapshot(const View* view);
  /// Evaluates. No write changes the result's memory while it and `keep` are held.
  Tensor lend(const View* view, Tensor& keep);
  void write(Patch patch);
  void replace(Tensor value);
  void commit();

  /// The view's one element as a NumPy scalar, or null where a lazy read serves better.
  nb::object peek(const View* view);
  /// Stores it, if nothing else can tell. Returns whether it did.
  bool poke(const View& view, Scalar value);

  [[nodiscard]] const nb::object& number() {
    note_read();
    return number_;
  }
  [[nodiscard]] std::uint64_t version() const { return version_; }
  [[nodiscard]] bool has_patches() const { return !patches_.empty(); }

  const Shape shape;
  const DType dtype;
  const Device device;

 private:
  [[nodiscard]] std::unique_lock<std::recursive_mutex> locked();
  [[nodiscard]] bool is_outside_capture() const;
  void note_read();
  void begin_write();
  [[nodiscard]] bool is_large(std::int64_t elements) const;
  [[nodiscard]] bool updates_cheaply(const Patch& patch) const;
  [[nodiscard]] bool has_patch_on(const View* view) const;
  /// Brings `value_` up to date, for work on that many elements.
  void catch_up(std::int64_t elements);
  [[nodiscard]] std::byte* address_of(const View* view) const;

  std::recursive_mutex mutex_;
  Tensor value_;  // Undefined while there is only `number_`.
  nb::object number_;
  std::vector<Patch> patches_;
  std::uint64_t version_ = 0;
  std::uint64_t peeks_ = 0;
  bool is_written_in_place_ = false;
  const std::uint64_t capture_ = CaptureScope::active != nullptr ? CaptureScope::active->id : 0;
  const bool is_foreign_ = false;
};

}  // namespace kfuse::python::arrays
