// A compiled function of arrays. It is a program of tensors, whose last results are the new values
// of the arguments that it writes.

#include "python/src/arrays/array.hpp"

#include <kfuse/detail/python.hpp>

namespace kfuse::python::arrays {
namespace {

using Arrays = std::vector<const Array*>;

Arrays arrays_in(const nb::list& objects) {
  Arrays arrays;
  arrays.reserve(objects.size());
  for (const nb::handle object : objects) {
    arrays.push_back(array_in(object));
    if (arrays.back() != nullptr) continue;
    throw Error(ErrorCode::invalid_argument,
                "compile: a function of kfuse.array_api's arrays cannot take or return a " +
                    std::string(nb::type_name(object.type()).c_str()) +
                    ". Convert it with asarray.");
  }
  return arrays;
}

class ArrayProgram {
 public:
  /// `function` takes and returns a list of arrays.
  ArrayProgram(const nb::list& examples, const Function& function)
      : program_(capture(arrays_in(examples), function)) {}

  /// Whether an array that it closes over has been written since.
  [[nodiscard]] bool is_stale() const {
    for (const auto& [base, version] : guards_) {
      // Or the program would apply its patches in every run.
      is_stale_ |= base->version() != version || base->has_patches();
      base->commit();
    }
    return is_stale_ || kfuse::detail::has_overwritten_constant(program_);
  }

  [[nodiscard]] bool takes(const Arrays& arguments) const {
    return std::ranges::equal(arguments, inputs_, [](const Array* x, const Input& input) {
      return x != nullptr && x->shape() == input.shape && x->dtype() == input.dtype &&
             x->base->device == input.device && x->is_scalar == input.is_scalar;
    });
  }

  /// A tuple. None if it writes an argument that shares a base with something else that it reads.
  [[nodiscard]] Anything run(const Arrays& arguments) const {
    for (const std::size_t i : written_) {
      const auto is_same = [&](const Array* other) { return other->base == arguments[i]->base; };
      if (std::ranges::count_if(arguments, is_same) > 1 ||
          std::ranges::count(guards_, arguments[i]->base, &CaptureScope::Guard::first) > 0)
        return nb::borrow<Anything>(Py_None);
    }
    Program::Tensors values = tensors_of(arguments);
    values = unlocked([&] {
      if (!std::ranges::all_of(values, &Tensor::is_evaluated)) numpy().engine.eval(values);
      return program_.run(std::move(values));
    });
    auto next = values.begin();
    auto results = nb::steal<Anything>(PyTuple_New(std::ssize(results_)));
    for (Py_ssize_t i = 0; const auto& [argument, is_scalar] : results_) {
      nb::object result =
          argument ? nb::find(arguments[*argument])
                   : wrap({std::make_shared<Base>(std::move(*next++)), nullptr, is_scalar});
      PyTuple_SetItem(results.ptr(), i++, result.release().ptr());
    }
    for (const std::size_t i : written_) assign(*arguments[i], std::move(*next++));
    return results;
  }

 private:
  struct Input {
    Shape shape;
    DType dtype;
    Device device;
    bool is_scalar;
  };
  struct Result {
    std::optional<std::size_t> argument;  ///< That it is.
    bool is_scalar;
  };

  static Program::Tensors tensors_of(const Arrays& arrays) {
    Program::Tensors tensors;
    tensors.reserve(arrays.size());
    for (const Array* array : arrays) tensors.push_back(array->base->read(array->view.get(), true));
    return tensors;
  }

  Program capture(const Arrays& examples, const Function& function) {
    for (const Array* x : examples)
      inputs_.push_back({x->shape(), x->dtype(), x->base->device, x->is_scalar});
    const auto record = [&](const Program::Tensors& inputs) {
      CaptureScope scope;
      nb::list stand_ins;
      for (std::size_t i = 0; i < inputs.size(); ++i)
        stand_ins.append(
            wrap({std::make_shared<Base>(inputs[i]), nullptr, examples[i]->is_scalar}));
      const Arrays arguments = arrays_in(stand_ins);
      const nb::list returned(function(stand_ins));
      Program::Tensors outputs;
      for (const Array* result : arrays_in(returned)) {
        const auto place =
            static_cast<std::size_t>(std::ranges::find(arguments, result) - arguments.begin());
        results_.push_back(
            {place < arguments.size() ? std::optional(place) : std::nullopt, result->is_scalar});
        if (place == arguments.size()) outputs.push_back(result->read());
      }
      for (std::size_t i = 0; i < arguments.size(); ++i) {
        if (arguments[i]->base->version() == 0) continue;
        written_.push_back(i);
        outputs.push_back(arguments[i]->read());
      }
      guards_ = std::move(scope.guards);
      return outputs;
    };
    return {numpy().engine, tensors_of(examples), record};
  }

  std::vector<Input> inputs_;
  std::vector<Result> results_;
  std::vector<std::size_t> written_;
  std::vector<CaptureScope::Guard> guards_;
  mutable bool is_stale_ = false;
  Program program_;  // Last, since capturing it fills in the others.
};

/// Equal for two arrays if one capture serves both.
nb::bytes signature_of_array(const Array& x) {
  std::array<std::int64_t, 4 + max_rank> words = {
      static_cast<std::int64_t>(x.base->device.kind), x.base->device.index,
      static_cast<std::int64_t>(x.dtype()), x.is_scalar ? 1 : 0};
  std::ranges::copy(x.shape(), words.begin() + 4);
  return nb::bytes(words.data(), (4 + x.shape().size()) * sizeof words[0]);
}

Anything run_program(const ArrayProgram& self, const nb::list& arguments) {
  return self.run(arrays_in(arguments));
}

/// The base of a compiled function. A call that is like the last, with arguments and results that
/// are not nested, never reaches Python.
struct Dispatcher {
  nb::object program;
  nb::tuple arguments;  ///< With `...` for each array.
  bool gives_one = false;
};

Anything try_replay(const Dispatcher* self, PyObject* arguments) {
  const auto given = nb::borrow<nb::tuple>(arguments);
  // Another thread may remember another call while this one runs.
  const Dispatcher last = *self;
  if (given.size() != last.arguments.size()) return {};
  Arrays arrays;
  arrays.reserve(given.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    PyObject* expected = PyTuple_GetItem(last.arguments.ptr(), static_cast<Py_ssize_t>(i));
    PyObject* found = PyTuple_GetItem(given.ptr(), static_cast<Py_ssize_t>(i));
    if (expected != Py_Ellipsis && expected != found) return {};
    if (expected == Py_Ellipsis) arrays.push_back(array_in(found));
  }
  const ArrayProgram& program = *nb::inst_ptr<ArrayProgram>(last.program);
  if (!program.takes(arrays) || program.is_stale()) return {};
  const Anything results = program.run(arrays);
  if (results.is_none()) return {};
  return last.gives_one ? nb::borrow<Anything>(PyTuple_GetItem(results.ptr(), 0)) : results;
}

/// The type's own slot. Through a method, a call would take a tenth longer.
PyObject* dispatch(PyObject* self, PyObject* arguments, PyObject* keywords) noexcept {
  try {
    const Dispatcher* dispatcher = nb::inst_ptr<Dispatcher>(self);
    const bool is_plain = keywords == nullptr || PyDict_Size(keywords) == 0;
    if (is_plain && nb::inst_ready(self) && dispatcher->program.is_valid() &&
        !kfuse::detail::is_capturing()) {
      Anything result = with_numpy_errors(try_replay)(dispatcher, arguments);
      if (result.is_valid()) return result.release().ptr();
    }
    const nb::dict named = is_plain ? nb::dict() : nb::borrow<nb::dict>(keywords);
    return nb::handle(self).attr("_call")(nb::handle(arguments), named).release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

}  // namespace

void bind_replay(nb::module_& module) {
  nb::class_<ArrayProgram>(module, "_ArrayProgram")
      .def(nb::init<const nb::list&, const Function&>())
      .def("is_stale", &ArrayProgram::is_stale)
      .def("run", with_numpy_errors(run_program));
  static const std::array slots = {PyType_Slot{Py_tp_call, reinterpret_cast<void*>(dispatch)},
                                   PyType_Slot{0, nullptr}};
  nb::class_<Dispatcher>(module, "_Dispatcher", nb::type_slots(slots.data()))
      .def(nb::init())
      .def("_remember",
           [](Dispatcher& self, nb::handle_t<ArrayProgram> program, const nb::tuple& arguments,
              bool gives_one) { self = {nb::borrow(program), arguments, gives_one}; });
  module.def("_signature_of_array", signature_of_array);
}

}  // namespace kfuse::python::arrays
