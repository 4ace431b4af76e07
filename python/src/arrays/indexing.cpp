// `x[key]` and `x[key] = value`. A basic index only changes the geometry.

#include "python/src/arrays/callers.hpp"
#include "python/src/arrays/function.hpp"
#include "python/src/arrays/loops.hpp"
#include "python/src/arrays/recording.hpp"
#include "python/src/arrays/shortcuts.hpp"

#include <cstring>

namespace kfuse::python::arrays {
namespace {

bool is_integer(PyObject* item) {
  return PyLong_CheckExact(item) ||
         (!PySlice_Check(item) && PyTypeNum_ISINTEGER(type_of_scalar(item)));
}

[[noreturn]] void refuse_position(Py_ssize_t position, std::size_t axis, std::int64_t extent) {
  fail_with(PyExc_IndexError, "index " + std::to_string(position) + " is out of bounds for axis " +
                                  std::to_string(axis) + " with size " + std::to_string(extent));
}

std::int64_t offset_along(const Geometry& x, std::size_t axis, PyObject* item) {
  const Py_ssize_t position = PyNumber_AsSsize_t(item, PyExc_IndexError);
  if (position == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  const std::int64_t extent = x.shape[axis];
  if (position < -extent || position >= extent) refuse_position(position, axis, extent);
  return (position < 0 ? position + extent : position) * x.strides[axis];
}

class Key {
 public:
  explicit Key(PyObject* key) {
    const bool is_tuple = PyTuple_CheckExact(key);
    count_ = is_tuple ? static_cast<std::size_t>(Py_SIZE(key)) : 1;
    is_basic_ = count_ <= items_.size();
    for (std::size_t i = 0; i < count_ && is_basic_; ++i) {
      PyObject* item = items_[i] =
          is_tuple ? PyTuple_GetItem(key, static_cast<Py_ssize_t>(i)) : key;
      if (item == Py_None) {
        ++added_;
      } else if (item == Py_Ellipsis) {
        ++ellipses_;
      } else if (is_integer(item)) {
        ++integers_;
      } else {
        is_basic_ = PySlice_Check(item);
      }
    }
  }

  [[nodiscard]] bool is_element_of(const Geometry& x) const {
    return is_basic_ && integers_ == count_ && count_ == x.shape.size();
  }
  /// Whether it is made of integers, slices, None and `...`, and leaves few enough axes.
  [[nodiscard]] bool is_basic_for(const Geometry& x) const {
    return is_basic_ && ellipses_ < 2 && x.shape.size() + added_ <= max_rank + integers_;
  }

  [[nodiscard]] std::int64_t offset_in(const Geometry& x) const {
    std::int64_t offset = x.offset;
    for (std::size_t axis = 0; axis < count_; ++axis) offset += offset_along(x, axis, items_[axis]);
    return offset;
  }

  [[nodiscard]] Geometry view_of(const Geometry& x) const {
    const std::size_t rank = x.shape.size();
    const std::size_t named = count_ - added_ - ellipses_;
    if (named > rank) {
      fail_with(PyExc_IndexError, "too many indices for array: array is " + std::to_string(rank) +
                                      "-dimensional, but " + std::to_string(named) +
                                      " were indexed");
    }
    Geometry view{x.type, x.offset};
    std::size_t axis = 0;
    const auto add = [&](std::int64_t extent, std::int64_t stride) {
      view.shape.push_back(extent);
      view.strides.push_back(stride);
    };
    const auto keep = [&](std::size_t axes) {
      for (; axes > 0; --axes, ++axis) add(x.shape[axis], x.strides[axis]);
    };
    for (PyObject* item : std::span(items_).first(count_)) {
      if (item == Py_None) {
        add(1, 0);
      } else if (item == Py_Ellipsis) {
        keep(rank - named);
      } else if (PySlice_Check(item)) {
        Py_ssize_t start = 0;
        Py_ssize_t stop = 0;
        Py_ssize_t step = 0;
        if (PySlice_Unpack(item, &start, &stop, &step) != 0) throw nb::python_error();
        const Py_ssize_t extent = PySlice_AdjustIndices(x.shape[axis], &start, &stop, step);
        if (extent > 0) view.offset += start * x.strides[axis];
        add(extent, x.strides[axis++] * (extent > 1 ? step : 1));
      } else {
        view.offset += offset_along(x, axis++, item);
      }
    }
    keep(rank - axis);
    return view;
  }

 private:
  std::array<PyObject*, 2 * max_rank + 1> items_;
  std::size_t count_;
  std::size_t integers_ = 0;
  std::size_t added_ = 0;
  std::size_t ellipses_ = 0;
  bool is_basic_;
};

nb::object element_at(const Array& array, std::int64_t offset) {
  if (!array.storage().is_remote()) return scalar_at(array, offset);
  Recording recording(array.storage().device());
  return recording.finish(recording.read(array, {array.geometry.type, offset}));
}

nb::object copy_of_scalar(const Array& array) {
  const nb::object element = element_at(array, array.geometry.offset);
  return array_in(element) != nullptr ? element : as_array(element);
}

bool needs_engine(const Array& array, nb::handle key, nb::handle value = Py_None) {
  return array.storage().is_remote() ||
         (Captures::current() != 0 && (has_remote(key) || has_remote(value)));
}

nb::object get_picked(const Array& array, nb::handle key) {
  bool is_recorded = needs_engine(array, key);
  if (const Array* index = array_in(key); index != nullptr && index->geometry.type == NPY_BOOL) {
    if (nb::object selection = record_selection(array, *index); selection.is_valid())
      return selection;
  } else if (index != nullptr) {
    is_recorded |= index->geometry.size() >= unfused_factor * shared->least_recorded;
  }
  if (is_recorded) {
    nb::object result = hook("get_picked")(array.object(), key);
    if (!result.is(nb::handle(Py_NotImplemented))) return result;
  }
  static const nb::handle theirs = operator_named("getitem");
  return call_numpy(theirs, {.reads = 2}, array.object(), key);
}

PyObject* get_item(PyObject* self, PyObject* given) noexcept {
  return answer([&] {
    const Array& array = *array_in(self);
    if (const Array* index = array_in(given)) {
      const nb::object picked = pick_at_once(array, *index);
      return picked.is_valid() ? picked : get_picked(array, given);
    }
    const Key key(given);
    if (key.is_element_of(array.geometry)) return element_at(array, key.offset_in(array.geometry));
    if (!key.is_basic_for(array.geometry)) return get_picked(array, given);
    if (array.is_scalar) {  // A view of a scalar is a new array.
      const nb::object copy = copy_of_scalar(array);
      return new_view(*array_in(copy), key.view_of(array_in(copy)->geometry));
    }
    const nb::object made = new_view(array, key.view_of(array.geometry));
    return takes_rows_for_values(array) ? nb::object(made.attr("copy")()) : made;
  });
}

void set_picked(const Array& array, nb::handle key, nb::handle value) {
  if (const Array* mask = array_in(key);
      mask != nullptr && record_masked_assignment(array, *mask, value))
    return;
  if (needs_engine(array, key, value)) {
    check_writable(array);
    hook("set_picked")(array.object(), key, value);
    return;
  }
  static const nb::handle theirs = operator_named("setitem");
  call_numpy(theirs, {.writes_first = true}, array.object(), key, value);
}

bool set_element(const Array& array, std::int64_t offset, nb::handle value) {
  Element element;
  Storage& storage = array.storage();
  if (!array.is_writable || !is_number(value) || !pack(value, array.geometry.type, element) ||
      !storage.is_writable())
    return false;
  storage.note_write();
  const auto bytes = static_cast<std::size_t>(array.geometry.itemsize());
  // The usual size takes no call.
  bytes == 8 ? std::memcpy(storage.data() + offset, element.bytes.data(), 8)
             : std::memcpy(storage.data() + offset, element.bytes.data(), bytes);
  return true;
}

void assign(const Array& array, nb::handle given, nb::handle value) {
  if (const Array* index = array_in(given))
    return put_at_once(array, *index, value) ? void() : set_picked(array, given, value);
  const Key key(given.ptr());
  if (key.is_element_of(array.geometry) && set_element(array, key.offset_in(array.geometry), value))
    return;
  if (!key.is_basic_for(array.geometry)) return set_picked(array, given, value);
  const Geometry view = key.view_of(array.geometry);
  // `x[key] += y` ends by assigning a view to itself.
  const Array* from = array_in(value);
  if (from != nullptr && from->owner == array.owner && from->geometry == view && array.is_writable)
    return;
  // NumPy does not broadcast to an element.
  const bool is_plain =
      from == nullptr || from->geometry.shape.empty() || !key.is_element_of(array.geometry);
  if (is_plain && (assign_at_once(array, view, value) || record_assignment(array, view, value)))
    return;
  static const nb::handle theirs = operator_named("setitem");
  call_numpy(theirs, {.writes_first = true}, array.object(), given, value);
}

int set_item(PyObject* self, PyObject* key, PyObject* value) noexcept {
  return guarded(-1, [&] {
    if (value == nullptr) fail_with(PyExc_ValueError, "cannot delete array elements");
    assign(*array_in(self), key, value);
    return 0;
  });
}

Py_ssize_t length_of(PyObject* self) noexcept {
  return guarded<Py_ssize_t>(-1, [&] {
    const Shape& shape = array_in(self)->geometry.shape;
    if (shape.empty()) fail_with(PyExc_TypeError, "len() of unsized object");
    return shape[0];
  });
}

PyObject* item_at(PyObject* self, Py_ssize_t position) noexcept {
  const Py_ssize_t length = length_of(self);
  if (length < 0) return nullptr;
  // It ends every loop over an array, so it is not thrown.
  if (position < 0 || position >= length)
    return PyErr_Format(PyExc_IndexError, "index out of bounds");
  return answer([&] {
    const Array& array = *array_in(self);
    const Geometry& x = array.geometry;
    const std::int64_t offset = x.offset + position * x.strides[0];
    if (x.shape.size() == 1) return element_at(array, offset);
    return new_view(
        array, {x.type, offset, x.shape | std::views::drop(1), x.strides | std::views::drop(1)});
  });
}

int set_item_at(PyObject* self, Py_ssize_t position, PyObject* value) noexcept {
  const nb::object key = nb::steal(PyLong_FromSsize_t(position));
  return key.is_valid() ? set_item(self, key.ptr(), value) : -1;
}

PyObject* iterate(PyObject* self) noexcept {
  if (array_or_selection_in(self)->geometry.shape.empty())
    return PyErr_Format(PyExc_TypeError, "iteration over a 0-d array");
  return PySeqIter_New(self);
}

}  // namespace

void add_indexing(Slots& slots) {
  slots.insert(slots.end(), {slot(Py_mp_subscript, get_item), slot(Py_mp_ass_subscript, set_item),
                             slot(Py_mp_length, length_of), slot(Py_sq_length, length_of),
                             slot(Py_sq_item, item_at), slot(Py_sq_ass_item, set_item_at),
                             slot(Py_tp_iter, iterate)});
}

}  // namespace kfuse::python::arrays
