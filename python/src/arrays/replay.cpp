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
                    std::string(nb::type_name(object.type()).c_str()) + ". Convert it with asarray.");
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
    bool is_stale = kfuse::detail::has_overwritten_constant(program_);
    for (const auto& [base, version] : guards_) {
      // Or the program would apply its patches in every run.
      is_stale |= base->version() != version || base->has_patches();
      base->commit();
    }
    return is_stale;
  }

  /// None if it writes an argument that shares a base with something else that it reads.
  [[nodiscard]] Anything run(const nb::list& objects) const {
    const Arrays arguments = arrays_in(objects);
    for (const std::size_t i : written_) {
      const auto is_same = [&](const Array* other) { return other->base == arguments[i]->base; };
      if (std::ranges::count_if(arguments, is_same) > 1 ||
          std::ranges::count(guards_, arguments[i]->base, &CaptureScope::Guard::first) > 0)
        return nb::borrow<Anything>(Py_None);
    }
    Program::Tensors values = tensors_of(arguments);
    values = unlocked([&] {
      numpy().engine.eval(values);
      return program_.run(std::move(values));
    });
    auto next = values.begin();
    nb::list results;
    for (const Result& result : results_) {
      if (result.argument) {
        results.append(objects[*result.argument]);
      } else {
        results.append(wrap({std::make_shared<Base>(std::move(*next++)), nullptr, result.is_scalar}));
      }
    }
    for (const std::size_t i : written_) assign(*arguments[i], std::move(*next++));
    return nb::borrow<Anything>(results);
  }

 private:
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
    const auto record = [&](const Program::Tensors& inputs) {
      CaptureScope scope;
      nb::list stand_ins;
      for (std::size_t i = 0; i < inputs.size(); ++i)
        stand_ins.append(wrap({std::make_shared<Base>(inputs[i]), nullptr, examples[i]->is_scalar}));
      const Arrays arguments = arrays_in(stand_ins);
      const nb::list returned(function(stand_ins));
      Program::Tensors outputs;
      for (const Array* result : arrays_in(returned)) {
        const auto place = static_cast<std::size_t>(std::ranges::find(arguments, result) - arguments.begin());
        results_.push_back({place < arguments.size() ? std::optional(place) : std::nullopt, result->is_scalar});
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

  std::vector<Result> results_;
  std::vector<std::size_t> written_;
  std::vector<CaptureScope::Guard> guards_;
  Program program_;  // Last, since capturing it fills in the others.
};

/// Equal for two arrays if one capture serves both.
nb::bytes signature_of_array(const Array& x) {
  std::array<std::int64_t, 4 + max_rank> words = {static_cast<std::int64_t>(x.base->device.kind),
                                                  x.base->device.index,
                                                  static_cast<std::int64_t>(x.dtype()), x.is_scalar ? 1 : 0};
  std::ranges::copy(x.shape(), words.begin() + 4);
  return nb::bytes(words.data(), (4 + x.shape().size()) * sizeof words[0]);
}

Anything run_program(const ArrayProgram& self, const nb::list& arguments) { return self.run(arguments); }

}  // namespace

void bind_replay(nb::module_& module) {
  nb::class_<ArrayProgram>(module, "_ArrayProgram")
      .def(nb::init<const nb::list&, const Function&>())
      .def("is_stale", &ArrayProgram::is_stale)
      .def("run", with_numpy_errors(run_program));
  module.def("_signature_of_array", signature_of_array);
}

}  // namespace kfuse::python::arrays
