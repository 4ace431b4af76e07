// The array's operators. What is not the usual case is whatever NumPy's operator does.

#include "python/src/arrays/callers.hpp"
#include "python/src/arrays/elementwise.hpp"
#include "python/src/arrays/shortcuts.hpp"

namespace kfuse::python::arrays {
namespace {

template <std::size_t size>
struct Name {
  constexpr Name(const char (&given)[size]) { std::ranges::copy(given, text.begin()); }  // NOLINT
  std::array<char, size> text{};
};

template <Name ufunc>
Ufunc& ufunc_named() {
  static Ufunc& found =
      *Ufunc::find(nb::object(nb::module_::import_("numpy").attr(ufunc.text.data())));
  return found;
}

template <Name name>
nb::handle python_operator() {
  static const nb::handle found = operator_named(name.text.data());
  return found;
}

bool is_plain(PyObject* x) {
  return array_or_selection_in(x) != nullptr || is_numpys(x) || PyList_CheckExact(x);
}

/// Nothing is known of what another library's operator does.
nb::object in_numpy(nb::handle operation, PyObject* a, PyObject* b) {
  const bool only_reads = (is_plain(a) || is_number(a)) && (is_plain(b) || is_number(b));
  return call_numpy(operation, {.reads = only_reads ? 2 : 0, .returns_given = true}, a, b);
}

template <Name ufunc, Name name>
PyObject* unary(PyObject* x) noexcept {
  return answer([&] {
    const nb::object result = compute(ufunc_named<ufunc>(), {&x, 1}, nullptr);
    return result.is_valid() ? result : call_numpy(python_operator<name>(), {.reads = 1}, x);
  });
}

/// Null if NumPy had better.
template <Name ufunc>
nb::object compute_pair(PyObject* a, PyObject* b, PyObject* out) {
  if constexpr (std::string_view(ufunc.text.data()) == "power") {
    // NumPy's operator has other ufuncs for a few exponents. They round alike, apart from these.
    const Array* base = array_or_selection_in(a);
    if (base != nullptr && (PyLong_CheckExact(b) || PyFloat_CheckExact(b))) {
      int overflow = 0;
      if (PyLong_CheckExact(b) && PyLong_AsLongAndOverflow(b, &overflow) == 2)
        return compute(ufunc_named<"square">(), {&a, 1}, out);
      const Type type = base->geometry.type;
      const bool is_inexact = is_real_float(type) || PyTypeNum_ISCOMPLEX(type);
      if (is_inexact && PyFloat_CheckExact(b) && PyFloat_AsDouble(b) == 0.5)
        return compute(ufunc_named<"sqrt">(), {&a, 1}, out);
      if (is_inexact && PyLong_CheckExact(b) && PyLong_AsLongAndOverflow(b, &overflow) == -1 &&
          overflow == 0)
        return compute(ufunc_named<"reciprocal">(), {&a, 1}, out);
    }
  }
  return compute(ufunc_named<ufunc>(), std::array{a, b}, out);
}

template <Name ufunc, Name name>
PyObject* binary(PyObject* a, PyObject* b) noexcept {
  return answer([&] {
    const nb::object result = compute_pair<ufunc>(a, b, nullptr);
    return result.is_valid() ? result : in_numpy(python_operator<name>(), a, b);
  });
}

template <Name ufunc, Name name>
PyObject* in_place(PyObject* self, PyObject* other) noexcept {
  if (array_or_selection_in(self)->is_scalar) return Py_NewRef(Py_NotImplemented);
  return answer([&] {
    const nb::object result = compute_pair<ufunc>(self, other, self);
    return result.is_valid()
               ? result
               : call_numpy(python_operator<name>(), {.writes_first = true}, self, other);
  });
}

template <binaryfunc operation>
PyObject* without_modulus(PyObject* a, PyObject* b, PyObject* modulus) noexcept {
  return modulus == Py_None ? operation(a, b) : Py_NewRef(Py_NotImplemented);
}

PyObject* compare(PyObject* a, PyObject* b, int comparison) noexcept {
  static_assert(Py_LT == 0 && Py_GE == 5);
  static constexpr std::array comparisons = {
      binary<"less", "lt">,      binary<"less_equal", "le">, binary<"equal", "eq">,
      binary<"not_equal", "ne">, binary<"greater", "gt">,    binary<"greater_equal", "ge">};
  return comparisons[static_cast<std::size_t>(comparison)](a, b);
}

PyObject* multiply_matrices(PyObject* a, PyObject* b) noexcept {
  return answer([&] {
    if (nb::object result = multiply_vectors("matmul", a, b); result.is_valid()) return result;

    if (!is_plain(a) || !is_plain(b)) return in_numpy(python_operator<"matmul">(), a, b);
    static const nb::handle ours = nb::object(hook("matmul")).release();
    return call_out(
        [&] { return PyObject_Vectorcall(ours.ptr(), std::array{a, b}.data(), 2, nullptr); });
  });
}

}  // namespace

PyObject* take_ufunc(PyObject* /*self*/, PyObject* const* arguments, Py_ssize_t count,
                     PyObject* names) noexcept {
  return answer([&] {
    Ufunc* function = count > 2 ? Ufunc::find(arguments[0]) : nullptr;
    if (function != nullptr && PyUnicode_Check(arguments[1]) &&
        PyUnicode_CompareWithASCIIString(arguments[1], "__call__") == 0) {
      nb::object result = call_elementwise(*function, {arguments + 2, count - 2, names});
      if (result.is_valid()) return result;
    }
    const Arguments all{arguments, count, names};
    return nb::object(hook("take_ufunc")(*all.positional(), **all.keywords()));
  });
}

PyObject* take_function(PyObject* /*self*/, PyObject* arguments) noexcept {
  // The call is made from here, so that the running code is still the caller's.
  return answer([&] {
    const nb::handle given(arguments);
    const nb::object function = hook("route_function")(*given);
    if (function.is_none()) return nb::borrow(Py_NotImplemented);
    const nb::tuple positional(given[2]);
    const auto keywords = nb::cast<nb::dict>(given[3]);
    return call_out(
        [&] { return PyObject_Call(function.ptr(), positional.ptr(), keywords.ptr()); });
  });
}

void add_operators(Slots& slots) {
#define KFUSE_OPERATOR(slot_name, ufunc, name)                             \
  slots.push_back(slot(Py_nb_##slot_name, binary<ufunc, "__" name "__">)); \
  slots.push_back(slot(Py_nb_inplace_##slot_name, in_place<ufunc, "__i" name "__">))
  KFUSE_OPERATOR(add, "add", "add");
  KFUSE_OPERATOR(subtract, "subtract", "sub");
  KFUSE_OPERATOR(multiply, "multiply", "mul");
  KFUSE_OPERATOR(true_divide, "divide", "truediv");
  KFUSE_OPERATOR(floor_divide, "floor_divide", "floordiv");
  KFUSE_OPERATOR(remainder, "remainder", "mod");
  KFUSE_OPERATOR(and, "bitwise_and", "and");
  KFUSE_OPERATOR(or, "bitwise_or", "or");
  KFUSE_OPERATOR(xor, "bitwise_xor", "xor");
  KFUSE_OPERATOR(lshift, "left_shift", "lshift");
  KFUSE_OPERATOR(rshift, "right_shift", "rshift");
  slots.insert(slots.end(),
               {slot(Py_nb_power, without_modulus<binary<"power", "pow">>),
                slot(Py_nb_inplace_power, without_modulus<in_place<"power", "ipow">>),
                slot(Py_nb_negative, unary<"negative", "neg">),
                slot(Py_nb_absolute, unary<"absolute", "abs">),
                slot(Py_nb_invert, unary<"invert", "invert">),
                slot(Py_nb_matrix_multiply, multiply_matrices), slot(Py_tp_richcompare, compare)});
}

}  // namespace kfuse::python::arrays
