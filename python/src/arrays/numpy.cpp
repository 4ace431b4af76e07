#include "python/src/arrays/numpy.hpp"

#include <kfuse/detail/python.hpp>

#include <nanobind/stl/complex.h>

#include <cstring>
#include <utility>

namespace kfuse::python::arrays {
namespace {

const NumPy* shared = nullptr;

template <class T>
constexpr bool is_complex_number = requires(T z) { z.imag(); };

/// Calls `visit` with a zero of the dtype's C++ type.
void with_type(DType dtype, const auto& visit) {
  std::apply(
      [&]<class... T>(T... zeros) {
        std::ignore = ((dtype_of<T> == dtype && (visit(zeros), true)) || ...);
      },
      kfuse::detail::ElementTypes{});
}

}  // namespace

void set_up(const Engine& engine, nb::handle array_type) {
  auto made = std::make_unique<NumPy>(engine, nb::borrow(array_type));
  for (std::size_t i = 0; i < dtype_count; ++i) {
    if (static_cast<DType>(i) == DType::bfloat16) continue;
    made->dtypes[i] = nb::module_::import_("numpy").attr("dtype")(kfuse::detail::dtype_names[i]);
    made->scalar_types[i] = made->dtypes[i].attr("type");
  }
  shared = made.release();
}

const NumPy& numpy() { return *shared; }

std::optional<DType> dtype_of_number(nb::handle object) {
  if (PyBool_Check(object.ptr())) return DType::bool_;
  const auto* found = std::ranges::find(shared->scalar_types, object.type().ptr(),
                                        [](const nb::object& type) { return type.ptr(); });
  if (found == shared->scalar_types.end()) return std::nullopt;
  return static_cast<DType>(found - shared->scalar_types.begin());
}

std::optional<Scalar> number_of(nb::handle object) {
  if (PyFloat_Check(object.ptr()) || PyComplex_Check(object.ptr()) || PyBool_Check(object.ptr()))
    return to_scalar(object);
  if (std::int64_t small = 0; PyLong_Check(object.ptr())) {
    if (nb::try_cast(object, small)) return small;
    std::uint64_t large = 0;
    return nb::try_cast(object, large) ? std::optional(Scalar(large)) : std::nullopt;
  }
  const std::optional<DType> dtype = dtype_of_number(object);
  if (!dtype) return std::nullopt;
  // Its `item` makes an array first.
  if (name_of(*dtype).find("int") != std::string_view::npos)
    return number_of(nb::steal(PyNumber_Index(object.ptr())));
  return number_of(object.attr("item")());
}

bool fits(DType dtype, Scalar value) {
  bool result = value.dtype() != DType::complex64;
  with_type(dtype, [&]<class T>(T) {
    if constexpr (is_complex_number<T>) {
      result = true;
    } else if constexpr (std::is_same_v<T, bool>) {
      result = value.dtype() == DType::bool_;
    } else if constexpr (std::is_integral_v<T>) {
      result = value.dtype() == DType::uint64
                   ? dtype == DType::uint64
                   : result && value.dtype() != DType::float32 && std::in_range<T>(value.integer());
    }
  });
  return result;
}

nb::object load_number(DType dtype, const std::byte* address) {
  nb::object number;
  with_type(dtype, [&]<class T>(T value) {
    if constexpr (std::is_arithmetic_v<T> || is_complex_number<T>) {
      // A bool may be any byte.
      std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T> stored{};
      std::memcpy(&stored, address, sizeof stored);
      value = static_cast<T>(stored);
      number = shared->scalar_types[static_cast<std::size_t>(dtype)](value);
    }
  });
  return number;
}

bool store_number(DType dtype, std::byte* address, Scalar value) {
  if (dtype == DType::float16 || !fits(dtype, value)) return false;
  with_type(dtype, [&]<class T>(T element) {
    if constexpr (is_complex_number<T>) {
      element = static_cast<T>(std::complex(value.real(), value.imag()));
    } else if constexpr (std::is_floating_point_v<T>) {
      element = static_cast<T>(value.real());
    } else if constexpr (std::is_integral_v<T>) {
      element = static_cast<T>(value.integer());
    }
    std::memcpy(address, &element, sizeof element);
  });
  return true;
}

void fail_with(PyObject* type, const std::string& message) {
  PyErr_SetString(type, message.c_str());
  throw nb::python_error();
}

}  // namespace kfuse::python::arrays
