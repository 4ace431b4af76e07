#include "python/src/guards.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>

namespace kfuse::python {
namespace {

/// By identity, but numbers and strings by value.
bool is_same(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_Check(a)) {
    return std::bit_cast<std::uint64_t>(PyFloat_AsDouble(a)) ==
           std::bit_cast<std::uint64_t>(PyFloat_AsDouble(b));
  }
  return (PyLong_CheckExact(a) || PyUnicode_CheckExact(a) || PyBytes_CheckExact(a)) &&
         nb::handle(a).equal(nb::handle(b));
}

/// `found` is null if looking it up has raised, as for a missing attribute or an empty cell.
bool is_expected(const nb::object& found, PyObject* expected, PyObject* absent) {
  if (found.is_valid()) return is_same(found.ptr(), expected);
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
  PyErr_Clear();
  return expected == absent;
}

}  // namespace

Guards::Guards(nb::tuple guards) : guards_(std::move(guards)) {
  unpacked_.reserve(guards_.size());
  for (const nb::handle each : guards_) {
    const auto parts = nb::cast<nb::tuple>(each);
    Guard& guard = unpacked_.emplace_back(nb::cast<Check>(parts[0]), PyDict_Check(parts[1].ptr()),
                                          parts[0].ptr(), parts[1].ptr(), parts[2].ptr(),
                                          parts[3].ptr(), parts[4].ptr());
    if (guard.check != Check::contents) continue;
    for (const nb::handle item : nb::cast<nb::tuple>(parts[3]))
      guard.contents.push_back(item.ptr());
  }
}

bool Guards::Guard::has_contents() const {
  const bool is_plain_dict = PyDict_CheckExact(holder);  // An OrderedDict has an order of its own.
  if ((is_plain_dict ? PyDict_Size(holder) : PyObject_Size(holder)) != std::ssize(contents))
    return false;
  Py_ssize_t at = 0;
  if (is_plain_dict) {
    return std::ranges::all_of(contents, [&](PyObject* item) {
      PyObject* found = nullptr;
      return PyDict_Next(holder, &at, &found, nullptr) != 0 && is_same(found, item);
    });
  }
  if (PyList_CheckExact(holder)) {
    return std::ranges::all_of(
        contents, [&](PyObject* item) { return is_same(PyList_GetItem(holder, at++), item); });
  }
  auto next = contents.begin();
  for (const nb::handle found : nb::handle(holder)) {
    if (next == contents.end() || !is_same(found.ptr(), *next)) return false;
    ++next;
  }
  return true;
}

bool Guards::Guard::holds() const {
  switch (check) {
    case Check::item: {
      if (!is_dict) return is_expected(nb::steal(PyObject_GetItem(holder, key)), expected, absent);
      PyObject* found = PyDict_GetItemWithError(holder, key);  // A defaultdict makes no item.
      if (found == nullptr && PyErr_Occurred() != nullptr) throw nb::python_error();
      return is_same(found == nullptr ? absent : found, expected);
    }
    case Check::attribute:
      return is_expected(nb::steal(PyObject_GetAttr(holder, key)), expected, absent);
    case Check::contents: return has_contents();
    case Check::result: return is_same(nb::handle(holder)().ptr(), expected);
  }
  return false;
}

nb::object Guards::first_change() const {
  const auto failed = std::ranges::find_if_not(unpacked_, &Guard::holds);
  return failed == unpacked_.end() ? nb::none() : nb::borrow(failed->name);
}

int Guards::traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<Guards>(self)->guards_.ptr());
  return 0;
}

void bind_guards(nb::module_& module) {
  using Check = Guards::Check;
  nb::enum_<Check>(module, "_Check", nb::is_arithmetic())
      .value("item", Check::item)
      .value("attribute", Check::attribute)
      .value("contents", Check::contents)
      .value("result", Check::result);
  module.def("_checksum", [](std::uintptr_t first, std::uintptr_t end) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return XXH3_64bits(reinterpret_cast<const void*>(first), end - first);
  });
  static const std::array slots = {slot(Py_tp_traverse, Guards::traverse), PyType_Slot{}};
  nb::class_<Guards>(module, "_Guards", nb::type_slots(slots.data()))
      .def(nb::init<nb::tuple>())
      .def("first_change", &Guards::first_change, nb::sig("def first_change(self) -> str | None"));
}

}  // namespace kfuse::python
