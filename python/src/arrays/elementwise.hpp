#pragma once

// A call of a ufunc: it runs at once, is recorded, or is left to NumPy.

#include "python/src/arrays/crossing.hpp"
#include "python/src/arrays/ufunc.hpp"

namespace kfuse::python::arrays {

/// Into `out`, unless that is null. Gives null if NumPy had better.
nb::object compute(Ufunc& function, std::span<PyObject* const> inputs, PyObject* out);
/// The same, for the arguments as the ufunc takes them.
nb::object call_elementwise(Ufunc& function, const Arguments& arguments);

}  // namespace kfuse::python::arrays
