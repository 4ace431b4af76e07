// What an array says of itself without being computed, and the buffer protocol.

#include "python/src/arrays/callers.hpp"

#include <structmember.h>

namespace kfuse::python::arrays {
namespace {

template <nb::object (*get)(const Array&), bool needs_length = true>
PyObject* getter(PyObject* self, void* /*closure*/) noexcept {
  return answer([&] { return get(needs_length ? *array_in(self) : *array_or_selection_in(self)); });
}

/// For what holds no array.
template <nb::object (*get)(const Array&)>
PyObject* plain_getter(PyObject* self, void* /*closure*/) noexcept {
  return guarded<PyObject*>(nullptr, [&] { return get(*array_in(self)).release().ptr(); });
}

nb::object tuple_of(const Dims& dims) {
  nb::object tuple = checked(PyTuple_New(std::ssize(dims)));
  for (Py_ssize_t axis = 0; axis < std::ssize(dims); ++axis)
    PyTuple_SetItem(tuple.ptr(), axis, checked(PyLong_FromLong(dims[axis])).release().ptr());
  return tuple;
}

nb::object shape_of(const Array& x) { return tuple_of(x.geometry.shape); }
nb::object strides_of(const Array& x) { return tuple_of(x.geometry.strides); }
nb::object rank_of(const Array& x) { return nb::int_(x.geometry.shape.size()); }
nb::object elements_of(const Array& x) { return nb::int_(x.geometry.size()); }
nb::object itemsize_of(const Array& x) { return nb::int_(x.geometry.itemsize()); }
nb::object nbytes_of(const Array& x) { return nb::int_(x.geometry.size() * x.geometry.itemsize()); }
nb::object descr_of(const Array& x) {
  return nb::borrow(reinterpret_cast<PyObject*>(facts_of(x.geometry.type).descr));
}
nb::object place_of(const Array& x) {
  return nb::cast(x.selection ? x.selection->values.device() : x.storage().device());
}
nb::object class_of(const Array& x) {
  const Caller caller = current_caller();
  if (caller == Caller::converting) return nb::borrow(x.object().type());
  if (caller == Caller::abstract && x.geometry.shape.size() > 1) note_abstract_check(x);
  return nb::borrow(reinterpret_cast<PyObject*>(&PyArray_Type));
}

nb::object transposed(const Array& x) { return new_view(x, x.geometry.transposed()); }

template <bool is_imaginary>
nb::object part_of(const Array& x) {
  if (x.geometry.type != NPY_CFLOAT && x.geometry.type != NPY_CDOUBLE)
    return is_imaginary ? hook("no_imaginary_part")(x.object()) : nb::borrow(x.object());
  Geometry part = x.geometry;
  part.type = x.geometry.type == NPY_CDOUBLE ? NPY_DOUBLE : NPY_FLOAT;
  if (is_imaginary) part.offset += part.itemsize();
  nb::object made = new_view(x, part);
  array_in(made)->is_scalar = x.is_scalar;
  return made;
}

nb::object base_of(const Array& x) {
  const Array& owner = *x.owner;
  if (owner.owns_data) return x.owner == &x ? nb::none() : nb::borrow(owner.object());
  // It was made as a view of one of NumPy's.
  prepare(x, x.geometry, Access::may_write);
  PyArrayObject* root = x.storage().root();
  PyObject* base = PyArray_BASE(root);
  const bool is_foreign = base != nullptr && !PyCapsule_CheckExact(base);
  return nb::borrow(is_foreign ? base : reinterpret_cast<PyObject*>(root));
}

int set_attribute(PyObject* self, PyObject* name, PyObject* value) noexcept {
  if (value == nullptr) return PyObject_GenericSetAttr(self, name, value);
  return guarded(-1, [&] {
    hook("set_attribute")(nb::handle(self), nb::handle(name), nb::handle(value));
    return 0;
  });
}

/// The buffer is that of one of NumPy's arrays, which keeps the storage shared while it lives.
int get_buffer(PyObject* self, Py_buffer* buffer, int flags) noexcept {
  buffer->obj = nullptr;
  const int result = guarded(-1, [&] {
    const Array& array = *array_in(self);
    return PyObject_GetBuffer(to_numpy(array, array.geometry, Access::may_write, true).ptr(),
                              buffer, flags);
  });
  // NumPy clears any error, and tries another way.
  if (result < 0 && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) != 0) {
    PyErr_SetString(PyExc_BufferError, "interrupted");
    PyErr_SetInterrupt();
  }
  return result;
}

Py_hash_t hash_of(PyObject* self) noexcept {
  if (!array_or_selection_in(self)->is_scalar) return PyObject_HashNotImplemented(self);
  return guarded<Py_hash_t>(-1, [&] { return nb::hash(nb::handle(self).attr("item")()); });
}

void free_array(PyObject* self) noexcept {
  Array& array = *array_or_selection_in(self);
  if (array.weak_references != nullptr) PyObject_ClearWeakRefs(self);
  if (array.selection) forget_selection(array);
  if (array.owner != &array) {
    --array.storage().views;
    array.owner->object().dec_ref();
  }
  array.~Array();
  PyObject_Free(self);
  Py_DECREF(reinterpret_cast<PyObject*>(shared->array_type));
}

}  // namespace

void add_attributes(Slots& slots) {
  static std::array attributes = {
      PyGetSetDef{"shape", plain_getter<shape_of>},
      PyGetSetDef{"strides", plain_getter<strides_of>}, PyGetSetDef{"ndim", getter<rank_of, false>},
      PyGetSetDef{"size", getter<elements_of>}, PyGetSetDef{"itemsize", getter<itemsize_of, false>},
      PyGetSetDef{"nbytes", getter<nbytes_of>}, PyGetSetDef{"dtype", getter<descr_of, false>},
      PyGetSetDef{"device", getter<place_of, false>}, PyGetSetDef{"T", getter<transposed>},
      PyGetSetDef{"real", getter<part_of<false>>}, PyGetSetDef{"imag", getter<part_of<true>>},
      PyGetSetDef{"base", getter<base_of>},
      // `isinstance` goes by this too.
      PyGetSetDef{"__class__", getter<class_of, false>}, PyGetSetDef{}};
  static std::array members = {
      PyMemberDef{"__weaklistoffset__", T_PYSSIZET, offsetof(ArrayHead, weak_references), READONLY},
      PyMemberDef{}};
  static std::array methods = {
      PyMethodDef{"__array_ufunc__",
                  reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(take_ufunc)),
                  METH_FASTCALL | METH_KEYWORDS},
      PyMethodDef{"__array_function__", take_function, METH_VARARGS}, PyMethodDef{}};
  slots.insert(slots.end(),
               {slot(Py_tp_getset, attributes.data()), slot(Py_tp_members, members.data()),
                slot(Py_tp_methods, methods.data()), slot(Py_tp_setattro, set_attribute),
                slot(Py_bf_getbuffer, get_buffer), slot(Py_tp_dealloc, free_array),
                slot(Py_tp_hash, hash_of)});
}

}  // namespace kfuse::python::arrays
