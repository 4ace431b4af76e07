#pragma once

// NumPy's C API, and what the arrays take from it: dtypes, scalars, and its handling of errors.

#include "python/src/bindings.hpp"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL kfuse_numpy_array_api
#define PY_UFUNC_UNIQUE_SYMBOL kfuse_numpy_ufunc_api
#ifndef KFUSE_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#define NO_IMPORT_UFUNC
#endif
#include <numpy/arrayobject.h>
#include <numpy/ufuncobject.h>

namespace kfuse::python::arrays {

/// One of NumPy's type numbers, such as NPY_DOUBLE.
using Type = int;
inline constexpr Type no_type = NPY_NTYPES_LEGACY;

struct TypeFacts {
  PyArray_Descr* descr = nullptr;  ///< Null unless the engine has such a dtype.
  DType dtype = DType::bool_;
  std::int64_t bytes = 0;
};

/// Set when kfuse.array_api is imported, and never freed.
struct Shared {
  Engine engine;
  PyTypeObject* array_type = nullptr;
  std::array<TypeFacts, no_type + 1> types = {};
  /// Work on fewer elements runs at once. Recording an op takes as long as NumPy does for a quarter
  /// as many, and a launch for twice as many.
  std::int64_t least_recorded = 1 << 13;
};

inline Shared* shared = nullptr;
void set_up_numpy(const Engine& engine);
/// One of the functions of _hooks.py, which has what is left to Python.
nb::object hook(const char* name);

inline const Engine& engine() { return shared->engine; }
inline const TypeFacts& facts_of(Type type) {
  return shared->types[static_cast<std::size_t>(type)];
}
Type type_of(DType dtype);
inline bool is_real_float(Type type) { return PyTypeNum_ISFLOAT(type); }

inline PyArrayObject* as_numpy(nb::handle array) {
  return reinterpret_cast<PyArrayObject*>(array.ptr());
}
inline bool is_numpys(nb::handle object) { return Py_TYPE(object.ptr()) == &PyArray_Type; }

/// One element, of any type.
struct Element {
  alignas(16) std::array<char, 16> bytes;
};

/// Of one of NumPy's scalars that the engine has a dtype for, and otherwise `no_type`.
Type type_of_scalar(nb::handle object);
bool is_number(nb::handle object);
/// Converts as an assignment does. If that fails, NumPy has the better message, so it says only so.
bool pack(nb::handle number, Type type, Element& element);
Scalar to_engine_scalar(Element element, Type type);

/// Whether `errstate` asks for more than a warning, which a kernel cannot give.
bool acts_on_float_errors();
/// The same, or NumPy's warnings of them are made errors or are all wanted.
bool heeds_float_errors();
/// Runs one of NumPy's inner loops, and then warns or raises as its ufunc would.
void with_float_errors(const char* name, const auto& loop) {
  PyUFunc_getfperr();
  loop();
  const int errors = PyUFunc_getfperr();
  if (PyErr_Occurred() != nullptr ||
      (errors != 0 && PyUFunc_GiveFloatingpointErrors(name, errors) < 0))
    throw nb::python_error();
}

[[noreturn]] void fail_with(PyObject* type, const std::string& message);

/// Takes over the result of a call of the C API.
inline nb::object checked(void* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(result));
}
/// The same, for a call that may let go of the GIL.
inline nb::object call_out(const auto& call) { return checked(or_wait_for_exit(call)); }

/// Makes the exception that is being handled Python's. A `kf.Error` is also of NumPy's type.
void restore_error() noexcept;

/// The body of one of a type's slots.
template <class Result>
Result guarded(Result failure, const auto& body) noexcept {
  try {
    return body();
  } catch (...) {
    restore_error();
    return failure;
  }
}

}  // namespace kfuse::python::arrays
