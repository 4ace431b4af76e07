// The array's class: what it is made from, what it says of itself, and its ways out.

#include "python/src/arrays/array.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

namespace kfuse::python {
namespace arrays {
namespace {

Anything as_anything(nb::object object) { return nb::steal<Anything>(object.release()); }

/// Calls one of the module's ops with tensors for the arrays, and gives an array for its tensor.
Anything apply_op(nb::handle op, const nb::args& arguments, const nb::kwargs& keywords) {
  const auto converted = [](nb::handle given) {
    const Array* array = array_in(given);
    return array != nullptr ? nb::cast(array->read()) : nb::borrow(given);
  };
  Device device = Device::cpu();
  for (const nb::handle given : arguments) {
    if (const Array* array = array_in(given); array != nullptr && device == Device::cpu())
      device = array->base->device;
  }
  const MakingOn scope(device);
  auto tensors = nb::steal<nb::tuple>(PyTuple_New(static_cast<Py_ssize_t>(arguments.size())));
  for (Py_ssize_t i = 0; const nb::handle given : arguments)
    PyTuple_SetItem(tensors.ptr(), i++, converted(given).release().ptr());
  const nb::object result = nb::steal(PyObject_Call(op.ptr(), tensors.ptr(), keywords.ptr()));
  if (!result.is_valid()) throw nb::python_error();
  return wrap_result(nb::cast<Tensor>(result));
}

/// Copies a contiguous NumPy array of that dtype.
Anything from_buffer(nb::handle source, DType dtype) {
  Py_buffer buffer{};
  if (PyObject_GetBuffer(source.ptr(), &buffer, PyBUF_C_CONTIGUOUS) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> held(&buffer, PyBuffer_Release);
  const Shape shape = std::span(buffer.shape, static_cast<std::size_t>(buffer.ndim));
  return wrap({std::make_shared<Base>(numpy().engine.tensor(buffer.buf, dtype, shape))});
}

Anything to_numpy(const Array& self) {
  if (self.number().is_valid())
    return as_anything(
        nb::module_::import_("numpy").attr("broadcast_to")(self.number(), nb::tuple()));
  auto held = std::make_unique<std::pair<Tensor, Tensor>>();
  held->first = self.base->lend(self.view.get(), held->second);
  const MemoryView memory = unlocked([&] {
    held->first = held->first.to_device(Device::cpu());
    return held->first.memory();
  });
  const nb::capsule owner(held.release(), [](void* pair) noexcept {
    delete static_cast<std::pair<Tensor, Tensor>*>(pair);
  });
  const std::string_view name = name_of(memory.dtype);
  using Code = nb::dlpack::dtype_code;
  const Code code = name[0] == 'b'   ? Code::Bool
                    : name[0] == 'u' ? Code::UInt
                    : name[0] == 'i' ? Code::Int
                    : name[0] == 'f' ? Code::Float
                                     : Code::Complex;
  const std::vector<std::size_t> shape(memory.shape.begin(), memory.shape.end());
  const void* data = memory.data != nullptr ? memory.data : &numpy();  // It has no elements.
  const nb::object made = nb::cast(nb::ndarray<nb::numpy, nb::ro>(
      data, shape.size(), shape.data(), owner, memory.strides.begin(),
      {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(memory.dtype)), 1}));
  // Those come as NumPy's long long, which is another type than its int64, and prints so.
  const bool is_long = memory.dtype == DType::int64 || memory.dtype == DType::uint64;
  const nb::handle dtype = numpy().dtypes[static_cast<std::size_t>(memory.dtype)];
  return as_anything(is_long ? made.attr("view")(dtype) : made);
}

/// The second tensor must be held for as long as the first one's memory is in use.
std::pair<Tensor, Tensor> lend(const Array& self) {
  Tensor keep;
  const Tensor value = self.base->lend(self.view.get(), keep);
  return {value, keep.defined() ? keep : value};
}

Anything copy_of(const Array& self) {
  if (self.number().is_valid()) return wrap_number(self.number(), self.is_scalar);
  return wrap(
      {std::make_shared<Base>(self.base->snapshot(self.view.get())), nullptr, self.is_scalar});
}

Anything number_in(nb::handle self) { return as_anything(evaluate_number(self)); }
Tensor read_array(const Array& self, bool in_place) {
  return self.base->read(self.view.get(), in_place);
}

Anything shape_tuple(const Array& self) {
  const Shape& shape = self.shape();
  PyObject* tuple = PyTuple_New(std::ssize(shape));
  for (Py_ssize_t axis = 0; axis < std::ssize(shape); ++axis)
    PyTuple_SetItem(tuple, axis, PyLong_FromLongLong(shape[axis]));
  return nb::steal<Anything>(tuple);
}

}  // namespace

DType Array::dtype() const {
  if (!view || view->part == Part::whole) return base->dtype;
  return base->dtype == DType::complex64 ? DType::float32 : DType::float64;
}

Anything wrap(Array array) {
  nb::object made = nb::inst_alloc(numpy().array_type);
  new (nb::inst_ptr<Array>(made)) Array(std::move(array));
  nb::inst_mark_ready(made);
  return as_anything(std::move(made));
}

Anything wrap_result(Tensor value) {
  const bool is_scalar = value.ndim() == 0;
  return wrap({std::make_shared<Base>(std::move(value)), nullptr, is_scalar});
}

Anything wrap_view(const Array& of, View view) {
  // A view of a scalar is a new array.
  const Array source = of.is_scalar ? *array_in(copy_of(of)) : of;
  return wrap({source.base, std::make_shared<View>(std::move(view))});
}

Anything wrap_number(nb::handle number, bool is_scalar) {
  const std::optional<DType> dtype = dtype_of_number(number);
  if (!dtype) fail_with(PyExc_TypeError, "kfuse has no dtype for this scalar");
  return wrap({std::make_shared<Base>(nb::borrow(number), *dtype), nullptr, is_scalar});
}

nb::object evaluate_number(nb::handle self) {
  const Array& array = *array_in(self);
  if (size_of(array.shape()) != 1) return nb::handle(to_numpy(array)).attr("item")();  // It raises.
  nb::object number = array.base->peek(array.view.get());
  if (number.is_valid()) return number;
  Tensor keep;
  array.base->lend(nullptr, keep);
  number = array.base->peek(array.view.get());
  return number.is_valid() ? number : nb::handle(to_numpy(array)).attr("flat")[nb::int_(0)];
}

}  // namespace arrays

std::optional<Tensor> tensor_of_array(nb::handle object, bool evaluates) {
  if (!nb::isinstance<arrays::Array>(object)) return std::nullopt;
  arrays::Base& base = *nb::inst_ptr<arrays::Array>(object)->base;
  return base.read(nullptr, evaluates);
}

void bind_arrays(nb::module_& module) {
  using namespace arrays;
  nb::class_<Array> array(module, "_Array", nb::is_weak_referenceable());
  array.def_prop_ro("shape", shape_tuple, "Its extents.")
      .def_prop_ro("ndim", [](const Array& self) { return self.shape().size(); })
      .def_prop_ro("size", [](const Array& self) { return arrays::size_of(self.shape()); })
      .def_prop_ro(
          "dtype",
          [](const Array& self) {
            return nb::borrow<Anything>(numpy().dtypes[static_cast<std::size_t>(self.dtype())]);
          })
      .def_prop_ro("device", [](const Array& self) { return self.base->device; })
      .def_ro("_is_scalar", &Array::is_scalar)
      .def_prop_ro("_is_number", [](const Array& self) { return self.number().is_valid(); })
      .def_prop_ro("_is_view", [](const Array& self) { return self.view != nullptr; })
      .def_prop_ro("_is_read_only",
                   [](const Array& self) { return self.view && self.view->is_read_only; })
      .def_prop_ro("_base_id", [](const Array& self) { return python::number_of(self.base.get()); })
      .def_prop_ro("_strides", [](const Array& self) { return to_tuple(self.as_view().strides()); })
      .def_prop_ro("_first", [](const Array& self) { return self.as_view().first(); })
      .def(
          "_take_view", [](Array& self, const Array& other) { self.view = other.view; },
          "The other array must have the same base.")
      .def("_tensor", with_numpy_errors(read_array), "in_place"_a = false)
      .def("_lend", with_numpy_errors(lend))
      .def("_numpy", with_numpy_errors(to_numpy))
      .def("_number", with_numpy_errors(number_in))
      .def("_copy", with_numpy_errors(copy_of));
  arrays::bind_indexing(array);
  arrays::bind_elementwise(module, array);
  bind_replay(module);
  module.def("_set_up_arrays", set_up);
  module.def("_apply", with_numpy_errors(apply_op), "op"_a, "arguments"_a, "keywords"_a);
  module.def("_from_buffer", with_numpy_errors(from_buffer));
  module.def("_from_number", wrap_number);
  module.def(
      "_from_tensor",
      [](const Tensor& x, bool is_foreign) {
        return wrap({std::make_shared<Base>(x, is_foreign)});
      },
      "x"_a, "is_foreign"_a = false);
}

}  // namespace kfuse::python
