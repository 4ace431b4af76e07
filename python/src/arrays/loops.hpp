#pragma once

// Small work, at once. It runs NumPy's own inner loops, so it has NumPy's results to the bit, and
// saves most of what a call of NumPy spends on getting to them.

#include "python/src/arrays/array.hpp"

namespace kfuse::python::arrays {

/// An operand in memory.
struct Strided {
  char* data = nullptr;
  const Geometry* view = nullptr;  ///< Null for one element.
};

/// Calls the loop on rows that make up `shape`, in that order of axes or else the usual one.
void run_loop(PyUFuncGenericFunction loop, void* loop_data, const Shape& shape, const Dims* order,
              std::span<const Strided> operands);

/// Whether writing one while reading the other could change what is read.
bool may_spoil(const Strided& written, const Strided& read);

/// Returns false, having done nothing, for anything but the usual small case.
bool assign_at_once(const Array& to, const Geometry& view, nb::handle value);

}  // namespace kfuse::python::arrays
