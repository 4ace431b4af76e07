// `x[mask]`, before anything has needed its length.

#include "python/src/arrays/recording.hpp"

#include <kfuse/detail/python.hpp>

namespace kfuse::python::arrays {
namespace {

// Each holds all that it was taken from, so only those of the last statement or two may wait.
constexpr std::size_t most_waiting = 8;
constexpr std::int64_t most_waiting_elements = 4 << 20;

auto& waiting = *new std::vector<Array*>;  // The oldest first.

/// Null if they may all wait.
Array* first_due(const Selection& newest) {
  std::int64_t elements = 0;
  Array* oldest = nullptr;
  for (Array* each : waiting) {
    if (kfuse::detail::are_surely_equal(each->selection->mask, newest.mask)) continue;
    elements += each->selection->mask.size();
    if (oldest == nullptr) oldest = each;
  }
  if (elements > most_waiting_elements) return oldest;
  return waiting.size() >= most_waiting ? waiting.front() : nullptr;
}

nb::object picked_by(const Tensor& values, const Tensor& mask) {
  // NumPy lets go of the GIL. If another thread then writes to that memory, the tensors move out.
  for (;;) {
    const nb::object all = read_only_numpy(values);
    const nb::object flags = read_only_numpy(mask);
    nb::object picked = call_out([&] { return PyObject_GetItem(all.ptr(), flags.ptr()); });
    if (values.memory().data == PyArray_DATA(as_numpy(all)) &&
        mask.memory().data == PyArray_DATA(as_numpy(flags)))
      return picked;
  }
}

}  // namespace

nb::object new_selection(Tensor values, Tensor mask) {
  auto selection = std::make_unique<Selection>(std::move(values), std::move(mask));
  const bool waits = Captures::current() == 0;
  while (Array* due = waits ? first_due(*selection) : nullptr) array_in(nb::borrow(due->object()));
  nb::object made = new_array();
  Array& array = *array_or_selection_in(made);
  array.geometry = Geometry::dense({0}, type_of(selection->values.dtype()));
  array.selection = std::move(selection);
  if (waits) waiting.push_back(&array);
  return made;
}

Tensor with_gradient_only(const Tensor& mask, Tensor x) {
  return kfuse::detail::sharing_of(x).has_gradient ? where(mask, x, stop_gradient(x))
                                                   : std::move(x);
}

void forget_selection(Array& array) {
  std::erase(waiting, &array);
  array.selection.reset();
}

void resolve(Array& array) {
  const Selection selection = *array.selection;
  if (std::ranges::count(waiting, &array) == 0) {
    throw Error(ErrorCode::invalid_argument,
                "compile: the length of x[mask] depends on values, which a capture does not have. "
                "Take its sum or its mean, assign it through the same mask, or use where.");
  }
  const Device device = selection.values.device();
  const auto [values, mask] = unlocked([&] {
    engine().eval({selection.values, selection.mask});
    return std::pair(selection.values.to_device(Device::cpu()),
                     selection.mask.to_device(Device::cpu()));
  });
  const nb::object picked = picked_by(values, mask);
  if (!array.selection) return;  // Another thread was quicker.
  array.geometry = geometry_at(as_numpy(picked), PyArray_BYTES(as_numpy(picked)));
  if (device == Device::cpu()) {
    array.own.hold(as_numpy(picked));
  } else {
    const MakingOn scope(device);
    array.own.hold(engine().tensor(PyArray_DATA(as_numpy(picked)), array.geometry.dtype(),
                                   array.geometry.shape));
  }
  forget_selection(array);
}

}  // namespace kfuse::python::arrays
