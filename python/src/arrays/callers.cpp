#include "python/src/arrays/callers.hpp"

#include "python/src/arrays/function.hpp"

namespace kfuse::python::arrays {

Caller current_caller() {
  static const nb::handle key = PyUnicode_InternFromString("__name__");
  static const nb::handle known = checked(PyDict_New()).release();
  static nb::handle last_name;
  static Caller last = Caller::plain;
  PyObject* globals = PyEval_GetGlobals();
  const nb::handle module = globals != nullptr ? PyDict_GetItemWithError(globals, key.ptr()) : nullptr;
  if (module.is(last_name)) return last;
  if (!module.is_valid() || !PyUnicode_CheckExact(module.ptr())) return Caller::plain;
  nb::object name = nb::borrow(module);
  if (PyDict_GetItem(known.ptr(), name.ptr()) == nullptr) known[name] = hook("kind_of_caller")(name);
  last = nb::cast<Caller>(known[name]);
  has_met_standard_caller |= last == Caller::standard;
  std::exchange(last_name, name.release()).dec_ref();
  return last;
}

bool is_in_array_method() {
  static const nb::handle name = PyUnicode_InternFromString("co_name");
  static const nb::handle wanted = PyUnicode_InternFromString("__array__");
  static nb::handle last_other;
  PyFrameObject* frame = PyEval_GetFrame();
  if (frame == nullptr) return false;
  nb::object code = checked(PyFrame_GetCode(frame));
  if (code.is(last_other)) return false;
  if (nb::getattr(code, name).is(wanted)) return true;
  std::exchange(last_other, code.release()).dec_ref();
  return false;
}

nb::object as_numpys(nb::handle result) {
  if (is_sequence(result)) return map_items(result, as_numpys);
  if (array_or_selection_in(result) == nullptr || has_remote(result)) return {};
  const Array& array = *array_in(result);
  return to_numpy(array, array.geometry, Access::may_write);
}

nb::object as_array(nb::handle scalar) {
  if (type_of_scalar(scalar) == no_type) return {};
  nb::object made = adopt(as_numpy(checked(PyArray_FromScalar(scalar.ptr(), nullptr))));
  array_in(made)->is_scalar = true;
  return made;
}

void adapt_to_caller(nb::object& result) {
  const Caller caller = current_caller();
  if (caller == Caller::plain) return;
  nb::object adapted = caller != Caller::standard ? as_numpys(result)
                       : is_sequence(result)      ? map_items(result, as_array)
                                                  : as_array(result);
  if (adapted.is_valid()) result = std::move(adapted);
}

}  // namespace kfuse::python::arrays
