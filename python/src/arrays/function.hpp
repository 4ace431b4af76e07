#pragma once

// What stands for one of NumPy's functions or methods. It is NumPy's own on small arrays, and is
// recorded where that pays, or where NumPy cannot get at the values.

#include "python/src/arrays/crossing.hpp"

namespace kfuse::python::arrays {

/// Null unless the object is such a function.
nb::handle numpys_function_in(nb::handle object);

/// Whether it is, or holds, an array whose values NumPy cannot get at.
bool has_remote(nb::handle item);

void bind_functions(nb::module_& module);

}  // namespace kfuse::python::arrays
