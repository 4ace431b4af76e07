// Making arrays, and their way to NumPy's and back.

#include "python/src/arrays/array.hpp"

#include "python/src/arrays/capture.hpp"

#include <sys/mman.h>

#include <bit>

namespace kfuse::python::arrays {
namespace {

nb::object numpy_on(char* data, const Geometry& view, bool is_writable) {
  PyArray_Descr* descr = facts_of(view.type).descr;
  Py_INCREF(reinterpret_cast<PyObject*>(descr));
  return checked(PyArray_NewFromDescr(&PyArray_Type, descr, static_cast<int>(view.shape.size()),
                                      view.shape.begin(), view.strides.begin(), data,
                                      is_writable ? NPY_ARRAY_WRITEABLE : 0, nullptr));
}

bool shows(PyArrayObject* array, const char* data, const Geometry& view, bool is_writable) {
  if (!is_numpys(reinterpret_cast<PyObject*>(array)) || PyArray_BYTES(array) != data ||
      PyArray_DESCR(array) != facts_of(view.type).descr ||
      PyArray_NDIM(array) != std::ssize(view.shape) ||
      PyArray_CHKFLAGS(array, NPY_ARRAY_WRITEABLE) != is_writable)
    return false;
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    if (PyArray_DIM(array, axis) != view.shape[axis] ||
        PyArray_STRIDE(array, axis) != view.strides[axis])
      return false;
  }
  return true;
}

/// It takes no memory. An earlier one is never unmapped, since a traceback may still show it.
char* zeros_for(std::int64_t bytes) {
  static void* zeros = nullptr;
  static std::size_t length = 0;
  if (std::cmp_less(bytes, length)) return static_cast<char*>(zeros);
  const std::size_t wanted = std::bit_ceil(static_cast<std::size_t>(bytes) + (1 << 20));
  void* mapped = mmap(nullptr, wanted, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  zeros = mapped;
  length = wanted;
  return static_cast<char*>(zeros);
}

Array& inside(nb::handle made) { return *array_or_selection_in(made); }

}  // namespace

Array& expect_array(nb::handle object) {
  if (Array* array = array_in(object)) return *array;
  fail_with(PyExc_TypeError, std::string("this takes one of kfuse.array_api's arrays, and got a ") +
                                 nb::type_name(object.type()).c_str());
}

nb::object new_array() {
  void* memory = PyObject_Malloc(sizeof(Array));
  if (memory == nullptr) throw std::bad_alloc();
  return nb::steal(PyObject_Init(&(new (memory) Array)->head, shared->array_type));
}

nb::object new_view(const Array& of, const Geometry& view) {
  nb::object made = new_array();
  Array& array = inside(made);
  array.owner = of.owner;
  array.owner->object().inc_ref();
  ++array.storage().views;
  array.is_writable = of.is_writable;
  array.geometry = view;
  return made;
}

nb::object new_empty(const Shape& shape, Type type, const Dims* order) {
  PyArray_Descr* descr = facts_of(type).descr;
  Strides strides;
  if (order != nullptr) {
    const Shape arranged = Geometry::dense(shape, type).permuted(*order).shape;
    strides = Geometry::dense(arranged, type).permuted(inverse_of(*order)).strides;
  }
  Py_INCREF(reinterpret_cast<PyObject*>(descr));
  return adopt(as_numpy(checked(
      PyArray_NewFromDescr(&PyArray_Type, descr, static_cast<int>(shape.size()), shape.begin(),
                           order != nullptr ? strides.begin() : nullptr, nullptr, 0, nullptr))));
}

nb::object new_pending(Tensor value, int small_steps) {
  nb::object made = new_array();
  inside(made).geometry = Geometry::dense(value.shape(), type_of(value.dtype()));
  inside(made).own.hold(std::move(value), small_steps);
  return made;
}

bool can_adopt(PyArrayObject* array) {
  PyArray_Descr* descr = PyArray_DESCR(array);
  if (descr->type_num < 0 || descr->type_num >= no_type ||
      std::cmp_greater(PyArray_NDIM(array), max_rank))
    return false;
  const TypeFacts& facts = facts_of(descr->type_num);
  if (descr != facts.descr &&
      (facts.descr == nullptr || !PyArray_ISNBO(descr->byteorder) ||
       PyDataType_METADATA(descr) != nullptr || PyDataType_HASFIELDS(descr)))
    return false;
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    if ((PyArray_STRIDE(array, axis) & (facts.bytes - 1)) != 0) return false;
  }
  return PyArray_ISALIGNED(array);
}

Geometry geometry_at(PyArrayObject* array, const char* origin) {
  Geometry view{PyArray_TYPE(array), PyArray_BYTES(array) - origin};
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    view.shape.push_back(PyArray_DIM(array, axis));
    view.strides.push_back(PyArray_STRIDE(array, axis));
  }
  return view;
}

nb::object adopt(PyArrayObject* array) {
  nb::object made = new_array();
  Array& ours = inside(made);
  ours.geometry.type = PyArray_TYPE(array);
  ours.geometry.offset = ours.own.hold(array);
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    ours.geometry.shape.push_back(PyArray_DIM(array, axis));
    ours.geometry.strides.push_back(PyArray_STRIDE(array, axis));
  }
  ours.is_writable = PyArray_ISWRITEABLE(array);
  ours.owns_data = PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA);
  return made;
}

void prepare(const Array& array, const Geometry& view, Access access) {
  Storage& storage = array.storage();
  if (access == Access::reads ? storage.is_readable() : storage.is_writable())
    return access == Access::reads ? void() : storage.note_write();
  if (storage.device() != Device::cpu() && !storage.is_captured()) {
    fail_with(PyExc_BufferError,
              "an array on " + to_string(storage.device()) +
                  " has no memory that NumPy can reach. Use to_device(\"cpu\").");
  }
  if (access == Access::writes) refuse_if_closed_over(array);
  access == Access::reads || storage.is_outside_capture() ? storage.compute() : storage.settle();
  if (is_closed_over(array)) CaptureScope::active->note_read(array, view, false);
}

nb::object to_numpy(const Array& of, const Geometry& view, Access access, bool is_new) {
  prepare(of, view, access);
  Storage& storage = of.storage();
  const bool is_writable =
      of.is_writable && (access == Access::reads || !storage.is_outside_capture());
  PyArrayObject* root = storage.root();
  nb::object base = nb::borrow(reinterpret_cast<PyObject*>(root));
  char* data = storage.data() + view.offset;
  if (!is_new && shows(root, data, view, is_writable)) return base;
  nb::object made = numpy_on(data, view, is_writable);
  if (PyArray_SetBaseObject(as_numpy(made), base.release().ptr()) < 0) throw nb::python_error();
  return made;
}

nb::object phantom_of(const Array& array, const char*& origin) {
  array.storage().was_layout_seen = true;
  char* zeros = zeros_for(array.storage().bytes());
  origin = zeros;
  return numpy_on(zeros + array.geometry.offset, array.geometry, array.is_writable);
}

nb::object read_only_numpy(const Tensor& x) {
  const MemoryView memory = x.memory();
  return numpy_on(static_cast<char*>(memory.data), Geometry::of(memory), false);
}

nb::object scalar_at(const Array& array, std::int64_t offset) {
  if (!array.storage().is_readable()) prepare(array, {array.geometry.type, offset}, Access::reads);
  return checked(PyArray_Scalar(array.storage().data() + offset,
                                facts_of(array.geometry.type).descr, nullptr));
}

}  // namespace kfuse::python::arrays
