#pragma once

// The memory that an array and its views share. It is a NumPy array, the root, and pending work is
// an optimisation on top of that:
//
//                 compute                      read
//     pending ─────────────► in memory ◄─────────────────► in memory, with pending readers
//        ▲                       │            settle
//        └───────────────────────┘
//         defer a large write, if nobody else can reach the root
//
// Every NumPy array on the memory has the root as its base, so the root's reference count says
// whether an outsider can reach it. A call of NumPy that another thread is making counts as one.
//
// All of it is guarded by the GIL, and there is no lock. Whatever lets go of the GIL looks at the
// version afterwards.

#include "python/src/arrays/geometry.hpp"

namespace kfuse::python::arrays {

/// Of the captures of `kf.compile`.
struct Captures {
  static inline int running = 0;                      ///< On any thread.
  static inline thread_local std::uint64_t here = 0;  ///< The innermost of this thread's.

  static std::uint64_t current() { return running == 0 ? 0 : here; }
};

/// Whether nothing else has the tensor, and it has or will have memory of its own.
bool is_unshared(const Tensor& x);
/// Itself if so, and otherwise a pending copy.
Tensor unshared(Tensor x);

class Storage {
 public:
  Storage() = default;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  /// Takes the memory of a NumPy array, and gives the offset of that array's first element.
  std::int64_t hold(PyArrayObject* array);
  /// Takes a value that is `unshared`, and that `small_steps` small ops have made from a large one.
  void hold(Tensor value, int small_steps = 0);
  /// Lets go of all that it holds, so that it can take something else.
  void release();
  /// Takes another library's memory on a GPU, and gives the view of it.
  Geometry hold_foreign(const Tensor& memory);

  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }
  [[nodiscard]] std::uint64_t version() const { return version_; }
  [[nodiscard]] int small_steps() const { return small_steps_; }
  /// Null while it is pending.
  [[nodiscard]] char* data() const { return data_; }
  [[nodiscard]] bool is_captured() const { return is_captured_; }
  /// NumPy cannot get at its values: they are on a GPU, or a capture's.
  [[nodiscard]] bool is_remote() const { return is_captured_ || device_ != Device::cpu(); }
  [[nodiscard]] bool is_pending() const { return data_ == nullptr && !value_.is_evaluated(); }
  /// Whether anything but this storage's arrays can reach the memory.
  [[nodiscard]] bool is_shared() const;
  /// It was made before the capture that this thread is in.
  [[nodiscard]] bool is_outside_capture() const {
    return Captures::current() != 0 && Captures::current() != capture_;
  }

  /// NumPy's loops may read it, or write it, and nothing need be done first.
  [[nodiscard]] bool is_readable() const { return is_on_host_ && Captures::current() == 0; }
  [[nodiscard]] bool is_writable() const { return is_readable() && !is_read_; }
  void note_write() { ++version_; }

  /// These two may let go of the GIL, but the state that they reach holds when they return.
  void compute();
  void settle();
  /// As `compute`, for a value on the CPU that is known to be evaluated and `unshared`.
  void take_computed();
  /// The NumPy array, once it is in memory on the CPU.
  PyArrayObject* root();
  /// An address has been given out, so it stays shared.
  void pin() { is_pinned_ = true; }
  /// A program reads it where it lies, so every write is made there.
  void anchor() { is_anchored_ = true; }

  /// The value that is yet to be computed, if there is one.
  [[nodiscard]] Tensor pending_value() const { return data_ == nullptr ? value_ : Tensor(); }
  [[nodiscard]] bool covers_much(const Geometry& view) const;
  /// Whether reading the view is better fused than left until all of the storage is computed.
  [[nodiscard]] bool stays_lazy(const Geometry& view) const;
  /// On shared memory, the tensor shows what is written later.
  Tensor read(const Geometry& view);

  /// Whether a write might be left pending, so that it fuses.
  [[nodiscard]] bool may_defer(const Geometry& view) const;
  /// `value` has the view's shape and dtype. With a mask, it is written only where that is true. If
  /// that would take writing the other elements in place too, it does nothing and returns false.
  bool write(const Geometry& view, Tensor value, const Tensor& mask = {});

  int views = 0;                   ///< The arrays that have it, besides its owner.
  std::uint64_t reshapes = 0;      ///< Of its arrays, in place.
  std::int64_t bytes_written = 0;  ///< In a capture.
  bool was_layout_seen = false;    ///< By something that may give a view or a copy.

 private:
  [[nodiscard]] bool is_whole(const Geometry& view) const;

  void take_address(void* data);
  Tensor new_tensor_on(const Geometry& view);
  Tensor placed(const Geometry& view);
  Tensor base_for(const Geometry& view);
  bool defers(const Geometry& view, const Tensor& value, bool is_masked);
  void write_in_capture(const Geometry& view, Tensor value);

  char* data_ = nullptr;
  std::int64_t bytes_ = 0;
  nb::object root_;
  Tensor value_;  // While it is in memory, a tensor on all of that, if one has been needed.
  std::uint64_t version_ = 0;
  std::uint64_t capture_ = Captures::current();
  Device device_ = Device::cpu();
  int busy_ = 0;  // Threads that are settling or writing it, without the GIL.
  int small_steps_ = 0;
  bool is_on_host_ = false;
  bool is_read_ = false;  // By a tensor, since it was last settled.
  bool is_borrowed_ = false;
  bool is_pinned_ = false;
  bool is_anchored_ = false;
  bool is_captured_ = false;
  bool is_updated_ = false;  // What is pending is a write to a part of it.
};

}  // namespace kfuse::python::arrays
