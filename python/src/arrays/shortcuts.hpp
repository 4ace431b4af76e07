#pragma once

// NumPy does these in about the time that it takes to hand it an array and take one back. So their
// usual small cases are done here. Each gives null or false for any other, having done nothing.

#include "python/src/arrays/crossing.hpp"

namespace kfuse::python::arrays {

enum class Shortcut : std::uint8_t {
  none,
  asarray,
  array,
  copy,
  reshape,
  ravel,
  transpose,
  zeros,
  dot,
  matmul
};

nb::object take_shortcut(Shortcut shortcut, const Arguments& arguments);
nb::object multiply_vectors(const char* name, nb::handle a, nb::handle b);

/// `x[key]` and `x[key] = value`, for a vector and a vector of indices or a mask.
nb::object pick_at_once(const Array& x, const Array& key);
bool put_at_once(const Array& x, const Array& key, nb::handle value);

}  // namespace kfuse::python::arrays
