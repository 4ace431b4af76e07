#pragma once

// Calls of NumPy's own code, with its arrays in place of ours.

#include "python/src/arrays/array.hpp"

namespace kfuse::python::arrays {

/// As Python's vectorcall has them: the values of the keywords follow the positional ones.
struct Arguments {
  PyObject* const* items = nullptr;
  Py_ssize_t count = 0;
  PyObject* names = nullptr;

  [[nodiscard]] Py_ssize_t total() const {
    return count + (names != nullptr ? PyTuple_Size(names) : 0);
  }
  /// Null if it was not given.
  [[nodiscard]] PyObject* keyword(const char* name) const;
  [[nodiscard]] nb::tuple positional() const;
  [[nodiscard]] nb::dict keywords() const;
};

/// What is known of a function. The defaults are right for any.
struct Use {
  Py_ssize_t reads = 0;  ///< So many arguments, from the first, are only read.
  bool writes_first = false;
  bool changes_lists = false;
  /// One of NumPy's arrays that it was given and gives back stays NumPy's, as `out` does.
  bool returns_given = false;
  /// If not, a result with no axes is ours only if an argument is. pandas takes NumPy's for
  /// numbers.
  bool creates = false;
};

/// A view of an argument comes back as a view of ours, and any other array as a new one.
nb::object call_numpy(nb::handle function, const Arguments& arguments, const Use& use);
template <class... Handles>
nb::object call_numpy(nb::handle function, const Use& use, Handles... arguments) {
  const std::array items = {nb::handle(arguments).ptr()...};
  return call_numpy(function, {items.data(), std::ssize(items)}, use);
}

/// For a function that only makes views of its first argument, which need not be computed for that.
/// NotImplemented if it gives any other array.
nb::object call_for_views(nb::handle function, const Array& array, const nb::args& arguments,
                          const nb::kwargs& keywords);

/// A list or a tuple with some items changed. Null if `change` gives null for all of them.
nb::object map_items(nb::handle items, const auto& change) {
  const bool is_list = PyList_Check(items.ptr());
  const auto item_at = is_list ? PyList_GetItem : PyTuple_GetItem;
  nb::object copy;
  for (Py_ssize_t i = 0; i < Py_SIZE(items.ptr()); ++i) {
    PyObject* item = item_at(items.ptr(), i);
    if (PyFloat_CheckExact(item) || PyLong_CheckExact(item)) continue;
    nb::object changed = change(nb::borrow(item));
    if (!changed.is_valid()) continue;
    if (!copy.is_valid()) copy = checked(PySequence_List(items.ptr()));
    if (PyList_SetItem(copy.ptr(), i, changed.release().ptr()) < 0) throw nb::python_error();
  }
  if (!copy.is_valid() || is_list) return copy;
  return PyTuple_CheckExact(items.ptr()) ? checked(PyList_AsTuple(copy.ptr()))
                                         : items.type().attr("_make")(copy);
}

inline bool is_sequence(nb::handle x) {
  return PyList_CheckExact(x.ptr()) || PyTuple_CheckExact(x.ptr()) ||
         (PyTuple_Check(x.ptr()) && nb::hasattr(x, "_make"));
}

/// One from Python's `operator` module.
nb::handle operator_named(const char* name);

}  // namespace kfuse::python::arrays
