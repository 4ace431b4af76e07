#pragma once

// NumPy's ufuncs of one or two operands. NumPy says which dtypes each computes in, once for each
// pair of kinds of operand.

#include "python/src/arrays/crossing.hpp"

namespace kfuse::python::arrays {

struct Elementwise;

/// `op` names the engine's, if it has one.
Elementwise& make_elementwise(nb::handle ufunc, const std::string& op);
/// Null if there is none.
Elementwise* elementwise_for(nb::handle ufunc);

/// Runs it at once or records it, into `out` unless that is null. Null if NumPy had better.
nb::object compute(Elementwise& function, std::span<PyObject* const> inputs, PyObject* out);
/// The same, for a call of the ufunc.
nb::object call_elementwise(Elementwise& function, const Arguments& arguments);

}  // namespace kfuse::python::arrays
