#include "python/src/arrays/function.hpp"

#include "python/src/arrays/aligned.hpp"
#include "python/src/arrays/callers.hpp"
#include "python/src/arrays/capture.hpp"
#include "python/src/arrays/elementwise.hpp"
#include "python/src/arrays/recording.hpp"
#include "python/src/arrays/shortcuts.hpp"

#include <structmember.h>

#include <chrono>
#include <map>

namespace kfuse::python::arrays {
namespace {

// These are recorded by Python's code, which takes several times as long as an operator.
constexpr double slowness = 8;

/// Besides an argument that is remote, what makes a call worth recording.
enum class When : std::uint8_t {
  remote,     ///< Nothing.
  capturing,  ///< That it is made in a capture.
  pending,    ///< An argument that is.
  large,      ///< That, or a large one.
  huge,       ///< The same, for what NumPy does at the speed of memory.
  reduction,  ///< As `large` if it has an axis, and otherwise as `huge`.
  product,    ///< One that is pending, or the product of their sizes.
  extents,    ///< A large shape among the arguments.
};

bool converts(Shortcut shortcut) {
  return shortcut == Shortcut::asarray || shortcut == Shortcut::array;
}

struct Tally {
  std::int64_t calls = 0;
  double seconds = 0;
};
std::map<std::string, Tally> tallies;

struct FunctionHead {
  PyObject head;
  vectorcallfunc call;
  PyObject* dict = nullptr;
};

struct Standing : FunctionHead {
  nb::object theirs;
  nb::object record;  ///< Null, or it gives NotImplemented where NumPy had better.
  When when = When::remote;
  Use use;
  Shortcut shortcut = Shortcut::none;
  Tally* tally = nullptr;
  bool counts_all = false;  ///< And not only what was worth recording.
  Ufunc* ufunc = nullptr;
};

// Methods bind, and functions do not.
std::array<PyTypeObject*, 2> function_types = {};

Standing& standing(PyObject* object) {
  return *static_cast<Standing*>(reinterpret_cast<FunctionHead*>(object));
}

struct Survey {
  void add(nb::handle item, int depth = 0) {
    if (const Array* array = operand_in(item)) {
      if (const Selection* selection = array->selection.get()) {
        is_pending = true;
        is_remote |= selection->values.device() != Device::cpu() || Captures::current() != 0;
        return;
      }
      is_remote |= array->storage().is_remote();
      may_change = may_change || is_closed_over(*array);
      is_pending = is_pending || array->storage().stays_lazy(array->geometry);
      add_size(array->geometry.size());
    } else if (is_numpys(item)) {
      may_change = true;
      add_size(PyArray_SIZE(as_numpy(item)));
    } else if (depth < 2 && (PyTuple_CheckExact(item.ptr()) || PyList_CheckExact(item.ptr()))) {
      const auto item_at = PyList_CheckExact(item.ptr()) ? PyList_GetItem : PyTuple_GetItem;
      // A longer list is NumPy's, unless it has to be recorded.
      const Py_ssize_t most = Captures::current() != 0 ? PY_SSIZE_T_MAX : 64;
      for (Py_ssize_t i = 0; i < std::min(Py_SIZE(item.ptr()), most); ++i)
        add(item_at(item.ptr(), i), depth + 1);
    }
  }
  void add_size(std::int64_t size) {
    largest = std::max(largest, static_cast<double>(size));
    product *= static_cast<double>(size);
  }

  bool is_remote = false;
  bool is_pending = false;
  bool may_change = false;  ///< Between the replays of a capture.
  double largest = 0;
  double product = 1;
};

double extent_of(PyObject* item) {
  if (PyLong_CheckExact(item)) {
    int overflow = 0;
    return static_cast<double>(PyLong_AsLongAndOverflow(item, &overflow));
  }
  double product = PyTuple_CheckExact(item) ? 1 : 0;
  for (Py_ssize_t i = 0; product > 0 && i < Py_SIZE(item); ++i) {
    PyObject* each = PyTuple_GetItem(item, i);
    product *= PyLong_CheckExact(each) ? extent_of(each) : 0;
  }
  return product;
}

/// Going by the sizes and the shapes that it is given.
bool may_make_much(const Arguments& arguments) {
  const auto is_large = [](PyObject* item) {
    const Array* array = array_or_selection_in(item);
    const double size = array != nullptr  ? static_cast<double>(array->geometry.size())
                        : is_numpys(item) ? static_cast<double>(PyArray_SIZE(as_numpy(item)))
                                          : extent_of(item);
    return size >= static_cast<double>(shared->least_recorded);
  };
  return std::any_of(arguments.items, arguments.items + arguments.total(), is_large);
}

bool is_worth_recording(const Standing& function, const Arguments& arguments) {
  if (function.when == When::capturing) return is_for_replay();
  Survey survey;
  for (Py_ssize_t i = 0, total = arguments.total(); i < total; ++i) survey.add(arguments.items[i]);
  if (survey.is_remote) return function.when == When::pending || !must_run_in_numpy(true);
  // A constant that is made in a capture may outlive it.
  if (Captures::current() != 0 && !survey.may_change) return false;
  const auto least = static_cast<double>(shared->least_recorded);
  bool is_worth = false;
  switch (function.when) {
    case When::pending: return survey.is_pending;
    case When::large:
    case When::huge:
    case When::reduction: {
      const bool is_quick = function.when == When::huge ||
                            (function.when == When::reduction && arguments.total() == 1);
      is_worth = survey.largest >= (is_quick ? 4 : 1) * slowness * least;
      break;
    }
    case When::product: is_worth = survey.product >= 2 * least; break;
    case When::extents:
      for (Py_ssize_t i = 0; i < std::min<Py_ssize_t>(arguments.count, 2); ++i)
        is_worth |= extent_of(arguments.items[i]) >= slowness * least;
      break;
    default: return false;
  }
  return (is_worth || survey.is_pending) && !must_run_in_numpy(false);
}

/// Null unless it has a native way.
nb::object call_natively(const Standing& function, const Arguments& arguments) {
  if (function.ufunc != nullptr) return call_elementwise(*function.ufunc, arguments);
  if (function.shortcut == Shortcut::none) return {};
  nb::object result = take_shortcut(function.shortcut, arguments);
  if (result.is_valid() || !converts(function.shortcut) || arguments.count == 0) return result;
  const nb::handle first = arguments.items[0];
  if (array_or_selection_in(first) != nullptr || PyList_Check(first.ptr()) ||
      PyTuple_Check(first.ptr()) || PyArray_Check(first.ptr()) || is_number(first) ||
      !nb::hasattr(first, "__dlpack__"))
    return {};
  // Another library's tensor may be on a GPU.
  const nb::object made = function.record(*arguments.positional(), **arguments.keywords());
  return made.is(nb::handle(Py_NotImplemented)) ? nb::object() : made;
}

nb::object call_standing(PyObject* self, const Arguments& arguments) {
  const Standing& function = standing(self);
  if (arguments.names != nullptr && arguments.keyword("device") != nullptr) {
    return hook("on_device")(nb::handle(self), arguments.positional(), arguments.keywords());
  }
  if (nb::object result = call_natively(function, arguments); result.is_valid()) return result;
  const bool is_worth = function.record.is_valid() && is_worth_recording(function, arguments);
  if (is_worth) {
    nb::object result = call_out([&] {
      return PyObject_Vectorcall(function.record.ptr(), arguments.items,
                                 static_cast<std::size_t>(arguments.count), arguments.names);
    });
    if (!result.is(nb::handle(Py_NotImplemented))) return result;
  }
  std::optional<AllocatingAligned> aligned;
  if ((function.use.creates || function.counts_all) && may_make_much(arguments)) aligned.emplace();
  if (function.tally == nullptr || !(is_worth || function.counts_all))
    return call_numpy(function.theirs, arguments, function.use);
  const auto start = std::chrono::steady_clock::now();
  nb::object result = call_numpy(function.theirs, arguments, function.use);
  ++function.tally->calls;
  function.tally->seconds +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

PyObject* vectorcall(PyObject* self, PyObject* const* items, std::size_t count,
                     PyObject* names) noexcept {
  return answer([&] {
    nb::object result = call_standing(self, {items, PyVectorcall_NARGS(count), names});
    if (!converts(standing(self).shortcut) || !is_in_array_method()) return result;
    const nb::object theirs = as_numpys(result);
    return theirs.is_valid() ? theirs : result;
  });
}

void free_function(PyObject* self) noexcept {
  PyTypeObject* type = Py_TYPE(self);
  Py_XDECREF(standing(self).dict);
  standing(self).~Standing();
  PyObject_Free(self);
  Py_DECREF(reinterpret_cast<PyObject*>(type));
}

PyObject* bind_method(PyObject* self, PyObject* array, PyObject* /*type*/) noexcept {
  return guarded<PyObject*>(nullptr, [&] {
    static const nb::handle method =
        nb::object(nb::module_::import_("types").attr("MethodType")).release();
    return array == nullptr || array == Py_None
               ? Py_NewRef(self)
               : method(nb::handle(self), nb::handle(array)).release().ptr();
  });
}

/// `isinstance` goes by this too.
PyObject* class_of_function(PyObject* self, void* /*closure*/) noexcept {
  const nb::handle theirs = standing(self).theirs.type();
  return Py_NewRef(theirs.is(nb::handle(&PyUFunc_Type)) ? theirs.ptr()
                                                        : nb::handle(self).type().ptr());
}

PyTypeObject* make_function_type(bool binds) {
  static std::array members = {
      PyMemberDef{"__vectorcalloffset__", T_PYSSIZET, offsetof(FunctionHead, call), READONLY},
      PyMemberDef{"__dictoffset__", T_PYSSIZET, offsetof(FunctionHead, dict), READONLY},
      PyMemberDef{}};
  static std::array attributes = {
      PyGetSetDef{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict},
      PyGetSetDef{"__class__", class_of_function}, PyGetSetDef{}};
  Slots slots = {slot(Py_tp_dealloc, free_function), slot(Py_tp_call, PyVectorcall_Call),
                 slot(Py_tp_members, members.data()), slot(Py_tp_getset, attributes.data())};
  if (binds) slots.push_back(slot(Py_tp_descr_get, bind_method));
  slots.emplace_back();
  const auto flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL |
                     Py_TPFLAGS_DISALLOW_INSTANTIATION | (binds ? Py_TPFLAGS_METHOD_DESCRIPTOR : 0);
  PyType_Spec spec{binds ? "kfuse.array_api.method" : "kfuse.array_api.function", sizeof(Standing),
                   0, static_cast<unsigned>(flags), slots.data()};
  return reinterpret_cast<PyTypeObject*>(checked(PyType_FromSpec(&spec)).release().ptr());
}

Anything make_function(const Anything& theirs, const Anything& record, When when, Py_ssize_t reads,
                       bool writes_first, bool changes_lists, bool creates, Shortcut shortcut,
                       const std::string& tally, bool counts_all, bool binds,
                       const std::optional<std::string>& op) {
  void* memory = PyObject_Malloc(sizeof(Standing));
  if (memory == nullptr) throw std::bad_alloc();
  auto* function = new (memory) Standing;
  auto made = nb::steal<Anything>(PyObject_Init(&function->head, function_types[binds ? 1 : 0]));
  function->call = vectorcall;
  function->theirs = theirs;
  if (!record.is_none()) function->record = record;
  function->when = when;
  function->use = {reads, writes_first, changes_lists, !converts(shortcut),
                   creates || converts(shortcut)};
  function->shortcut = shortcut;
  function->tally = tally.empty() ? nullptr : &tallies[tally];
  function->counts_all = counts_all;
  if (op) function->ufunc = &Ufunc::add(theirs, *op);
  return made;
}

nb::list take_tallies(bool reset) {
  nb::list rows;
  for (auto& [name, tally] : tallies) {
    if (tally.calls > 0) rows.append(nb::make_tuple(name, tally.calls, tally.seconds));
    if (reset) tally = {};
  }
  return rows;
}

}  // namespace

nb::handle numpys_function_in(nb::handle object) {
  return Py_TYPE(object.ptr()) == function_types[0] ? standing(object.ptr()).theirs : nb::handle();
}

bool has_remote(nb::handle item) {
  Survey survey;
  survey.add(item);
  return survey.is_remote;
}

void bind_functions(nb::module_& module) {
  function_types = {make_function_type(false), make_function_type(true)};
  nb::enum_<When>(module, "_When")
      .value("remote", When::remote)
      .value("capturing", When::capturing)
      .value("pending", When::pending)
      .value("large", When::large)
      .value("huge", When::huge)
      .value("reduction", When::reduction)
      .value("product", When::product)
      .value("extents", When::extents);
  nb::enum_<Shortcut>(module, "_Shortcut")
      .value("none", Shortcut::none)
      .value("asarray", Shortcut::asarray)
      .value("array", Shortcut::array)
      .value("copy", Shortcut::copy)
      .value("reshape", Shortcut::reshape)
      .value("ravel", Shortcut::ravel)
      .value("transpose", Shortcut::transpose)
      .value("zeros", Shortcut::zeros)
      .value("dot", Shortcut::dot)
      .value("matmul", Shortcut::matmul);
  module.def("_function", make_function, "theirs"_a, "record"_a.none() = nb::none(), nb::kw_only(),
             "when"_a = When::large, "reads"_a = 0, "writes_first"_a = false,
             "changes_lists"_a = false, "creates"_a = false, "shortcut"_a = Shortcut::none,
             "tally"_a = "", "counts_all"_a = false, "binds"_a = false, "op"_a = nb::none());
  module.def("_numpys_function", [](const Anything& function) {
    return nb::borrow<Anything>(standing(function.ptr()).theirs);
  });
  module.def("_tallies", take_tallies);
  module.def("_count", [](const std::string& name, double seconds) {
    ++tallies[name].calls;
    tallies[name].seconds += seconds;
  });
}

}  // namespace kfuse::python::arrays
