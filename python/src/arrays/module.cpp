// What the package's Python code has of the arrays. See python/kfuse/array_api.

#include "python/src/arrays/callers.hpp"
#include "python/src/arrays/capture.hpp"
#include "python/src/arrays/function.hpp"
#include "python/src/arrays/recording.hpp"

namespace kfuse::python {
namespace arrays {
namespace {

Anything as_anything(nb::object object) { return nb::steal<Anything>(object.release()); }

Anything set_up(const Engine& engine, const Anything& metaclass) {
  set_up_numpy(engine);
  Slots slots;
  add_attributes(slots);
  add_indexing(slots);
  add_operators(slots);
  slots.emplace_back();
  PyType_Spec spec{"kfuse.array_api.ndarray", sizeof(Array), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots.data()};
  nb::object type = checked(PyType_FromSpec(&spec));
  // Only what stands for a scalar can be hashed, so the class says that its instances cannot.
  checked(PyObject_GenericGetDict(type.ptr(), nullptr))["__hash__"] = nb::none();
  PyType_Modified(reinterpret_cast<PyTypeObject*>(type.ptr()));
  // A spec can name a metaclass only from Python 3.12 on, and then none that has `__new__`.
  Py_SET_TYPE(type.ptr(), reinterpret_cast<PyTypeObject*>(metaclass.inc_ref().ptr()));
  shared->array_type = reinterpret_cast<PyTypeObject*>(type.inc_ref().ptr());
  return as_anything(std::move(type));
}

Anything in_numpy(const Anything& function, const nb::tuple& arguments, const nb::dict& keywords,
                  Py_ssize_t reads) {
  std::vector<PyObject*> items;
  for (const nb::handle item : arguments) items.push_back(item.ptr());
  for (const auto [name, value] : keywords) items.push_back(value.ptr());
  const nb::tuple names(keywords.keys());
  const Arguments given{items.data(), std::ssize(arguments), names.empty() ? nullptr : names.ptr()};
  return as_anything(call_numpy(function, given, {.reads = reads, .returns_given = true}));
}

Anything export_array(const Anything& x, bool pins, bool is_new) {
  const Array& array = expect_array(x);
  nb::object theirs = to_numpy(array, array.geometry, Access::may_write, is_new);
  if (pins) array.storage().pin();
  return as_anything(std::move(theirs));
}

/// The other is a view of it.
void become(const Anything& x, const Anything& view) {
  Array& array = expect_array(x);
  const Array& other = expect_array(view);
  if (array.owner != other.owner) fail_with(PyExc_ValueError, "an array cannot change its memory");
  ++array.storage().reshapes;
  array.geometry = other.geometry;
  array.is_writable = other.is_writable;
}

/// For `resize`. Returns false if anything else can see the old memory.
bool replace_memory(const Anything& x, const Anything& theirs) {
  Array& array = expect_array(x);
  if (array.owner != &array || array.own.views > 0 || array.own.is_shared() ||
      array.own.is_remote() || !is_numpys(theirs))
    return false;
  refuse_if_closed_over(array);
  array.own.release();
  array.geometry = geometry_at(as_numpy(theirs), PyArray_BYTES(as_numpy(theirs)));
  array.geometry.offset = array.own.hold(as_numpy(theirs));
  return true;
}

/// Its values and its mask, each of the shape that it was taken from. None for any other array.
Anything parts_of_selection(const Anything& x) {
  const Array* array = operand_in(x);
  if (array == nullptr || !array->selection) return as_anything(nb::none());
  const Selection selection = *array->selection;
  return as_anything(nb::make_tuple(new_pending(unshared(selection.values)),
                                    new_pending(unshared(selection.mask))));
}

/// Whether each array in some lists and tuples is in row-major order, gaps apart, and there is no
/// string that might ask for another.
bool are_plainly_ordered(nb::handle item) {
  if (PyList_CheckExact(item.ptr()) || PyTuple_CheckExact(item.ptr()))
    return std::all_of(item.begin(), item.end(), are_plainly_ordered);  // NOLINT(*-use-ranges)
  const Array* array = array_in(item);
  if (array == nullptr)
    return !PyUnicode_Check(item.ptr()) &&
           (!is_numpys(item) || PyArray_IS_C_CONTIGUOUS(as_numpy(item)));
  const Geometry& view = array->geometry;
  return view.is_row_major() && (view.shape.size() < 2 || view == view.without_repeats());
}

Anything from_tensor(Tensor& x, bool is_foreign) {
  if (!is_foreign) return as_anything(new_pending(unshared(std::move(x))));
  nb::object made = new_array();
  Array& array = *array_or_selection_in(made);
  array.geometry = array.own.hold_foreign(x);
  return as_anything(std::move(made));
}

/// With `is_written`, it is on the array's own memory, which an export of it then shares.
Tensor tensor_of(const Anything& x, bool is_written) {
  const nb::object ours = as_ours_or_fail(x);
  const Array& array = *array_in(ours);
  if (!is_written) return Recording(array.storage().device()).read(array);
  array.storage().settle();
  return array.storage().read(array.geometry);
}

}  // namespace
}  // namespace arrays

bool is_array(nb::handle object) {
  return arrays::shared != nullptr && arrays::array_or_selection_in(object) != nullptr;
}

Tensor pending_value_of(nb::handle object, bool evaluates) {
  using namespace arrays;
  const Array& array = evaluates ? *array_in(object) : *array_or_selection_in(object);
  return array.selection ? array.selection->values : array.storage().pending_value();
}

void bind_arrays(nb::module_& module) {
  using namespace arrays;
  bind_functions(module);
  bind_replay(module);
  bind_array_gradients(module);
  nb::enum_<Caller>(module, "_Caller")
      .value("plain", Caller::plain)
      .value("compiled", Caller::compiled)
      .value("converting", Caller::converting)
      .value("standard", Caller::standard)
      .value("abstract", Caller::abstract);
  module.def("_set_up_arrays", set_up);
  module.def("_is_array", [](const Anything& x) { return is_array(x); }, nb::arg().none());
  module.def("_set_least_recorded",
             [](std::int64_t count) { return std::exchange(shared->least_recorded, count); });
  module.def("_apply",
             [](const Anything& op, const nb::args& arguments, const nb::kwargs& keywords) {
               return as_anything(apply_op(op, arguments, keywords));
             });
  module.def("_cast", [](Tensor x, DType dtype) { return cast(std::move(x), type_of(dtype)); });
  module.def("_casts_like_numpy",
             [](DType from, DType to) { return casts_like_numpy(type_of(from), type_of(to)); });
  module.def("_view", [](const Anything& function, const Anything& x, const nb::args& arguments,
                         const nb::kwargs& keywords) {
    return as_anything(call_for_views(function, expect_array(x), arguments, keywords));
  });
  module.def("_in_numpy", in_numpy);
  module.def("_adopt", [](const Anything& theirs) {
    return is_numpys(theirs) && can_adopt(as_numpy(theirs)) ? as_anything(adopt(as_numpy(theirs)))
                                                            : theirs;
  });
  module.def("_export", export_array, "x"_a, "pins"_a = false, "is_new"_a = true);
  module.def("_become", become);
  module.def("_are_plainly_ordered", [](const Anything& x) { return are_plainly_ordered(x); });
  module.def("_replace_memory", replace_memory);
  module.def("_selected", parts_of_selection);
  module.def("_from_tensor", from_tensor, "x"_a, "is_foreign"_a = false);
  module.def("_tensor_of", tensor_of, "x"_a, "is_written"_a = false);
  module.def("_is_remote", [](const Anything& x) { return has_remote(x); }, nb::arg().none());
  module.def("_is_in_memory", [](const Anything& x) {
    const Array* array = array_or_selection_in(x);
    return array == nullptr ||
           !(has_remote(x) || array->selection || array->storage().is_pending());
  });
  module.def("_is_scalar", [](const Anything& x) { return expect_array(x).is_scalar; });
  module.def("_set_scalar",
             [](const Anything& x, bool is_scalar) { expect_array(x).is_scalar = is_scalar; });
  module.def("_set_writable", [](const Anything& x, bool is_writable) {
    expect_array(x).is_writable = is_writable;
  });
  module.def("_owns_data", [](const Anything& x) {
    const Array& array = expect_array(x);
    return array.owner == &array && array.owns_data;
  });
  module.def("_iteration_order", [](const Anything& x) {
    return to_tuple(memory_order({&expect_array(x).geometry, 1}));
  });
  module.def("_have_one_storage", [](const Anything& a, const Anything& b) {
    return expect_array(a).owner == expect_array(b).owner;
  });
}

}  // namespace kfuse::python
