#pragma once

// What the arrays take from NumPy: its dtypes, its scalars, and its kinds of error.

#include "python/src/bindings.hpp"

namespace kfuse::python::arrays {

using kfuse::size_of;

inline constexpr std::size_t dtype_count = kfuse::detail::dtype_names.size();

/// Set when kfuse.array_api is imported, and never freed.
struct NumPy {
  Engine engine;
  nb::object array_type;  ///< The class in Python that the native one is the base of.
  std::array<nb::object, dtype_count> dtypes;  ///< By DType. There is no bfloat16.
  std::array<nb::object, dtype_count> scalar_types;
};

void set_up(const Engine& engine, nb::handle array_type);
const NumPy& numpy();

/// Of a NumPy scalar or a Python bool. Python's other numbers are weak, and have none.
std::optional<DType> dtype_of_number(nb::handle object);
/// Null for anything but a number of Python's or NumPy's that some dtype holds.
std::optional<Scalar> number_of(nb::handle object);
bool fits(DType dtype, Scalar value);
/// Both decline the 16-bit floats, and what would need more than a plain conversion.
nb::object load_number(DType dtype, const std::byte* address);
bool store_number(DType dtype, std::byte* address, Scalar value);

[[noreturn]] void fail_with(PyObject* type, const std::string& message);

/// Within the call, each `kf.Error` is also of the type that NumPy would raise.
template <class Result, class... Args>
auto with_numpy_errors(Result (*function)(Args...)) {
  return [function](Args... args) -> Result {
    const auto restore = [outer = std::exchange(raises_numpy_errors, true)](bool* flag) {
      *flag = outer;
    };
    const std::unique_ptr<bool, decltype(restore)> inside(&raises_numpy_errors, restore);
    try {
      return function(std::forward<Args>(args)...);
    } catch (const Error& error) {
      raise_in_python(error);
      throw nb::python_error();
    }
  };
}

}  // namespace kfuse::python::arrays
