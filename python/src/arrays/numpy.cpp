#define KFUSE_IMPORTS_NUMPY
#include "python/src/arrays/numpy.hpp"

#include <numpy/arrayscalars.h>

#include <cstring>

namespace kfuse::python::arrays {
namespace {

// The usual ones first.
constexpr std::array<Type, 16> numeric_types = {
    NPY_DOUBLE, NPY_LONG,   NPY_FLOAT,    NPY_INT,      NPY_BOOL, NPY_CDOUBLE,
    NPY_UBYTE,  NPY_CFLOAT, NPY_SHORT,    NPY_USHORT,   NPY_BYTE, NPY_UINT,
    NPY_ULONG,  NPY_HALF,   NPY_LONGLONG, NPY_ULONGLONG};

std::array<PyTypeObject*, numeric_types.size()> scalar_types = {};

/// What `errstate` says. `numpy.geterr` is slow, so it is asked only when the context variable
/// behind it has another value.
class ErrorState {
 public:
  static const ErrorState& current() {
    static auto& state = *new ErrorState;
    nb::object value = state.get_();
    if (value.is(state.value_)) return state;
    const nb::list modes(nb::module_::import_("numpy").attr("geterr")().attr("values")());
    const auto count = [&](const char* mode) { return nb::cast<int>(modes.attr("count")(mode)); };
    state.warns = count("warn") > 0;
    state.acts = count("warn") + count("ignore") < static_cast<int>(modes.size());
    state.value_ = std::move(value);
    return state;
  }

  bool warns = false;
  bool acts = false;

 private:
  nb::object get_ =
      nb::module_::import_("numpy._core.umath").attr("_extobj_contextvar").attr("get");
  nb::object value_;
};

/// A filter is (action, message, category, module, line), and the first that matches counts.
bool are_warnings_heeded() {
  static const nb::handle warnings = nb::module_::import_("warnings").release();
  static const nb::handle name = PyUnicode_InternFromString("filters");
  for (const nb::handle filter : nb::borrow<nb::list>(nb::getattr(warnings, name))) {
    const auto field = [&](Py_ssize_t i) { return PyTuple_GetItem(filter.ptr(), i); };
    if (PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(PyExc_RuntimeWarning),
                         reinterpret_cast<PyTypeObject*>(field(2))) == 0)
      continue;
    if (PyUnicode_CompareWithASCIIString(field(0), "error") == 0) return true;
    if (field(1) == Py_None && field(3) == Py_None)
      return PyUnicode_CompareWithASCIIString(field(0), "always") == 0;
  }
  return false;
}

}  // namespace

void set_up_numpy(const Engine& engine) {
  if (PyArray_ImportNumPyAPI() < 0 || PyUFunc_ImportUFuncAPI() < 0) throw nb::python_error();
  auto made = std::make_unique<Shared>(engine);
  for (std::size_t i = 0; const Type type : numeric_types) {
    PyArray_Descr* descr = PyArray_DescrFromType(type);
    scalar_types[i++] = descr->typeobj;
    made->types[static_cast<std::size_t>(type)] = {
        descr, to_dtype(reinterpret_cast<PyObject*>(descr)), PyDataType_ELSIZE(descr)};
  }
  shared = made.release();
}

nb::object hook(const char* name) {
  static nb::handle hooks;
  if (!hooks.is_valid()) hooks = nb::module_::import_("kfuse.array_api._hooks").release();
  return hooks.attr(name);
}

Type type_of(DType dtype) {
  for (const Type type : numeric_types) {
    if (facts_of(type).dtype == dtype) return type;
  }
  fail_with(PyExc_TypeError, "NumPy has no bfloat16, and nor have these arrays. Use float32.");
}

Type type_of_scalar(nb::handle object) {
  for (std::size_t i = 0; i < numeric_types.size(); ++i) {
    if (scalar_types[i] == Py_TYPE(object.ptr())) return numeric_types[i];
  }
  return no_type;
}

bool is_number(nb::handle object) {
  PyObject* x = object.ptr();
  return PyFloat_CheckExact(x) || PyLong_CheckExact(x) || type_of_scalar(x) != no_type ||
         PyBool_Check(x) || PyComplex_CheckExact(x);
}

bool pack(nb::handle number, Type type, Element& element) {
  PyObject* x = number.ptr();
  if (type == NPY_DOUBLE && (PyFloat_CheckExact(x) || Py_TYPE(x) == &PyDoubleArrType_Type)) {
    const double value = PyFloat_AsDouble(x);
    std::memcpy(element.bytes.data(), &value, sizeof value);
    return true;
  }
  if (PyArray_Pack(facts_of(type).descr, element.bytes.data(), x) == 0) return true;
  PyErr_Clear();
  return false;
}

Scalar to_engine_scalar(Element element, Type type) {
  if (type == NPY_HALF) {
    return PyFloat_AsDouble(
        checked(PyArray_Scalar(element.bytes.data(), facts_of(type).descr, nullptr)).ptr());
  }
  Scalar result = 0;
  const auto load = [&]<class T>(T value) {
    if constexpr (std::is_constructible_v<Scalar, T>) {
      if (dtype_of<T> != facts_of(type).dtype) return;
      std::memcpy(static_cast<void*>(&value), element.bytes.data(), sizeof value);
      result = value;
    }
  };
  std::apply([&](auto... zeros) { (load(zeros), ...); }, kfuse::detail::ElementTypes{});
  return result;
}

bool acts_on_float_errors() { return ErrorState::current().acts; }

bool heeds_float_errors() {
  const ErrorState& state = ErrorState::current();
  return state.acts || (state.warns && are_warnings_heeded());
}

void fail_with(PyObject* type, const std::string& message) {
  PyErr_SetString(type, message.c_str());
  throw nb::python_error();
}

void restore_error() noexcept {
  try {
    try {
      throw;
    } catch (const Error& error) {
      raise_in_python(error, true);
    }
  } catch (const abi::__forced_unwind&) {
    wait_for_exit();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

}  // namespace kfuse::python::arrays
