#pragma once

// kfuse.array_api's array: a geometry over a storage. It is no subclass of NumPy's, since compiled
// code would then read its memory unasked. Python adds most of its methods.

#include "python/src/arrays/storage.hpp"

namespace kfuse::python::arrays {

/// `x[mask]`, or an elementwise function of such, before anything has needed its length. Both have
/// the shape of `x`.
struct Selection {
  Tensor values;
  Tensor mask;
};

struct ArrayHead {
  PyObject head;
  PyObject* weak_references = nullptr;
};

struct Array : ArrayHead {
  [[nodiscard]] Storage& storage() const { return owner->own; }
  [[nodiscard]] nb::handle object() const { return const_cast<PyObject*>(&head); }
  [[nodiscard]] char* data() const { return storage().data() + geometry.offset; }

  Array* owner = this;  ///< It holds a reference to any other.
  bool is_writable = true;
  bool owns_data = true;  ///< As NumPy would say, if it is the owner.
  /// It is remote, and NumPy would have a scalar here. So `+=` makes a new one.
  bool is_scalar = false;
  Geometry geometry;  ///< Of a selection, only the type.
  Storage own;
  std::unique_ptr<Selection> selection;
};

/// Null unless the object is one. It may be a selection.
inline Array* array_or_selection_in(nb::handle object) {
  return Py_TYPE(object.ptr()) == shared->array_type
             ? static_cast<Array*>(reinterpret_cast<ArrayHead*>(object.ptr()))
             : nullptr;
}

/// Gives a selection its elements.
void resolve(Array& array);
void forget_selection(Array& array);

/// Null unless the object is one.
inline Array* array_in(nb::handle object) {
  Array* array = array_or_selection_in(object);
  if (array != nullptr && array->selection) resolve(*array);
  return array;
}

/// The same, but a selection stays one, unless a capture closes over it.
inline Array* operand_in(nb::handle object) {
  Array* array = array_or_selection_in(object);
  if (array != nullptr && array->selection && array->own.is_outside_capture()) resolve(*array);
  return array;
}

/// As `array_in`, for what must be one.
Array& expect_array(nb::handle object);

/// Its storage holds nothing yet.
nb::object new_array();
nb::object new_view(const Array& of, const Geometry& view);
/// With memory that NumPy has allocated, and has not filled.
nb::object new_empty(const Shape& shape, Type type, const Dims* order = nullptr);
/// The value is `unshared`.
nb::object new_pending(Tensor value, int small_steps = 0);

/// Whether one of NumPy's own has a dtype and a layout that the engine can read. Others stay
/// NumPy's.
bool can_adopt(PyArrayObject* array);
/// Relative to `origin`.
Geometry geometry_at(PyArrayObject* array, const char* origin);
/// One of ours on the memory of one of NumPy's that can be adopted.
nb::object adopt(PyArrayObject* array);

enum class Access : std::uint8_t {
  reads,
  may_write,  ///< Nothing is known of what gets it.
  writes,
};

/// Brings it into memory, for NumPy's code.
void prepare(const Array& array, const Geometry& view, Access access);
/// One of NumPy's that shows the view. With `is_new` it is never the root itself.
nb::object to_numpy(const Array& of, const Geometry& view, Access access, bool is_new = false);
/// The same view of memory that is all zeros, so that NumPy can work out other views from it.
nb::object phantom_of(const Array& array, const char*& origin);
/// On the memory of an evaluated tensor, which the caller holds.
nb::object read_only_numpy(const Tensor& x);
/// One element of the storage, as a NumPy scalar.
nb::object scalar_at(const Array& array, std::int64_t offset);

void add_indexing(Slots& slots);
void add_operators(Slots& slots);
void add_attributes(Slots& slots);
void bind_replay(nb::module_& module);
void bind_array_gradients(nb::module_& module);
PyObject* take_function(PyObject* self, PyObject* arguments) noexcept;
/// `numpy_array op array` and the like come this way.
PyObject* take_ufunc(PyObject* self, PyObject* const* arguments, Py_ssize_t count,
                     PyObject* names) noexcept;

}  // namespace kfuse::python::arrays
