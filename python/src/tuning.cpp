#include "python/src/bindings.hpp"

#include <kfuse/detail/python.hpp>

namespace kfuse::python {

void bind_tuning(nb::module_& module) {
  using K = TunedKernel;
  nb::class_<K>(module, "TunedKernel", "One kernel, at one set of shapes and strides.")
      .def_ro("name", &K::name)
      .def_ro("device", &K::device)
      .def_ro("elements", &K::elements)
      .def_ro("change", &K::change)
      .def_ro("candidates", &K::candidates)
      .def_ro("rejected", &K::rejected)
      .def_ro("usual_seconds", &K::usual_seconds)
      .def_ro("seconds", &K::seconds)
      .def("__repr__", fields_text);
  nb::class_<TuningReport>(module, "TuningReport", "What tune found. It prints as a table.")
      .def_ro("kernels", &TuningReport::kernels)
      .def("__repr__", &TuningReport::to_string);
  module.def("_tune", [](const nb::callable& workload) {
    return detail::tune_every_engine([&] { workload(); });
  });
}

}  // namespace kfuse::python
