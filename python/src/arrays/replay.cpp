// A compiled function of arrays. It is a program of tensors, whose last results are the new values
// of the arguments that it writes.

#include "python/src/arrays/callers.hpp"
#include "python/src/arrays/capture.hpp"
#include "python/src/arrays/recording.hpp"
#include "python/src/guards.hpp"

#include <kfuse/detail/python.hpp>

#include <set>

namespace kfuse::python::arrays {
namespace {

constexpr std::int64_t most_copied_bytes = 1 << 20;

/// The way back, for a scalar.
nb::object as_given(nb::handle x) {
  const Array* array = array_in(x);
  const bool was_scalar = array != nullptr && array->is_scalar && !array->storage().is_remote();
  return was_scalar ? scalar_at(*array, 0) : nb::borrow(x);
}

/// What one capture serves.
struct Form {
  explicit Form(const Array& x)
      : shape(x.geometry.shape),
        order(memory_order({&x.geometry, 1})),
        type(x.geometry.type),
        device(x.storage().device()),
        is_scalar(x.is_scalar),
        is_dense(x.geometry.is_dense() || x.geometry.permuted(order).is_dense()) {}

  bool operator==(const Form&) const = default;

  /// The array whose tensor, in the order of its memory, this is.
  [[nodiscard]] nb::object make(Tensor value) const {
    nb::object made = new_pending(std::move(value));
    Array& array = *array_in(made);
    if (shape.size() > 1) array.geometry = array.geometry.permuted(inverse_of(order));
    array.geometry.type = type;
    array.is_scalar = is_scalar;
    return made;
  }

  Shape shape;
  Dims order;
  Type type;
  Device device;
  bool is_scalar;
  bool is_dense;
};

struct Leaves {
  /// Returns false if it is no array.
  bool add(nb::handle item) {
    given.push_back(item);
    ours.push_back(as_ours(item));
    has_ours |= ours.back().is(item) && as_given(item).is(item);
    return ours.back().is_valid();
  }
  const Array& operator[](std::size_t i) const { return *array_or_selection_in(ours[i]); }

  std::vector<nb::handle> given;
  std::vector<nb::object> ours;
  bool has_ours = false;
};

Leaves leaves_of(const nb::list& items) {
  Leaves leaves;
  for (const nb::handle item : items) {
    if (!leaves.add(item)) as_ours_or_fail(item);
  }
  return leaves;
}

bool overlap(const Storage& a, const Storage& b) {
  if (&a == &b || a.data() == nullptr || b.data() == nullptr) return &a == &b;
  return number_of(a.data()) < number_of(b.data() + b.bytes()) &&
         number_of(b.data()) < number_of(a.data() + a.bytes());
}

struct Addresses {
  std::uintptr_t first;
  std::uintptr_t end;
};

bool overlap(const Storage& a, Addresses b) {
  const std::uintptr_t first = number_of(a.data());
  return first != 0 && first < b.end && b.first < first + static_cast<std::uintptr_t>(a.bytes());
}

void write_back(const Array& to, const Geometry& view, Tensor value) {
  Storage& storage = to.storage();
  if (storage.is_remote() ||
      (storage.may_defer(view) && view.size() * view.itemsize() == storage.bytes())) {
    std::ignore = unlocked(&Tensor::memory, value);  // It reports any bad index.
    storage.write(view, std::move(value));
    return;
  }
  const nb::object from = read_only_numpy(value);
  const nb::object into = to_numpy(to, view, Access::writes);
  if (or_wait_for_exit([&] { return PyArray_CopyInto(as_numpy(into), as_numpy(from)); }) < 0)
    throw nb::python_error();
}

class ArrayProgram {
 public:
  /// `function` takes and returns a list of arrays.
  ArrayProgram(const nb::list& examples, const Function& function)
      : program_(capture(leaves_of(examples), function)) {}

  /// Whether something that it closes over has changed since.
  [[nodiscard]] bool is_stale() const {
    is_stale_ = is_stale_ || !std::ranges::all_of(guards_, &Guard::holds);
    return is_stale_;
  }

  /// A replay makes all of an argument anew, though the function writes only a little of it.
  [[nodiscard]] bool copies_much() const { return copies_much_; }

  /// The function can read this memory by itself, so a replay must not write to it as an argument.
  void spare(std::uintptr_t first, std::uintptr_t end) { spared_.push_back({first, end}); }

  [[nodiscard]] bool takes(const Leaves& arguments) const {
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (Form(arguments[i]) != inputs_[i]) return false;
    }
    return true;
  }

  /// A tuple. None if only the function itself will do.
  [[nodiscard]] Anything run(const Leaves& arguments) const {
    if (!can_replay(arguments)) return nb::borrow<Anything>(Py_None);
    Program::Tensors values = tensors_of(arguments);
    values = unlocked([&] {
      if (!std::ranges::all_of(values, &Tensor::is_evaluated)) engine().eval(values);
      Program::Tensors results = program_.run(std::move(values));
      for (Tensor& result : results) {
        if (!is_unshared(result)) result = result.copy();
      }
      return results;
    });
    auto next = values.begin();
    auto results = nb::steal<Anything>(checked(PyTuple_New(std::ssize(results_))).release());
    for (Py_ssize_t i = 0; const Result& result : results_) {
      nb::object made = result.argument
                            ? part_of(arguments, *result.argument, result)
                            : new_result(result, std::move(*next++), arguments.has_ours);
      PyTuple_SetItem(results.ptr(), i++, made.release().ptr());
    }
    for (const std::size_t i : written_)
      write_back(arguments[i], arguments[i].geometry.permuted(inputs_[i].order),
                 std::move(*next++));
    return results;
  }

 private:
  struct Result {
    Form form;
    bool is_writable;
    std::optional<std::size_t> argument = std::nullopt;  ///< That it is...
    std::optional<Geometry> view = std::nullopt;         ///< ...or is this view of.
  };

  [[nodiscard]] bool can_replay(const Leaves& arguments) const {
    for (const std::size_t i : written_) {
      const Storage& storage = arguments[i].storage();
      if (!arguments[i].is_writable || arguments[i].geometry.may_repeat()) return false;
      for (std::size_t other = 0; other < inputs_.size(); ++other) {
        if (other != i && overlap(storage, arguments[other].storage())) return false;
      }
      if (std::ranges::any_of(guards_,
                              [&](const Guard& x) { return overlap(storage, x.storage()); }))
        return false;
      if (std::ranges::any_of(spared_, [&](Addresses x) { return overlap(storage, x); }))
        return false;
    }
    return !has_aliases_ && !acts_on_float_errors();
  }

  [[nodiscard]] Program::Tensors tensors_of(const Leaves& arguments) const {
    Program::Tensors tensors;
    tensors.reserve(inputs_.size());
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const Array& x = arguments[i];
      Tensor value = x.storage().read(
          x.geometry.shape.size() > 1 ? x.geometry.permuted(inputs_[i].order) : x.geometry);
      // A scalar serves any device.
      tensors.push_back(x.is_scalar && value.device() != device_
                            ? unlocked(&Tensor::to_device, value, device_)
                            : std::move(value));
    }
    return tensors;
  }

  static nb::object part_of(const Leaves& arguments, std::size_t i, const Result& result) {
    if (!result.view) return as_given(arguments.given[i]);
    Geometry view = *result.view;
    view.offset += arguments[i].geometry.offset;
    const nb::object made = new_view(arguments[i], view);
    Array& array = *array_in(made);
    array.is_writable &= result.is_writable;
    return arguments.has_ours ? made : to_numpy(array, view, Access::may_write, true);
  }

  static nb::object new_result(const Result& result, Tensor value, bool is_ours) {
    nb::object made = result.form.make(std::move(value));
    Array& array = *array_in(made);
    array.is_writable = result.is_writable;
    if (array.storage().is_remote()) return made;
    array.storage().take_computed();
    if (array.is_scalar) return scalar_at(array, 0);
    return is_ours ? made : to_numpy(array, array.geometry, Access::may_write);
  }

  void note_result(const Array& x, const nb::list& stand_ins, Program::Tensors& outputs) {
    Result& result = results_.emplace_back(Form(x), x.is_writable);
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const Array& argument = *array_in(stand_ins[i]);
      if (x.owner != &argument || (x.is_scalar && &x != &argument)) continue;
      result.argument = i;
      if (&x == &argument) return;
      result.view = x.geometry;
      has_aliases_ |= !inputs_[i].is_dense;
      return;
    }
    has_aliases_ |= x.storage().is_outside_capture();
    outputs.push_back(
        Recording(x.storage().device()).read(x, x.geometry.permuted(result.form.order)));
  }

  Program capture(const Leaves& examples, const Function& function) {
    for (std::size_t i = 0; i < examples.ours.size(); ++i) {
      inputs_.emplace_back(examples[i]);
      if (device_ == Device::cpu()) device_ = inputs_.back().device;
    }
    const auto record = [&](const Program::Tensors& inputs) {
      CaptureScope scope;
      nb::list stand_ins;
      std::vector<std::uint64_t> versions;
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        stand_ins.append(inputs_[i].make(inputs[i]));
        versions.push_back(array_in(stand_ins[i])->own.version());
      }
      Program::Tensors outputs;
      std::set<const Array*> owners;
      for (const nb::handle result : nb::list(function(stand_ins))) {
        const nb::object ours = as_ours_or_fail(result);
        const Array& x = *array_in(ours);
        note_result(x, stand_ins, outputs);
        has_aliases_ |= ours.is(result) && !x.is_scalar && !results_.back().argument &&
                        !owners.insert(x.owner).second;
      }
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        const Array& argument = *array_in(stand_ins[i]);
        has_aliases_ |= argument.own.reshapes > 0;
        if (argument.own.version() == versions[i]) continue;
        written_.push_back(i);
        const Storage& own = argument.own;
        copies_much_ |= own.bytes() > most_copied_bytes && own.bytes() > 16 * own.bytes_written;
        // A stand-in has no gaps, so its `ravel` is a view where the argument's would be a copy.
        has_aliases_ |= !inputs_[i].is_dense && argument.own.was_layout_seen;
        outputs.push_back(
            argument.storage().read(Geometry::dense(inputs[i].shape(), inputs_[i].type)));
      }
      guards_ = scope.take_guards();
      return outputs;
    };
    return {engine(), tensors_of(examples), record};
  }

  std::vector<Form> inputs_;
  Device device_ = Device::cpu();
  std::vector<Result> results_;
  std::vector<std::size_t> written_;
  mutable std::vector<Guard> guards_;
  std::vector<Addresses> spared_;
  bool has_aliases_ =
      false;  // Which arrays share memory matters, in a way that a replay would lose.
  bool copies_much_ = false;
  mutable bool is_stale_ = false;
  Program program_;  // Last, since capturing it fills in the others.
};

/// Equal for two arrays if one capture serves both.
nb::tuple signature_of_array(const Anything& given) {
  const Form x(*array_in(as_ours_or_fail(given)));
  return nb::make_tuple(to_tuple(x.shape), to_tuple(x.order), x.type,
                        static_cast<int>(x.device.kind), x.device.index, x.is_scalar, x.is_dense);
}

/// The base of a compiled function. A call that is like the last, with arguments and results that
/// are not nested, never reaches Python.
struct Dispatcher {
  nb::object program;
  nb::tuple arguments;  ///< With `...` for each array.
  nb::object guards;
  bool gives_one = false;
};

int traverse_dispatcher(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<Dispatcher>(self)->guards.ptr());
  return 0;
}

int clear_dispatcher(PyObject* self) {
  if (nb::inst_ready(self)) *nb::inst_ptr<Dispatcher>(self) = {};
  return 0;
}

nb::object try_replay(const Dispatcher& self, PyObject* arguments) {
  const auto given = nb::borrow<nb::tuple>(arguments);
  // Another thread may remember another call while this one runs.
  const Dispatcher last = self;  // NOLINT(performance-unnecessary-copy-initialization)
  if (given.size() != last.arguments.size()) return {};
  Leaves leaves;
  leaves.given.reserve(given.size());
  leaves.ours.reserve(given.size());
  for (Py_ssize_t i = 0; i < std::ssize(given); ++i) {
    PyObject* expected = PyTuple_GetItem(last.arguments.ptr(), i);
    PyObject* found = PyTuple_GetItem(given.ptr(), i);
    if (expected == Py_Ellipsis ? !leaves.add(found) : expected != found) return {};
  }
  const ArrayProgram& program = *nb::inst_ptr<ArrayProgram>(last.program);
  if (!program.takes(leaves) || !nb::inst_ptr<Guards>(last.guards)->first_change().is_none() ||
      program.is_stale())
    return {};
  const Anything results = program.run(leaves);
  if (results.is_none()) return {};
  return nb::borrow(last.gives_one ? PyTuple_GetItem(results.ptr(), 0) : results.ptr());
}

/// The type's own slot. Through a method, a call would take a tenth longer.
PyObject* dispatch(PyObject* self, PyObject* arguments, PyObject* keywords) noexcept {
  return guarded<PyObject*>(nullptr, [&] {
    const Dispatcher* dispatcher = nb::inst_ptr<Dispatcher>(self);
    const bool is_plain = keywords == nullptr || PyDict_Size(keywords) == 0;
    if (is_plain && nb::inst_ready(self) && dispatcher->program.is_valid() &&
        !kfuse::detail::is_capturing()) {
      if (nb::object result = try_replay(*dispatcher, arguments); result.is_valid())
        return result.release().ptr();
    }
    const nb::dict named = is_plain ? nb::dict() : nb::borrow<nb::dict>(keywords);
    return nb::handle(self).attr("_call")(nb::handle(arguments), named).release().ptr();
  });
}

}  // namespace

void bind_replay(nb::module_& module) {
  nb::class_<ArrayProgram>(module, "_ArrayProgram")
      .def(nb::init<const nb::list&, const Function&>())
      .def("is_stale", &ArrayProgram::is_stale)
      .def("copies_much", &ArrayProgram::copies_much)
      .def("spare", &ArrayProgram::spare)
      .def("run", [](const ArrayProgram& self, const nb::list& arguments) {
        return self.run(leaves_of(arguments));
      });
  static const std::array slots = {slot(Py_tp_call, dispatch),
                                   slot(Py_tp_traverse, traverse_dispatcher),
                                   slot(Py_tp_clear, clear_dispatcher), PyType_Slot{}};
  nb::class_<Dispatcher>(module, "_Dispatcher", nb::type_slots(slots.data()))
      .def(nb::init())
      .def("_remember",
           [](Dispatcher& self, nb::handle_t<ArrayProgram> program, const nb::tuple& arguments,
              nb::handle_t<Guards> guards, bool gives_one) {
             self = {nb::borrow(program), arguments, nb::borrow(guards), gives_one};
           })
      .def("_forget", [](Dispatcher& self) { self = {}; });
  module.def(
      "_scalar_as_array",
      [](const Anything& x) {
        const nb::object made = as_array(x);
        return made.is_valid() ? nb::borrow<Anything>(made) : x;
      },
      nb::arg().none());
  module.def("_signature_of_array", signature_of_array);
}

}  // namespace kfuse::python::arrays
