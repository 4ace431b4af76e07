// What `kf.grad` needs of arrays: that their ops are recorded, and the way to tensors and back.

#include "python/src/arrays/capture.hpp"
#include "python/src/arrays/recording.hpp"

#include <kfuse/detail/python.hpp>

namespace kfuse::python::arrays {
namespace {

/// A capture of arrays whose tensors are real ones.
struct ArrayRecording {
  void finish(const std::vector<Tensor>& results) {
    scope.reset();
    unlocked([&] { engine().eval(results); });
  }

  std::optional<CaptureScope> scope{std::in_place, false};
};

bool has_gradient(const Anything& x) {
  const Tensor value = is_array(x) ? pending_value_of(x, false) : nb::cast<Tensor>(x);
  return value.defined() && kfuse::detail::sharing_of(value).has_gradient;
}

Anything array_of(const Tensor& x) { return nb::borrow<Anything>(Recording(x.device()).finish(x)); }

}  // namespace

void bind_array_gradients(nb::module_& module) {
  nb::class_<ArrayRecording>(module, "_ArrayRecording")
      .def(nb::init())
      .def("finish", &ArrayRecording::finish)
      .def("__enter__", [](nb::handle_t<ArrayRecording> self) { return self; })
      .def("__exit__",
           [](ArrayRecording& self, const nb::args& /*exception*/) { self.scope.reset(); });
  module.def("_are_arrays_captured", [] { return Captures::current() != 0; });
  module.def(
      "_is_captured_array",
      [](const Anything& x) {
        return is_array(x) && array_or_selection_in(x)->storage().is_captured();
      },
      nb::arg().none());
  module.def("_has_gradient", has_gradient);
  module.def("_was_written",
             [](const Anything& x) { return expect_array(x).storage().bytes_written > 0; });
  module.def("_array_of", array_of);
}

}  // namespace kfuse::python::arrays
