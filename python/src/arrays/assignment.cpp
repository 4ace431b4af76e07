// Writes that go through the engine, and selections by a mask.

#include "python/src/arrays/capture.hpp"
#include "python/src/arrays/recording.hpp"

#include <kfuse/detail/python.hpp>

namespace kfuse::python::arrays {
namespace {

// With fewer of its elements than one in this many, computing on them all is a loss.
constexpr std::int64_t most_passed_over = 16;
// NumPy writes one value through a mask in place, where the engine takes a second buffer.
constexpr std::int64_t most_masked_bytes = 32 << 20;

/// It has the shape. Undefined if the value does not fit the type.
Tensor filled(const Array& like, const Shape& shape, nb::handle number) {
  Element element{};
  const Type type = like.geometry.type;
  if (!pack(number, type, element)) return {};
  const MakingOn scope(like.storage().device());
  return engine().full(shape, to_engine_scalar(element, type), like.geometry.dtype());
}

/// Without the leading axes of extent 1 that `rank` has no room for.
Geometry narrowed(const Geometry& view, std::size_t rank) {
  Dims kept;
  for (std::int64_t axis = 0; axis < std::ssize(view.shape); ++axis) {
    if (!kept.empty() || view.shape[axis] != 1 ||
        std::cmp_less_equal(std::ssize(view.shape) - axis, rank))
      kept.push_back(axis);
  }
  return view.permuted(kept);
}

bool is_worth_masking(const Array& x, const Array& mask) {
  if (mask.geometry.type != NPY_BOOL || mask.geometry.shape != x.geometry.shape ||
      x.geometry.shape.empty())
    return false;
  if (x.storage().is_remote() || mask.storage().is_remote())
    return x.storage().is_captured() || mask.storage().is_captured() || !x.storage().is_shared();
  if (x.geometry.size() < shared->least_recorded || x.storage().is_shared() ||
      mask.storage().is_shared() || Captures::current() != 0)
    return false;
  if (mask.storage().is_pending() || x.storage().is_pending()) return true;
  const nb::object flags = to_numpy(mask, mask.geometry, Access::reads);
  const auto count = or_wait_for_exit([&] { return PyArray_CountNonzero(as_numpy(flags)); });
  return count * most_passed_over >= x.geometry.size();
}

Device device_of(const Array& a, const Array& b) {
  return (a.storage().device() != Device::cpu() ? a : b).storage().device();
}

/// A view keeps its value through a write to its memory, and costs nothing until then.
Tensor kept(Tensor x) { return slice(std::move(x), {}); }

}  // namespace

void check_writable(const Array& array) {
  if (!array.is_writable) fail_with(PyExc_ValueError, "assignment destination is read-only");
  refuse_if_closed_over(array);
  if (Captures::current() == 0 || array.storage().is_captured() || !array.storage().is_shared())
    return;
  throw Error(ErrorCode::invalid_argument,
              std::string(is_for_replay() ? "compile" : "grad") +
                  ": the function writes recorded values to one of NumPy's own arrays. Write to a "
                  "copy, or to one from zeros_like.");
}

bool record_assignment(const Array& to, const Geometry& view, nb::handle value) {
  Storage& storage = to.storage();
  const Array* from = array_in(value);
  const bool is_remote = storage.is_remote() || (from != nullptr && from->storage().is_captured());
  if (!is_remote) {
    if (view.size() < shared->least_recorded || Captures::current() != 0 || storage.is_shared())
      return false;
    const bool fuses = (from != nullptr && from->storage().stays_lazy(from->geometry)) ||
                       (storage.is_pending() && storage.may_defer(view));
    if (!fuses || view.may_repeat() || must_run_in_numpy(false)) return false;
    if (from != nullptr
            ? !casts_like_numpy(from->geometry.type, view.type) || from->storage().is_remote()
            : !is_number(value))
      return false;
  }
  check_writable(to);
  const Dims order = memory_order({&view, 1});
  const Geometry arranged = view.permuted(order);
  if (from == nullptr) {
    Tensor same = is_number(value) ? filled(to, arranged.shape, value) : Tensor();
    if (same.defined()) return storage.write(arranged, std::move(same));
    const nb::handle dtype = reinterpret_cast<PyObject*>(facts_of(view.type).descr);
    return record_assignment(to, view, hook("values_for")(value, dtype));
  }
  const Geometry source = narrowed(from->geometry, view.shape.size());
  if (!broadcasts_to(source.shape, view.shape)) {
    if (!is_remote) return false;
    fail_with(PyExc_ValueError, "could not broadcast input array from shape " +
                                    to_string(from->geometry.shape) + " into shape " +
                                    to_string(view.shape));
  }
  Recording recording(device_of(to, *from), view.size());
  Tensor x = cast(recording.read(*from, source.widened(order.size()).permuted(order)), view.type);
  if (x.shape() != arranged.shape) x = broadcast_to(std::move(x), arranged.shape);
  if (x.device() != storage.device()) x = unlocked(&Tensor::to_device, x, storage.device());
  recording.write(to, arranged, std::move(x));
  // The engine leaves the value in the memory that it was written to, which it would keep alive.
  const bool outlasts = Py_REFCNT(value.ptr()) > 1 || from->owner != from;
  if (outlasts && Captures::current() == 0 && !storage.covers_much(view)) from->storage().compute();
  return true;
}

bool record_masked_assignment(const Array& to, const Array& mask, nb::handle value) {
  const Array* from = operand_in(value);
  const bool is_selected = from != nullptr && from->selection;
  if ((!is_selected && !is_number(value)) || !is_worth_masking(to, mask) ||
      to.geometry.may_repeat() || to.storage().device() != device_of(to, mask))
    return false;
  const bool is_remote = to.storage().is_remote() || mask.storage().is_remote();
  if (!is_remote && !is_selected && !to.storage().is_pending() &&
      to.storage().bytes() > most_masked_bytes)
    return false;
  check_writable(to);
  const Selection selection = is_selected && from->selection ? *from->selection : Selection{};
  Recording recording(to.storage().device());
  Tensor flags = kept(recording.read(mask));
  Tensor values;
  if (!is_selected) {
    values = filled(to, {}, value);
  } else if (selection.mask.defined() && casts_like_numpy(from->geometry.type, to.geometry.type) &&
             kfuse::detail::are_surely_equal(flags, selection.mask)) {
    values = cast(selection.values, to.geometry.type);
  }
  if (!values.defined() || recording.is_due()) return false;
  const Dims order = memory_order({&to.geometry, 1});
  if (order != in_order(order.size())) {
    flags = permute_dims(std::move(flags), order);
    if (is_selected) values = permute_dims(std::move(values), order);
  }
  return to.storage().write(to.geometry.permuted(order), std::move(values), flags);
}

nb::object record_selection(const Array& from, const Array& mask) {
  // In a capture, a mask that is known picks as indices do, and the result has a length.
  if (!is_worth_masking(from, mask) ||
      (Captures::current() != 0 && !(is_for_replay() && mask.storage().is_captured())))
    return {};
  Recording recording(device_of(from, mask));
  Tensor flags = kept(recording.read(mask));
  Tensor values = with_gradient_only(flags, kept(recording.read(from)));
  return recording.is_due() ? nb::object() : new_selection(std::move(values), std::move(flags));
}

}  // namespace kfuse::python::arrays
