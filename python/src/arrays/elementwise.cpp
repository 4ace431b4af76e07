// The elementwise functions and the operators. NumPy says which dtypes each computes in, once for
// each pair of kinds of operand.

#include "python/src/arrays/array.hpp"

#include <kfuse/detail/op_lists.hpp>

#include <cmath>
#include <map>

namespace kfuse::python::arrays {
namespace {

// The kinds are the dtypes, and then Python's int, float and complex.
constexpr std::size_t kind_count = dtype_count + 3;
// Each product is half a unit in the last place, as it is for an error in x itself.
constexpr double most_multiplied_power = 16;

struct Loop {
  enum class State : std::uint8_t { unknown, native, in_python };

  State state = State::unknown;
  DType operands = DType::bool_;
  DType result = DType::bool_;
};

struct Elementwise {
  Tensor (*unary)(Tensor) = nullptr;
  Tensor (*binary)(Operand, Operand) = nullptr;
  nb::handle owner = {};  ///< Its ufunc in Python.
  std::array<std::array<Loop, kind_count>, kind_count> loops = {};
};

Elementwise& elementwise_named(const std::string& name) {
#define KFUSE_UNARY_ENTRY(op, ...) {#op, {.unary = op}},
#define KFUSE_BINARY_ENTRY(op, ...) {#op, {.binary = op}},
  static std::map<std::string, Elementwise> all = {KFUSE_UNARY_OPS(KFUSE_UNARY_ENTRY)
                                                       KFUSE_BINARY_OPS(KFUSE_BINARY_ENTRY)};
  return all.at(name);
}

struct Given {
  const Array* array = nullptr;  ///< Null for a number, and for an array whose number is known.
  nb::handle number;
  std::size_t kind = kind_count;  ///< It stays so for anything else.
};

bool is_complex(DType dtype) { return dtype == DType::complex64 || dtype == DType::complex128; }

Given classify(nb::handle object) {
  if (const Array* array = array_in(object)) {
    const auto kind = static_cast<std::size_t>(array->dtype());
    const nb::handle known = array->number();
    return {known.is_valid() ? nullptr : array, known, kind};
  }
  if (PyFloat_CheckExact(object.ptr())) return {nullptr, object, dtype_count + 1};
  if (PyLong_CheckExact(object.ptr())) return {nullptr, object, dtype_count};
  if (PyComplex_CheckExact(object.ptr())) return {nullptr, object, dtype_count + 2};
  const std::optional<DType> dtype = dtype_of_number(object);
  return dtype ? Given{nullptr, object, static_cast<std::size_t>(*dtype)} : Given{};
}

Loop resolve(const Elementwise& function, std::span<const Given> given) {
  nb::list kinds;
  for (const Given& each : given) {
    const std::array weak = {&PyLong_Type, &PyFloat_Type, &PyComplex_Type};
    kinds.append(each.kind < dtype_count ? nb::handle(numpy().dtypes[each.kind])
                                         : nb::handle(weak[each.kind - dtype_count]));
  }
  const nb::object found = function.owner.attr("_resolve")(*kinds);
  if (found.is_none()) return {Loop::State::in_python};
  return {Loop::State::native, nb::cast<DType>(found[0]), nb::cast<DType>(found[1])};
}

/// For a whole or half exponent: products, a root and a division are far quicker than a logarithm.
Tensor multiplied_out(const Tensor& x, double exponent) {
  const double size = std::abs(exponent);
  Tensor result = size == std::floor(size) ? Tensor() : pow(x, 0.5);
  Tensor factor = result.defined() ? abs(x) : x;
  for (auto rest = static_cast<int>(size); rest > 0; rest /= 2) {
    if (rest % 2 != 0) result = result.defined() ? result * factor : factor;
    if (rest > 1) factor = square(factor);
  }
  return exponent < 0 ? reciprocal(result) : result;
}

bool is_multiplied_out(DType dtype, Scalar exponent) {
  const double size = std::abs(exponent.real());
  const double steps = is_complex(dtype) ? size : 2 * size;
  return (is_complex(dtype) || dtype == DType::float32 || dtype == DType::float64) &&
         exponent.imag() == 0 && size >= 1 && size <= most_multiplied_power &&
         steps == std::floor(steps);
}

/// Undefined if it has to be left to Python.
Tensor record(Elementwise& function, std::span<const Given> given) {
  Loop& loop = function.loops[given.front().kind][given.back().kind];
  if (loop.state == Loop::State::unknown) loop = resolve(function, given);
  if (loop.state != Loop::State::native) return {};
  std::array<std::optional<Scalar>, 2> numbers;
  std::array<Tensor, 2> tensors;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i].array != nullptr) {
      tensors[i] = given[i].array->read();
      if (tensors[i].dtype() != loop.operands)
        tensors[i] = astype(std::move(tensors[i]), loop.operands);
    } else {
      const std::optional<Scalar> number = number_of(given[i].number);
      if (!number || !fits(loop.operands, *number)) return {};
      numbers[i] = number;
    }
  }
  const auto operand = [&](std::size_t i) {
    return numbers[i] ? Operand(*numbers[i]) : Operand(std::move(tensors[i]));
  };
  if (const auto& exponent = numbers[1]; function.binary == &kfuse::pow && exponent) {
    if (is_multiplied_out(loop.operands, *exponent))
      return multiplied_out(tensors[0], exponent->real());
    if (exponent->real() < 0 && !fits(loop.operands, 0.5)) return {};  // NumPy refuses it.
  }
  try {
    Tensor result = given.size() == 1 ? function.unary(std::move(tensors[0]))
                                      : function.binary(operand(0), operand(1));
    return result.dtype() == loop.result ? result : astype(std::move(result), loop.result);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_dtype) throw;
    loop.state = Loop::State::in_python;
    return {};
  }
}

/// `on_numbers` is Python's operator, if it is one: NumPy's scalars are quicker with that.
template <std::size_t count>
Anything compute(Elementwise& function, const std::array<nb::handle, count>& arguments,
                 binaryfunc on_numbers = nullptr) {
  const auto in_python = [&](const char* method, const auto& objects) {
    return nb::borrow<Anything>(std::apply(function.owner.attr(method), objects));
  };
  std::array<Given, count> given;
  std::ranges::transform(arguments, given.begin(), classify);
  if (std::ranges::count(given, kind_count, &Given::kind) > 0)
    return in_python(on_numbers != nullptr ? "_operate" : "_call", arguments);
  // NumPy's functions of complex infinities are not all the standard's.
  if (count == 1 && is_complex(static_cast<DType>(given[0].kind)))
    given[0].array = array_in(arguments[0]);
  if (std::ranges::any_of(given, &Given::array)) {
    Tensor result = record(function, given);
    return result.defined() ? wrap_result(std::move(result)) : in_python("_in_numpy", arguments);
  }
  std::array<nb::handle, count> numbers;
  std::ranges::transform(given, numbers.begin(), &Given::number);
  Anything result = on_numbers != nullptr
                        ? nb::steal<Anything>(on_numbers(numbers[0].ptr(), numbers.back().ptr()))
                        : in_python("_numpy", numbers);
  if (!result.is_valid()) throw nb::python_error();
  if (std::ranges::none_of(arguments, array_in)) return result;
  return dtype_of_number(result) && !PyBool_Check(result.ptr()) ? wrap_number(result, true)
                                                                : in_python("_in_numpy", arguments);
}

struct Handle {
  Elementwise* function;  ///< Null if the engine has no such op.
};

Anything call_function(nb::handle self, const nb::args& arguments, const nb::kwargs& keywords) {
  Elementwise* function = nb::inst_ptr<Handle>(self)->function;
  if (function != nullptr && keywords.empty()) {
    if (function->unary != nullptr && arguments.size() == 1)
      return compute<1>(*function, {arguments[0]});
    if (function->binary != nullptr && arguments.size() == 2)
      return compute<2>(*function, {arguments[0], arguments[1]});
  }
  return nb::borrow<Anything>(self.attr("_call")(*arguments, **keywords));
}

Anything compute_pair(Elementwise* function, binaryfunc on_numbers, nb::handle a, nb::handle b) {
  return compute<2>(*function, {a, b}, on_numbers);
}

Anything compute_one(Elementwise* function, nb::handle x) { return compute<1>(*function, {x}); }

Anything compute_in_place(Elementwise* function, binaryfunc on_numbers, nb::handle self,
                          nb::handle other) {
  Anything result = compute<2>(*function, {self, other}, on_numbers);
  const Array& to = *array_in(self);
  if (to.is_scalar || result.is(nb::handle(Py_NotImplemented))) return result;
  const Array* value = array_in(result);
  if (value != nullptr && value->dtype() == to.dtype() && value->shape() == to.shape()) {
    assign(to, result);
  } else {
    self.attr("_take_result")(result);
  }
  return nb::borrow<Anything>(self);
}

template <int comparison>
PyObject* compare_numbers(PyObject* a, PyObject* b) {
  return PyObject_RichCompare(a, b, comparison);
}

void bind_operators(nb::class_<Array>& array) {
  const auto define = [&](const std::string& name, const char* op, binaryfunc on_numbers,
                          auto method, bool is_reflected = false) {
    array.def(
        ("__" + name + "__").c_str(),
        [=, function = &elementwise_named(op)](nb::handle self, const Anything& other) -> Anything {
          const auto checked = with_numpy_errors(method);
          return is_reflected ? checked(function, on_numbers, other, self)
                              : checked(function, on_numbers, self, other);
        },
        nb::arg().none());
  };
  const auto arithmetic = [&](const std::string& name, const char* op, binaryfunc on_numbers) {
    define(name, op, on_numbers, compute_pair);
    define("r" + name, op, on_numbers, compute_pair, true);
    define("i" + name, op, on_numbers, compute_in_place);
  };
  arithmetic("add", "add", PyNumber_Add);
  arithmetic("sub", "subtract", PyNumber_Subtract);
  arithmetic("mul", "multiply", PyNumber_Multiply);
  arithmetic("truediv", "divide", PyNumber_TrueDivide);
  arithmetic("floordiv", "floor_divide", PyNumber_FloorDivide);
  arithmetic("mod", "remainder", PyNumber_Remainder);
  arithmetic("pow", "pow", [](PyObject* a, PyObject* b) { return PyNumber_Power(a, b, Py_None); });
  arithmetic("and", "bitwise_and", PyNumber_And);
  arithmetic("or", "bitwise_or", PyNumber_Or);
  arithmetic("xor", "bitwise_xor", PyNumber_Xor);
  arithmetic("lshift", "bitwise_left_shift", PyNumber_Lshift);
  arithmetic("rshift", "bitwise_right_shift", PyNumber_Rshift);
  define("lt", "less", compare_numbers<Py_LT>, compute_pair);
  define("le", "less_equal", compare_numbers<Py_LE>, compute_pair);
  define("gt", "greater", compare_numbers<Py_GT>, compute_pair);
  define("ge", "greater_equal", compare_numbers<Py_GE>, compute_pair);
  define("eq", "equal", compare_numbers<Py_EQ>, compute_pair);
  define("ne", "not_equal", compare_numbers<Py_NE>, compute_pair);
  for (const auto& [name, op] : {std::pair("__neg__", "negative"), std::pair("__abs__", "abs"),
                                 std::pair("__invert__", "bitwise_invert")}) {
    array.def(name, [function = &elementwise_named(op)](nb::handle self) {
      return with_numpy_errors(compute_one)(function, self);
    });
  }
}

}  // namespace

void bind_elementwise(nb::module_& module, nb::class_<Array>& array) {
  bind_operators(array);
  nb::class_<Handle>(module, "_Elementwise")
      .def("__init__",
           [](nb::pointer_and_handle<Handle> self, const std::string& name) {
             new (self.p) Handle{name.empty() ? nullptr : &elementwise_named(name)};
             if (!name.empty()) self.p->function->owner = self.h.inc_ref();
           })
      .def("__call__", with_numpy_errors(call_function));
}

}  // namespace kfuse::python::arrays
