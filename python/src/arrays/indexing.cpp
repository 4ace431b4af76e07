// Views of an array, and writes through them.

#include "python/src/arrays/array.hpp"

namespace kfuse::python::arrays {
namespace {

struct Indexed {
  View view;
  bool is_element;
};

bool is_integer_dtype(DType dtype) { return name_of(dtype).find("int") != std::string_view::npos; }

/// In a capture an array has no value, and has to pick as arrays of indices do.
bool is_integer(nb::handle item) {
  if (PyLong_Check(item.ptr())) return !PyBool_Check(item.ptr());
  if (const Array* array = array_in(item)) {
    return array->is_scalar && is_integer_dtype(array->dtype()) &&
           (CaptureScope::active == nullptr || array->number().is_valid());
  }
  return PyIndex_Check(item.ptr()) != 0 && PySequence_Check(item.ptr()) == 0 &&
         dtype_of_number(item) != DType::bool_;
}

void pick(View& view, std::size_t axis, nb::handle item) {
  const Py_ssize_t position = PyNumber_AsSsize_t(item.ptr(), PyExc_IndexError);
  if (position == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  const std::int64_t extent = view.shape[axis];
  if (position < -extent || position >= extent) {
    fail_with(PyExc_IndexError, "index " + std::to_string(position) + " is out of range for axis " +
                                    std::to_string(axis) + ", of extent " + std::to_string(extent));
  }
  view.cut(axis, position < 0 ? position + extent : position, 1, 1);
}

void cut(View& view, std::size_t axis, nb::handle item) {
  Py_ssize_t start = 0;
  Py_ssize_t stop = 0;
  Py_ssize_t step = 0;
  if (PySlice_Unpack(item.ptr(), &start, &stop, &step) != 0) throw nb::python_error();
  const Py_ssize_t count = PySlice_AdjustIndices(view.shape[axis], &start, &stop, step);
  view.cut(axis, start, step, count);
}

/// Nothing unless the key is made of integers, slices, None and `...`.
std::optional<Indexed> index_with(const Array& self, nb::handle key) {
  const bool is_tuple = PyTuple_Check(key.ptr());
  const Py_ssize_t count = is_tuple ? PyTuple_Size(key.ptr()) : 1;
  const auto item_at = [&](Py_ssize_t i) {
    return is_tuple ? PyTuple_GetItem(key.ptr(), i) : key.ptr();
  };
  const std::size_t rank = self.shape().size();
  std::size_t named = 0;
  std::size_t ellipses = 0;
  for (Py_ssize_t i = 0; i < count; ++i) {
    PyObject* item = item_at(i);
    if (item == Py_None) continue;
    if (item != Py_Ellipsis && !PySlice_Check(item) && !is_integer(item)) return std::nullopt;
    ++(item == Py_Ellipsis ? ellipses : named);
  }
  if (ellipses > 1 || named > rank) {
    fail_with(PyExc_IndexError, "the index " + std::string(nb::repr(key).c_str()) +
                                    " does not fit shape " + to_string(self.shape()));
  }
  View view = self.as_view();
  Dims order;
  std::size_t axis = 0;
  const auto keep = [&](std::size_t axes) {
    for (; axes > 0; --axes) order.push_back(static_cast<std::int64_t>(axis++));
  };
  for (Py_ssize_t i = 0; i < count; ++i) {
    PyObject* item = item_at(i);
    if (item == Py_None) {
      order.push_back(View::no_axis);
    } else if (item == Py_Ellipsis) {
      keep(rank - named);
    } else if (PySlice_Check(item)) {
      cut(view, axis, item);
      keep(1);
    } else {
      pick(view, axis++, item);
    }
  }
  keep(rank - axis);
  view.arrange(order);
  return Indexed{std::move(view), order.empty() && ellipses == 0};
}

Anything get_item(nb::handle self, const Anything& key) {
  const Array& array = *array_in(self);
  std::optional<Indexed> indexed = index_with(array, key);
  if (!indexed) return nb::borrow<Anything>(self.attr("_get_picked")(key));
  if (!indexed->is_element) return wrap_view(array, std::move(indexed->view));
  const nb::object number = array.base->peek(&indexed->view);
  return number.is_valid() ? wrap_number(number, true)
                           : wrap_result(array.base->snapshot(&indexed->view));
}

void set_item(nb::handle self, const Anything& key, const Anything& value) {
  const Array& array = *array_in(self);
  std::optional<Indexed> indexed = index_with(array, key);
  if (!indexed) {
    self.attr("_set_picked")(key, value);
    return;
  }
  // `x[key] += y` ends by assigning a view to itself.
  const Array* from = array_in(value);
  if (from != nullptr && from->base == array.base && from->view && *from->view == indexed->view)
    return;
  assign({array.base, std::make_shared<View>(std::move(indexed->view))}, value);
}

void check_writable(const Array& to) {
  if (!to.view || !to.view->is_read_only) return;
  fail_with(
      PyExc_ValueError,
      "the array is read-only: it is broadcast, or a view that NumPy made. Write to its copy().");
}

Anything reshape_array(const Array& self, const AxesLike& extents) {
  Shape shape = to_dims(extents);
  const std::int64_t size = size_of(self.shape());
  const auto unknown = std::ranges::find(shape, -1) - shape.begin();
  double known = 1;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis)
    known *= axis == unknown ? 1 : static_cast<double>(std::max<std::int64_t>(shape[axis], 0));
  if (unknown < std::ssize(shape) && known >= 1 && known < 0x1p62)
    shape[unknown] = size / static_cast<std::int64_t>(known);
  if (known >= 0x1p62 || std::ranges::any_of(shape, [](std::int64_t n) { return n < 0; }) ||
      size_of(shape) != size) {
    throw Error(ErrorCode::invalid_shape, "reshape: the " + std::to_string(size) +
                                              " elements of shape " + to_string(self.shape()) +
                                              " do not make shape " + to_string(to_dims(extents)));
  }
  std::optional<View> view = self.as_view().reshaped(shape);
  return view
             ? wrap_view(self, std::move(*view))
             : wrap({std::make_shared<Base>(reshape(self.base->snapshot(self.view.get()), shape))});
}

/// The axes have been checked.
Anything permute_array(const Array& self, const AxesLike& axes) {
  View view = self.as_view();
  view.arrange(to_dims(axes));
  return wrap_view(self, std::move(view));
}

Anything broadcast_array(const Array& self, const AxesLike& extents) {
  const Shape shape = to_dims(extents);
  broadcast_to(numpy().engine.full(self.shape(), false), shape);  // For its checks.
  View view = self.as_view();
  view.broadcast(shape);
  return wrap_view(self, std::move(view));
}

Anything part_of_array(const Array& self, bool is_imaginary) {
  View view = self.as_view();
  view.part = is_imaginary ? Part::imag : Part::real;
  if (self.shape().empty() && self.is_scalar) return wrap_result(self.base->read(&view));
  return wrap_view(self, std::move(view));
}

Anything read_only_view(const Array& self) {
  View view = self.as_view();
  view.is_read_only = true;
  return wrap_view(self, std::move(view));
}

/// The indices pick along the first axis, and the values have the array's dtype.
void put_values(const Array& self, const Array& indices, const Array& values, bool adds) {
  check_writable(self);
  const MakingOn scope(self.base->device);
  if (self.view && self.view->part != Part::whole)
    return assign(self,
                  (adds ? index_add : index_put)(self.read(), indices.read(), values.read(), 0));
  if (size_of(self.shape()) == 0 || size_of(indices.shape()) == 0) return;
  Shape picked = indices.shape();
  for (const std::int64_t extent : self.shape() | std::views::drop(1)) picked.push_back(extent);
  self.base->write({self.as_view(), broadcast_to(values.read(), picked), indices.read(), adds});
}

}  // namespace

void assign(const Array& to, Tensor value) {
  check_writable(to);
  if (value.device() != to.base->device)
    value = unlocked(&Tensor::to_device, value, to.base->device);
  if (!to.view) return to.base->replace(std::move(value));
  if (to.view->size() == 0) return;
  View view = *to.view;
  if (view.part != Part::whole) {
    const bool is_real = std::exchange(view.part, Part::whole) == Part::real;
    const Tensor old = to.base->read(&view);
    value = is_real ? make_complex(value, imag(old)) : make_complex(real(old), value);
  }
  to.base->write({std::move(view), std::move(value)});
}

void assign(const Array& to, nb::handle value) {
  check_writable(to);
  const Array* from = array_in(value);
  const Shape& shape = to.shape();
  const nb::handle known = from != nullptr ? from->number() : value;
  const std::optional<Scalar> number = known.is_valid() ? number_of(known) : std::nullopt;
  if (number && fits(to.dtype(), *number)) {
    if (to.view && to.view->size() == 1 && to.base->poke(*to.view, *number)) return;
    const MakingOn scope(to.base->device);
    return assign(to, numpy().engine.full(shape, *number, to.dtype()));
  }
  if (from == nullptr) {
    const nb::object& dtype = numpy().dtypes[static_cast<std::size_t>(to.dtype())];
    const nb::object array = numpy().array_type.attr("_from_other")(value, dtype);
    return assign(to, array);
  }
  Tensor x = size_of(shape) == size_of(to.base->shape) ? from->base->snapshot(from->view.get())
                                                       : from->read();
  while (x.ndim() > shape.size() && x.shape()[0] == 1) x = squeeze(std::move(x), 0);
  if (x.dtype() != to.dtype()) x = astype(std::move(x), to.dtype());
  assign(to, x.shape() == shape ? std::move(x) : broadcast_to(std::move(x), shape));
}

void bind_indexing(nb::class_<Array>& array) {
  array.def("__getitem__", with_numpy_errors(get_item), "key"_a.none())
      .def("__setitem__", with_numpy_errors(set_item), "key"_a.none(), "value"_a.none())
      .def("_reshape", with_numpy_errors(reshape_array))
      .def("_permute", with_numpy_errors(permute_array))
      .def("_broadcast", with_numpy_errors(broadcast_array))
      .def("_part", with_numpy_errors(part_of_array))
      .def("_read_only", with_numpy_errors(read_only_view))
      .def("_put", with_numpy_errors(put_values));
}

}  // namespace kfuse::python::arrays
