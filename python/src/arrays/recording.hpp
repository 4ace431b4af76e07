#pragma once

// Putting arrays through the engine's ops. A pending result must never see a later write. Storages
// see to that for the writes that they hear of, and so a read of shared memory is taken at once.

#include "python/src/arrays/array.hpp"

namespace kfuse::python::arrays {

/// A single op on what is in memory pays for its launch only from this many times `least_recorded`.
inline constexpr std::int64_t unfused_factor = 16;

/// Whether ops that would be recorded have to run in NumPy, for its errors or for the caller.
bool must_run_in_numpy(bool is_remote);

/// One op, or a few.
class Recording {
 public:
  /// `result_size` is a hint.
  explicit Recording(Device device, std::int64_t result_size = 0)
      : device_(device), result_size_(result_size) {}

  Tensor read(const Array& array, const Geometry& view);
  Tensor read(const Array& array) { return read(array, array.geometry); }

  /// Whether what it has read may change unseen, so that the result has to be computed now.
  [[nodiscard]] bool is_due() const;
  /// A new array, whose axis `order[i]` is the result's axis `i`. With no axes, a scalar.
  nb::object finish(Tensor result, const Dims* order = nullptr);
  void write(const Array& to, const Geometry& view, Tensor result) const;

 private:
  Tensor copy_of(const Array& array, const Geometry& view) const;

  Device device_;
  std::int64_t result_size_;
  std::vector<std::pair<const Storage*, std::uint64_t>> versions_;
  bool has_read_shared_ = false;
  bool has_read_much_ = false;
  int small_steps_ = 0;
};

/// While it lives, new tensors are made on the device.
class MakingOn {
 public:
  explicit MakingOn(Device device) {
    if (device != Device::cpu()) scope_.emplace(engine().context(device));
  }

 private:
  std::optional<Context::Scope> scope_;
};

/// Whether `cast` gives what NumPy would, warnings apart.
bool casts_like_numpy(Type from, Type to);
Tensor cast(Tensor x, Type to);

/// Calls one of the module's ops with tensors for the arrays, and gives arrays for its tensors.
nb::object apply_op(nb::handle op, const nb::args& arguments, const nb::kwargs& keywords);

/// Throws unless the array may be written.
void check_writable(const Array& array);
/// Each returns false, having done nothing, if NumPy had better. The value may be anything.
bool record_assignment(const Array& to, const Geometry& view, nb::handle value);
bool record_masked_assignment(const Array& to, const Array& mask, nb::handle value);
/// Null if NumPy had better.
nb::object record_selection(const Array& from, const Array& mask);
nb::object new_selection(Tensor values, Tensor mask);
/// A selection computes on all the elements. A NaN from one that is left out must not come back.
Tensor with_gradient_only(const Tensor& mask, Tensor x);

}  // namespace kfuse::python::arrays
