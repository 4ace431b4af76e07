#include "python/src/arrays/crossing.hpp"

#include "python/src/arrays/function.hpp"

namespace kfuse::python::arrays {
namespace {

// NumPy finds any that lie deeper for itself, by the buffer protocol.
constexpr int deepest_list = 3;

/// Its first few items take no allocation.
template <class T>
class Few {
 public:
  explicit Few(std::size_t most) {
    if (most > inside_.size()) outside_ = std::make_unique<T[]>(most);  // NOLINT(*-c-arrays)
  }
  T* data() { return outside_ ? outside_.get() : inside_.data(); }

 private:
  std::array<T, 4> inside_{};
  std::unique_ptr<T[]> outside_;  // NOLINT(*-c-arrays)
};

/// One of ours as NumPy got it.
struct Passed {
  nb::object ours;
  nb::object theirs;
  const char* origin = nullptr;

  [[nodiscard]] const Array& array() const { return *array_or_selection_in(ours); }
};

/// Null unless the result lies in that one's storage.
nb::object view_from(PyArrayObject* result, const Passed& passed) {
  const std::int64_t bytes = passed.array().storage().bytes();
  const auto offset =
      static_cast<std::int64_t>(number_of(PyArray_DATA(result)) - number_of(passed.origin));
  const bool is_inside = offset >= 0 && offset <= bytes;
  if (!is_inside && PyArray_SIZE(result) > 0) return {};
  const Geometry view = geometry_at(result, is_inside ? passed.origin : PyArray_BYTES(result));
  if (const auto [first, end] = view.bounds(); first < 0 || end > bytes) return {};
  nb::object made = new_view(passed.array(), view);
  array_or_selection_in(made)->is_writable = PyArray_ISWRITEABLE(result);
  return made;
}

class Crossing {
 public:
  Crossing(const Arguments& given, const Use& use) : given_(given), use_(use) {}

  /// Null if it stays as it is.
  nb::object forth(nb::handle item, Access access, int depth = 0) {
    if (const Array* array = array_in(item)) {
      const Storage& storage = array->storage();
      if (storage.is_remote() && !storage.is_captured()) return has_remote = true, nb::object();
      nb::object theirs = to_numpy(*array, array->geometry, access);
      (count_ < few_.size() ? few_[count_] : more_.emplace_back()) = {nb::borrow(item), theirs,
                                                                      storage.data()};
      ++count_;
      return theirs;
    }
    if (PyTuple_CheckExact(item.ptr()) || (PyList_CheckExact(item.ptr()) && !use_.changes_lists)) {
      if (depth == deepest_list) return {};
      return map_items(item, [&](nb::handle each) { return forth(each, access, depth + 1); });
    }
    if (item.is(reinterpret_cast<PyObject*>(shared->array_type)))
      return nb::borrow(reinterpret_cast<PyObject*>(&PyArray_Type));
    return nb::borrow(numpys_function_in(item));
  }

  /// Null if it stays as it is.
  nb::object back(nb::handle result, int depth = 0) {
    if (!is_numpys(result)) {
      if (depth == 2 || !is_sequence(result) || was_given(result)) return {};
      return map_items(result, [&](nb::handle each) { return back(each, depth + 1); });
    }
    for (std::size_t i = 0; i < count_; ++i) {
      if (passed(i).theirs.is(result)) return passed(i).ours;
    }
    PyArrayObject* array = as_numpy(result);
    if (!can_adopt(array) || (use_.returns_given && was_given(result))) return {};
    for (std::size_t i = 0; i < count_ && !PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA); ++i) {
      if (nb::object view = view_from(array, passed(i)); view.is_valid()) return view;
    }
    return PyArray_NDIM(array) > 0 || count_ > 0 || use_.creates ? adopt(array) : nb::object();
  }

  /// Call it once nothing else of the call is held. Whatever NumPy has kept may be written later.
  void finish() {
    for (std::size_t i = 0; i < count_; ++i) passed(i).theirs.reset();
    for (std::size_t i = 0; i < count_; ++i) {
      const Array& array = passed(i).array();
      if (array.storage().is_shared()) prepare(array, array.geometry, Access::may_write);
    }
  }

  bool has_remote = false;

 private:
  Passed& passed(std::size_t i) { return i < few_.size() ? few_[i] : more_[i - few_.size()]; }

  [[nodiscard]] bool was_given(nb::handle x) const {
    return std::ranges::any_of(
        std::span(given_.items, static_cast<std::size_t>(given_.total())), [&](PyObject* item) {
          return item == x.ptr() || (PyTuple_CheckExact(item) && Py_SIZE(item) == 1 &&
                                     PyTuple_GetItem(item, 0) == x.ptr());
        });
  }

  const Arguments& given_;
  const Use& use_;
  std::array<Passed, 3> few_;
  std::vector<Passed> more_;
  std::size_t count_ = 0;
};

}  // namespace

PyObject* Arguments::keyword(const char* name) const {
  for (Py_ssize_t i = count; i < total(); ++i) {
    if (PyUnicode_CompareWithASCIIString(PyTuple_GetItem(names, i - count), name) == 0)
      return items[i];
  }
  return nullptr;
}

nb::tuple Arguments::positional() const {
  auto made = nb::steal<nb::tuple>(checked(PyTuple_New(count)).release());
  for (Py_ssize_t i = 0; i < count; ++i) PyTuple_SetItem(made.ptr(), i, Py_NewRef(items[i]));
  return made;
}

nb::dict Arguments::keywords() const {
  nb::dict made;
  for (Py_ssize_t i = count; i < total(); ++i)
    made[PyTuple_GetItem(names, i - count)] = nb::handle(items[i]);
  return made;
}

nb::object call_numpy(nb::handle function, const Arguments& arguments, const Use& use) {
  Crossing crossing(arguments, use);
  nb::object result;
  {
    const Py_ssize_t total = arguments.total();
    Few<nb::object> held(static_cast<std::size_t>(total));
    Few<PyObject*> items(static_cast<std::size_t>(total));
    for (Py_ssize_t i = 0; i < total; ++i) {
      const Access access = i < std::min(use.reads, arguments.count) ? Access::reads
                            : i == 0 && use.writes_first             ? Access::writes
                                                                     : Access::may_write;
      held.data()[i] = crossing.forth(arguments.items[i], access);
      items.data()[i] = held.data()[i].is_valid() ? held.data()[i].ptr() : arguments.items[i];
    }
    if (crossing.has_remote) {
      return hook("off_device")(function, arguments.positional(), arguments.keywords(), use.reads);
    }
    result = call_out([&] {
      return PyObject_Vectorcall(function.ptr(), items.data(),
                                 static_cast<std::size_t>(arguments.count), arguments.names);
    });
  }
  if (nb::object ours = crossing.back(result); ours.is_valid()) result = std::move(ours);
  crossing.finish();
  return result;
}

nb::object call_for_views(nb::handle function, const Array& array, const nb::args& arguments,
                          const nb::kwargs& keywords) {
  Passed passed{nb::borrow(array.object())};
  passed.theirs = phantom_of(array, passed.origin);
  bool has_strayed = false;
  const auto back = [&](nb::handle result) -> nb::object {
    if (result.is(passed.theirs)) return passed.ours;
    const bool is_plain = is_numpys(result) && can_adopt(as_numpy(result));
    nb::object view = is_plain ? view_from(as_numpy(result), passed) : nb::object();
    has_strayed |= !view.is_valid() &&
                   (PyArray_Check(result.ptr()) || PyArray_IsScalar(result.ptr(), Generic));
    return view;
  };
  const nb::object result = function(passed.theirs, *arguments, **keywords);
  const nb::object ours = is_sequence(result) ? map_items(result, back) : back(result);
  if (has_strayed) return nb::borrow(Py_NotImplemented);
  return ours.is_valid() ? ours : result;
}

nb::handle operator_named(const char* name) {
  return nb::object(nb::module_::import_("operator").attr(name)).release();
}

}  // namespace kfuse::python::arrays
