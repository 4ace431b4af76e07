#pragma once

// Other libraries see through the arrays' likeness to NumPy's in two ways, so what a call gives
// depends on the module that makes it. `kind_of_caller` in _hooks.py says which module is which.

#include "python/src/arrays/array.hpp"

namespace kfuse::python::arrays {

enum class Caller : std::uint8_t {
  plain,
  /// It believes `isinstance`, and hands what it is given to C. So it gets NumPy's own arrays.
  compiled,
  /// That too, and it converts an array only if `isinstance` says that it has to.
  converting,
  /// It follows the standard, where NumPy's scalars would be another library's arrays.
  standard,
  /// It is `abc`, and asks on behalf of another. See `takes_rows_for_values`.
  abstract,
};

/// Of the Python code that is running.
Caller current_caller();
inline bool caller_needs_numpys() {
  const Caller caller = current_caller();
  return caller == Caller::compiled || caller == Caller::converting;
}
/// Whether that is an `__array__` method, from which NumPy takes nothing but its own.
bool is_in_array_method();

/// Compiled code, such as NumPy's `shuffle`, is not taken in by `isinstance`. It asks whether it
/// has a Sequence instead, and then swaps items as it would a list's, which loses rows if they are
/// views. So until the call in which that was asked is over, the array's rows are copies.
void note_abstract_check(const Array& array);
bool takes_rows_for_values(const Array& array);

/// With NumPy's arrays for ours, also in lists and tuples. Null if it has none.
nb::object as_numpys(nb::handle result);
/// One of ours with no axes, that stands for one of NumPy's scalars. Null for anything else.
nb::object as_array(nb::handle scalar);

/// Until then, a scalar is given without a look at the caller.
inline bool has_met_standard_caller = false;
void adapt_to_caller(nb::object& result);

/// The body of a slot that gives an object.
PyObject* answer(const auto& body) noexcept {
  return guarded<PyObject*>(nullptr, [&] {
    nb::object result = body();
    if (array_or_selection_in(result) != nullptr || has_met_standard_caller ||
        PyList_CheckExact(result.ptr()) || PyTuple_Check(result.ptr()))
      adapt_to_caller(result);
    return result.release().ptr();
  });
}

}  // namespace kfuse::python::arrays
