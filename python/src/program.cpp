// What kfuse.Program and kfuse.compile are made of.

#include "python/src/bindings.hpp"

#include <kfuse/detail/python.hpp>

namespace kfuse::python {
namespace {

Program capture(const Engine& engine, const Program::Tensors& examples,
                const std::vector<SizeLike>& sizes, const Function& function, bool shapes_vary) {
  const auto record = [&](const Program::Tensors& inputs, const Program::Sizes& arguments) {
    const auto restore = [outer = std::exchange(shapes_are_sizes, shapes_vary)](bool* flag) {
      *flag = outer;
    };
    const std::unique_ptr<bool, decltype(restore)> inside(&shapes_are_sizes, restore);
    return nb::cast<Program::Tensors>(function(inputs, arguments));
  };
  return {engine, examples, to_shape(nb::cast(sizes)), record};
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

}  // namespace

void bind_program(nb::module_& module) {
  const auto replay = [](auto method) {
    return [method](const Program& self, Program::Tensors inputs, const ShapeLike& sizes) {
      return unlocked(method, self, std::move(inputs), to_shape(sizes));
    };
  };
  nb::class_<Program>(module, "_Program")
      .def("__init__",
           [](Program* self, const Engine& engine, const Program::Tensors& examples,
              const std::vector<SizeLike>& sizes, const Function& function, bool shapes_vary) {
             new (self) Program(capture(engine, examples, sizes, function, shapes_vary));
           })
      .def("record", replay(&Program::record))
      .def("run", replay(&Program::run))
      .def("has_overwritten_constant", kfuse::detail::has_overwritten_constant);
  module.def("_empty", [](Tensor& x) { x = {}; });
  module.def("_is_capturing", kfuse::detail::is_capturing);
  module.def("_is_update_of", kfuse::detail::is_update_of);
  module.def("_find_unwritable", kfuse::detail::find_unwritable);
  module.def("_signature_of", signature_of);
}

}  // namespace kfuse::python
