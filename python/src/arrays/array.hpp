#pragma once

// The native half of kfuse.array_api's array. What is rare, it leaves to the methods of its
// subclass in Python, whose names start with an underscore.

#include "python/src/arrays/base.hpp"
#include "python/src/arrays/numpy.hpp"

namespace kfuse::python::arrays {

struct Array {
  std::shared_ptr<Base> base;
  std::shared_ptr<const View> view = nullptr;  ///< Null if it is the whole.
  /// NumPy would have a scalar here. So it can be hashed, and `+=` makes a new one.
  bool is_scalar = false;

  [[nodiscard]] const Shape& shape() const { return view ? view->shape : base->shape; }
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] View as_view() const { return view ? *view : View(base->shape); }
  [[nodiscard]] Tensor read() const { return base->read(view.get()); }
  /// Its value, if that is a NumPy scalar and not yet a tensor. It then serves any device.
  [[nodiscard]] nb::handle number() const {
    return view ? nb::handle() : nb::handle(base->number());
  }
};

/// While it lives, new tensors are made on the device.
class MakingOn {
 public:
  explicit MakingOn(Device device) {
    if (device != Device::cpu()) scope_.emplace(numpy().engine.context(device));
  }

 private:
  std::optional<Context::Scope> scope_;
};

/// Null unless the object is one.
inline Array* array_in(nb::handle object) {
  return object.type().is(numpy().array_type) ? nb::inst_ptr<Array>(object) : nullptr;
}

Anything wrap(Array array);
/// A new array, which with no axes stands for a scalar.
Anything wrap_result(Tensor value);
Anything wrap_view(const Array& of, View view);
/// From a NumPy scalar.
Anything wrap_number(nb::handle number, bool is_scalar);

/// Broadcasts and converts the value, which may be anything that `asarray` takes.
void assign(const Array& to, nb::handle value);
/// The same, for a tensor that has the array's shape and dtype.
void assign(const Array& to, Tensor value);
/// The only element, as a NumPy scalar.
nb::object evaluate_number(nb::handle self);

void bind_indexing(nb::class_<Array>& array);
void bind_elementwise(nb::module_& module, nb::class_<Array>& array);
void bind_replay(nb::module_& module);

}  // namespace kfuse::python::arrays
