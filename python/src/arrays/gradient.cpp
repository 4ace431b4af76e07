// What `kf.grad` needs of arrays: that their ops are recorded, and the way to tensors and back.

#include "python/src/arrays/capture.hpp"
#include "python/src/arrays/recording.hpp"

namespace kfuse::python::arrays {
namespace {

/// A capture of arrays whose tensors are real ones.
struct ArrayRecording {
  /// Computes them, and leaves nothing pending on memory that an outsider could change.
  void finish(const std::vector<Tensor>& results) {
    const std::vector<Guard> read = scope.value().take_guards();
    scope.reset();
    unlocked([&] { engine().eval(results); });
    for (const Guard& each : read) {
      if (each.storage().is_shared()) each.storage().settle();
    }
  }

  std::optional<CaptureScope> scope{std::in_place};
};

Tensor tensor_of(const Anything& given) {
  const nb::object ours = as_ours_or_fail(given);
  const Array& x = *array_in(ours);
  return Recording(x.storage().device()).read(x);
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
  module.def("_is_own_array", [](const Anything& x) { return is_array(x); }, nb::arg().none());
  module.def(
      "_is_captured_array",
      [](const Anything& x) {
        return is_array(x) && array_or_selection_in(x)->storage().is_captured();
      },
      nb::arg().none());
  module.def("_tensor_of", tensor_of);
  module.def("_array_of", array_of);
}

}  // namespace kfuse::python::arrays
