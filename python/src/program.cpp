// What kfuse.Program and kfuse.compile are made of.

#include "python/src/bindings.hpp"

#include <kfuse/detail/python.hpp>

#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>

#include <set>

namespace kfuse::python {
namespace {

using Positions = std::set<std::size_t>;

/// What the capture that is running knows about `+=` on its inputs.
struct Updates {
  const Program::Tensors& inputs;
  const Positions& shared;  ///< They stand for arrays' memory, so it writes to them.
  Positions& taken_as_values;
};
thread_local const Updates* updates = nullptr;

struct Captured : Program {
  Positions taken_as_values;

  /// The positions of the inputs that it would have to write to, and does not.
  [[nodiscard]] std::vector<std::size_t> missed_writes(const Tensors& inputs) const {
    std::vector<std::size_t> missed;
    std::ranges::copy_if(taken_as_values, std::back_inserter(missed), [&](std::size_t i) {
      return i < inputs.size() && is_updated_in_place(inputs[i]);
    });
    return missed;
  }
};

Captured capture(const Engine& engine, const Program::Tensors& examples,
                 const std::vector<SizeLike>& sizes, const Function& function, bool shapes_vary,
                 const Positions& shared) {
  Positions taken_as_values;
  const auto record = [&](const Program::Tensors& inputs, const Program::Sizes& arguments) {
    const Updates own{inputs, shared, taken_as_values};
    const auto restore = [outer = std::exchange(shapes_are_sizes, shapes_vary),
                          outer_updates = std::exchange(updates, &own)](bool* flag) {
      *flag = outer;
      updates = outer_updates;
    };
    const std::unique_ptr<bool, decltype(restore)> inside(&shapes_are_sizes, restore);
    return nb::cast<Program::Tensors>(function(inputs, arguments));
  };
  const Program program(engine, examples, to_sizes(nb::cast(sizes)), record);
  return {program, std::move(taken_as_values)};
}

/// Equal for two tensors if they have one engine, device, dtype and shape.
nb::bytes signature_of(const Tensor& x) {
  std::array<std::int64_t, 4 + max_rank> words = {
      static_cast<std::int64_t>(number_of(kfuse::detail::state_of(x.engine()).get())),
      static_cast<std::int64_t>(x.device().kind), x.device().index,
      static_cast<std::int64_t>(x.dtype())};
  std::ranges::copy(x.shape(), words.begin() + 4);
  return nb::bytes(words.data(), (4 + x.ndim()) * sizeof words[0]);
}

using Run = std::pair<Program::Tensors, ShapeLike>;

void prepare(const Program& program, const std::vector<Run>& runs) {
  std::vector<Program::Arguments> all;
  all.reserve(runs.size());
  for (const auto& [inputs, sizes] : runs) all.push_back({inputs, to_sizes(sizes)});
  unlocked(&Program::prepare, program, all);
}

std::pair<std::string, std::string> explain_run(const Program& program,
                                                const std::optional<Run>& run) {
  const Program::Sizes sizes = run ? to_sizes(run->second) : Program::Sizes();
  return unlocked([&] {
    const Engine engine = program.engine();
    if (!run) return std::pair(engine.explain(program), engine.explain_dot(program));
    return std::pair(engine.explain(program, run->first, sizes),
                     engine.explain_dot(program, run->first, sizes));
  });
}

nb::tuple differentiate(const Program::Tensors& inputs, const Function& function, bool is_scalar) {
  const auto call = [&](const Program::Tensors& followed) {
    return nb::cast<Program::Tensors>(function(followed));
  };
  kfuse::detail::Differentiated done = kfuse::detail::differentiate(inputs, call, is_scalar);
  return nb::make_tuple(
      done.results, done.gradients,
      nb::cpp_function([pull_back = std::move(done.pull_back)](const Program::Tensors& given) {
        return pull_back(given);
      }));
}

std::string text_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

void bind_interface(nb::module_& module) {
  nb::class_<Parameter>(module, "Parameter", "A tensor that a program takes or gives.")
      .def_ro("name", &Parameter::name)
      .def_ro("dtype", &Parameter::dtype)
      .def_prop_ro(
          "example", [](const Parameter& self) { return to_tuple(self.example); },
          "Its shape for the examples.")
      .def_ro("axes", &Parameter::axes, "The named size that each extent follows, or \"\".")
      .def_ro("is_written", &Parameter::is_written)
      .def_prop_ro("is_state", [](const Parameter& self) { return self.initial.defined(); })
      .def("_new_state", &Parameter::new_state, Unlocked())
      .def(
          "_changed",
          [](Parameter self, std::string name, std::vector<std::string> axes,
             const std::optional<Tensor>& initial) {
            self.name = std::move(name);
            self.axes = std::move(axes);
            if (initial) self.initial = *initial;
            return self;
          },
          "name"_a, "axes"_a, "initial"_a = nb::none())
      .def("__repr__", [](const Parameter& self) {
        return nb::str("Parameter(name={!r}, dtype={}, example={}, axes={})")
            .format(self.name, name_of(self.dtype), to_tuple(self.example), self.axes);
      });
  nb::class_<Interface>(module, "_Interface")
      .def_prop_rw(
          "inputs", [](const Interface& self) { return self.inputs; },
          [](Interface& self, std::vector<Parameter> list) { self.inputs = std::move(list); })
      .def_prop_rw(
          "results", [](const Interface& self) { return self.results; },
          [](Interface& self, std::vector<Parameter> list) { self.results = std::move(list); })
      .def_prop_rw(
          "sizes",
          [](const Interface& self) {
            std::vector<std::string> names(self.sizes.size());
            std::ranges::transform(self.sizes, names.begin(), &SizeParameter::name);
            return names;
          },
          [](Interface& self, const std::vector<std::string>& names) {
            for (std::size_t i = 0; SizeParameter & size : self.sizes) size.name = names.at(i++);
          })
      .def_ro("externals", &Interface::externals)
      .def_rw("notes", &Interface::notes);
  module.def("_larger_size", [](const SizeLike& a, const SizeLike& b) {
    return larger_of(to_size(a), to_size(b));
  });
  module.def(
      "require_size",
      [](const SizeLike& size, const SizeLike& least, const SizeLike& most,
         const std::string& name) {
        require_size(to_size(size), to_size(least), to_size(most), name);
      },
      "size"_a, "least"_a, "most"_a, "name"_a,
      "Raises unless the size is from least to most. A Program checks that again in each run.");
}

}  // namespace

bool is_updated_in_place(const Tensor& x) {
  for (std::size_t i = 0; updates != nullptr && i < updates->inputs.size(); ++i) {
    if (!kfuse::detail::is_part_of(x, updates->inputs[i])) continue;
    if (updates->shared.contains(i)) return true;
    updates->taken_as_values.insert(i);
  }
  return kfuse::detail::sharing_of(x).is_hosts;
}

void bind_program(nb::module_& module) {
  const auto replay = [](auto method) {
    return [method](const Captured& self, Program::Tensors inputs, const ShapeLike& sizes) {
      if (!self.missed_writes(inputs).empty()) {
        throw Error(ErrorCode::invalid_argument,
                    "Program: its function has += or the like on an input, which now shares an "
                    "array's memory. Use eval_into to write to that, or x = x + y to leave it.");
      }
      return unlocked(method, self, std::move(inputs), to_sizes(sizes));
    };
  };
  bind_interface(module);
  const nb::class_<Program> base(module, "_AnyProgram");
  nb::class_<Captured, Program>(module, "_Program")
      .def("__init__",
           [](Captured* self, const Engine& engine, const Program::Tensors& examples,
              const std::vector<SizeLike>& sizes, const Function& function, bool shapes_vary,
              const std::vector<std::size_t>& shared) {
             new (self) Captured(capture(engine, examples, sizes, function, shapes_vary,
                                         {shared.begin(), shared.end()}));
           })
      .def_prop_ro("may_miss_writes",
                   [](const Captured& self) { return !self.taken_as_values.empty(); })
      .def("missed_writes", &Captured::missed_writes)
      .def("record", replay(&Program::record))
      .def("run", replay(&Program::run))
      .def("prepare", prepare)
      .def("explain", explain_run, "run"_a.none())
      .def("text", [](const Captured& self) { return to_string(self); })
      .def("constants", &Program::constants)
      .def("interface", &Program::interface, nb::rv_policy::copy)
      .def("with_interface",
           [](const Captured& self, const Interface& changed) {
             return Captured{self.with_interface(changed), self.taken_as_values};
           })
      .def("save", [](const Captured& self,
                      const nb::bytes& path) { unlocked(&Program::save, self, text_of(path)); })
      .def("to_bytes",
           [](const Captured& self) {
             const std::string bytes = unlocked(&Program::to_bytes, self);
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def_static(
          "load",
          [](const Engine& engine, const nb::bytes& path, bool verify, const Anything& device) {
            const LoadOptions options{
                verify, device.is_none() ? std::nullopt : std::optional(to_device(device))};
            return Captured{unlocked(&Program::load, engine, text_of(path), options), {}};
          },
          "engine"_a, "path"_a, "verify"_a, "device"_a.none())
      .def_static("from_bytes",
                  [](const Engine& engine, const nb::bytes& bytes) {
                    return Captured{
                        Program::from_bytes(engine, {bytes.c_str(), bytes.size()}, {true}), {}};
                  })
      .def_prop_ro("taken_as_values",
                   [](const Captured& self) {
                     return std::vector(self.taken_as_values.begin(), self.taken_as_values.end());
                   })
      .def("taking_as_values",
           [](const Captured& self, const std::vector<std::size_t>& positions) {
             return Captured{self, {positions.begin(), positions.end()}};
           })
      .def_static(
          "parse",
          [](const Engine& engine, std::string_view text, const Program::Tensors& constants) {
            return Captured{Program::parse(engine, text, constants), {}};
          })
      .def("donate",
           [](const Captured& self, const std::vector<std::size_t>& positions) {
             auto [program, used] = kfuse::detail::donate(self, positions);
             return std::pair(Captured{program, self.taken_as_values}, std::move(used));
           })
      .def("has_overwritten_constant", kfuse::detail::has_overwritten_constant);
  module.def("_empty", [](Tensor& x) { x = {}; });
  module.def("_is_capturing", kfuse::detail::is_capturing);
  module.def("_is_differentiating", kfuse::detail::is_differentiating);
  module.def("_differentiate", differentiate);
  module.def("_stop_gradient", [](const Tensor& x) { return stop_gradient(x); });
  module.def("_find_unwritable", kfuse::detail::find_unwritable);
  module.def("_is_exported",
             [](const Tensor& x) { return kfuse::detail::sharing_of(x).is_exported; });
  module.def("_signature_of", signature_of);
}

}  // namespace kfuse::python
