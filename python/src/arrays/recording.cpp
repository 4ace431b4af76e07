#include "python/src/arrays/recording.hpp"

#include "python/src/arrays/callers.hpp"
#include "python/src/arrays/capture.hpp"

#include <kfuse/detail/python.hpp>

#include <cmath>

namespace kfuse::python::arrays {
namespace {

// A shared operand that is this many times smaller than the result is copied, and the op can wait.
constexpr std::int64_t least_growth = 8;
constexpr std::int64_t most_gaps = 4;  // A view's bounds may be so many times its elements.

/// Visits the arrays among the arguments, and in their lists.
nb::object map_arrays(nb::handle given, const auto& change) {
  if (const Array* array = array_in(given)) return change(*array);
  if (!PyList_CheckExact(given.ptr())) return nb::borrow(given);
  nb::list changed;
  for (const nb::handle item : given) changed.append(map_arrays(item, change));
  return changed;
}

/// Python's handle is emptied, so that it does not count as a copy.
Tensor take_tensor(nb::handle object) { return std::move(nb::cast<Tensor&>(object)); }

}  // namespace

bool must_run_in_numpy(bool is_remote) {
  return is_remote ? acts_on_float_errors() : heeds_float_errors() || caller_needs_numpys();
}

Tensor Recording::copy_of(const Array& array, const Geometry& view) const {
  const Geometry distinct = view.without_repeats();
  nb::object dense;
  if (!distinct.is_dense()) {
    const nb::object strided = to_numpy(array, distinct, Access::reads);
    dense = call_out([&] { return PyArray_NewCopy(as_numpy(strided), NPY_CORDER); });
  } else {
    prepare(array, view, Access::reads);
  }
  const char* data =
      dense.is_valid() ? PyArray_BYTES(as_numpy(dense)) : array.storage().data() + view.offset;
  const MakingOn scope(device_);
  Tensor copy = engine().tensor(data, view.dtype(), distinct.shape);
  return distinct.shape == view.shape ? copy : broadcast_to(std::move(copy), view.shape);
}

Tensor Recording::read(const Array& array, const Geometry& view) {
  Storage& storage = array.storage();
  const std::int64_t elements = view.without_repeats().size();
  has_read_much_ |= elements >= shared->least_recorded;
  const bool is_captured = Captures::current() != 0;
  // The function may go on to change it, as NumPy lets it.
  if (is_captured && !is_for_replay() && storage.is_shared() && !storage.is_remote()) {
    const auto [first, end] = view.bounds();
    const bool is_compact = end - first <= most_gaps * elements * view.itemsize();
    return elements >= shared->least_recorded && is_compact && device_ == Device::cpu()
               ? CaptureScope::active->snapshot(storage, view)
               : copy_of(array, view);
  }
  const bool is_followed =
      is_closed_over(array) && (!storage.is_shared() || elements >= shared->least_recorded);
  // A copy of something small spares the work that waits from a write to it.
  const bool is_copied =
      is_captured ? !is_followed
                  : !storage.stays_lazy(view) &&
                        (elements < shared->least_recorded ||
                         (storage.is_shared() && elements * least_growth <= result_size_));
  if (!storage.is_remote() && (is_copied || device_ != Device::cpu())) return copy_of(array, view);
  const std::uint64_t version = storage.version();
  if (storage.is_pending()) small_steps_ = std::max(small_steps_, storage.small_steps());
  Tensor x = storage.read(view);
  if (!storage.is_captured() && is_closed_over(array))
    CaptureScope::active->note_read(array, view, true);
  has_read_shared_ |= storage.is_shared();
  versions_.emplace_back(&storage, version);
  return x;
}

bool Recording::is_due() const {
  return Captures::current() == 0 &&
         (has_read_shared_ || std::ranges::any_of(versions_, [](const auto& read) {
            return read.first->version() != read.second;
          }));
}

nb::object Recording::finish(Tensor result, const Dims* order) {
  const bool is_small = !has_read_much_ && result.size() < shared->least_recorded;
  result = unshared(std::move(result));
  if (is_due()) unlocked([&] { engine().eval(result); });
  const nb::object made = new_pending(std::move(result), is_small ? small_steps_ + 1 : 0);
  Array& array = *array_in(made);
  if (order != nullptr) array.geometry = array.geometry.permuted(inverse_of(*order));
  array.is_scalar = array.geometry.shape.empty();
  return array.is_scalar && !array.own.is_remote() ? scalar_at(array, 0) : made;
}

void Recording::write(const Array& to, const Geometry& view, Tensor result) const {
  const bool was_due = is_due();
  Storage& storage = to.storage();
  storage.write(view, std::move(result));
  // The engine leaves a value that it has written in that memory, where an outsider could reach it.
  if (was_due || (Captures::current() == 0 && storage.is_shared())) storage.settle();
}

bool casts_like_numpy(Type from, Type to) {
  if (PyTypeNum_ISCOMPLEX(from)) return PyTypeNum_ISCOMPLEX(to) || to == NPY_BOOL;
  // For these, NumPy's answer out of range depends on whether an element is in a whole vector.
  const bool is_wide_unsigned = PyTypeNum_ISUNSIGNED(to) && facts_of(to).bytes >= 4;
  return !is_real_float(from) || !is_wide_unsigned;
}

Tensor cast(Tensor x, Type to) {
  const DType dtype = facts_of(to).dtype;
  if (x.dtype() == dtype) return x;
  if (is_real_float(type_of(x.dtype())) && dtype == DType::uint64)
    return where(less(x, 0), astype(astype(x, DType::int64), dtype), astype(x, dtype));
  if (is_real_float(type_of(x.dtype())) && PyTypeNum_ISINTEGER(to)) {
    // NumPy leaves it to the processor, which converts to one of these. The rest wraps.
    const bool is_wide = dtype == DType::int64 || dtype == DType::uint32;
    Tensor whole = astype(x, is_wide ? DType::int64 : DType::int32);
#ifdef __x86_64__
    whole = where(less(astype(x, DType::float64), std::ldexp(1.0, is_wide ? 63 : 31)),
                  std::move(whole), is_wide ? INT64_MIN : INT32_MIN);
#endif
    x = std::move(whole);
  }
  return x.dtype() == dtype ? x : astype(std::move(x), dtype);
}

nb::object apply_op(nb::handle op, const nb::args& arguments, const nb::kwargs& keywords) {
  Device device = engine().context().device();
  for (const nb::handle given : arguments) {
    map_arrays(given, [&](const Array& array) {
      if (device == Device::cpu()) device = array.storage().device();
      return nb::none();
    });
  }
  Recording recording(device);
  const nb::object result = [&] {
    nb::list tensors;
    for (const nb::handle given : arguments)
      tensors.append(
          map_arrays(given, [&](const Array& x) { return nb::cast(recording.read(x)); }));
    const MakingOn scope(device);
    return op(*tensors, **keywords);
  }();
  if (!PyList_CheckExact(result.ptr())) return recording.finish(take_tensor(result));
  nb::list results;
  for (const nb::handle each : result) results.append(recording.finish(take_tensor(each)));
  return results;
}

}  // namespace kfuse::python::arrays
