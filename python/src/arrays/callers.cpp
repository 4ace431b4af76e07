#include "python/src/arrays/callers.hpp"

#include "python/src/arrays/function.hpp"

namespace kfuse::python::arrays {

namespace {

/// An array, which is only compared, and the place of a call in some code.
struct Asked {
  const Array* array = nullptr;
  PyObject* code = nullptr;
  long instruction = 0;

  bool operator==(const Asked&) const = default;
};
thread_local Asked asked;
bool was_ever_asked = false;

Asked asked_in(nb::handle frame, const Array& array) {
  return {&array, nb::object(frame.attr("f_code")).ptr(), nb::cast<long>(frame.attr("f_lasti"))};
}

}  // namespace

void note_abstract_check(const Array& array) {
  const nb::object outer =
      nb::handle(reinterpret_cast<PyObject*>(PyEval_GetFrame())).attr("f_back");
  if (outer.is_none()) return;
  // The code is held, so that no other can come to lie where it does.
  const Asked now = asked_in(outer, array);
  Py_INCREF(now.code);
  Py_XDECREF(std::exchange(asked, now).code);
  was_ever_asked = true;
}

bool takes_rows_for_values(const Array& array) {
  if (!was_ever_asked || asked.array != &array) return false;
  const nb::handle frame = reinterpret_cast<PyObject*>(PyEval_GetFrame());
  if (!frame.is_valid() || asked != asked_in(frame, array)) asked.array = nullptr;
  return asked.array != nullptr;
}

Caller current_caller() {
  static const nb::handle key = PyUnicode_InternFromString("__name__");
  static const nb::handle known = checked(PyDict_New()).release();
  static nb::handle last_name;
  static Caller last = Caller::plain;
  PyObject* globals = PyEval_GetGlobals();
  const nb::handle module =
      globals != nullptr ? PyDict_GetItemWithError(globals, key.ptr()) : nullptr;
  if (module.is(last_name)) return last;
  if (!module.is_valid() || !PyUnicode_CheckExact(module.ptr())) return Caller::plain;
  nb::object name = nb::borrow(module);
  if (PyDict_GetItem(known.ptr(), name.ptr()) == nullptr)
    known[name] = hook("kind_of_caller")(name);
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
  if (caller == Caller::plain || caller == Caller::abstract) return;
  nb::object adapted = caller != Caller::standard ? as_numpys(result)
                       : is_sequence(result)      ? map_items(result, as_array)
                                                  : as_array(result);
  if (adapted.is_valid()) result = std::move(adapted);
}

}  // namespace kfuse::python::arrays
