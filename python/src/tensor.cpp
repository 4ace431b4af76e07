// The Tensor class.

#include "python/src/bindings.hpp"

#include <kfuse/detail/python.hpp>

namespace kfuse::python {
namespace {

constexpr int dlpack_cpu = 1;
constexpr int dlpack_cuda = 2;

void refuse_export(const std::string& why) {
  throw nb::buffer_error(("__dlpack__: " + why).c_str());
}

/// A capsule that nobody took frees its tensor. The deleter lies at this many pointers into the
/// struct.
template <std::size_t deleter_position>
nb::object make_capsule(void* managed, const char* name) {
  return nb::steal(PyCapsule_New(managed, name, [](PyObject* capsule) {
    const char* current = PyCapsule_GetName(capsule);
    if (std::string_view(current).starts_with("used_")) return;
    const nb::error_scope pending;
    void* unused = PyCapsule_GetPointer(capsule, current);
    static_cast<void (**)(void*)>(unused)[deleter_position](unused);
  }));
}

/// Makes the tensor ready for the consumer's stream, as the array API numbers them.
void hand_over(const Tensor& x, std::optional<std::intptr_t> stream) {
  if (x.device() == Device::cpu() || stream == -1) return;
  const Engine engine = x.engine();
  std::ignore = x.memory();
  if (stream == 2)
    return engine.synchronize();  // The per-thread stream, which no context can have.
  void* handle =
      stream.value_or(1) <= 1 ? nullptr : reinterpret_cast<void*>(stream.value_or(1));  // NOLINT
  if (handle == engine.context(x.device()).stream()) return;
  const Context::Scope scope(engine.make_context(x.device(), handle));
  std::ignore = x.memory();
}

nb::object export_dlpack(Tensor x, std::optional<std::intptr_t> stream,
                         const std::optional<std::vector<int>>& max_version,
                         const std::optional<std::vector<int>>& dl_device,
                         std::optional<bool> copy) {
  Device device = x.device();
  if (dl_device) {
    if (dl_device->size() != 2 ||
        (dl_device->at(0) != dlpack_cpu && dl_device->at(0) != dlpack_cuda))
      refuse_export("dl_device must name the CPU or a CUDA device");
    device = dl_device->at(0) == dlpack_cpu ? Device::cpu() : Device::cuda(dl_device->at(1));
  }
  if (device != x.device() && copy == false) refuse_export("moving to another device takes a copy");
  const bool versioned = max_version && !max_version->empty() && max_version->at(0) >= 1;
  void* managed = unlocked([&]() -> void* {
    // Most consumers cannot take negative strides, and some abort on them.
    const bool backwards =
        std::ranges::any_of(x.memory().strides, [](std::int64_t stride) { return stride < 0; });
    const bool copied = device != x.device() || copy.value_or(backwards);
    if (copied) x = device != x.device() ? x.to_device(device) : x.copy();
    hand_over(x, stream);
    if (versioned) {
      DLManagedTensorVersioned* exported = to_dlpack(x);
      if (copied) kfuse::detail::mark_as_copied(exported);
      return exported;
    }
    try {
      return to_legacy_dlpack(x);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_argument) throw;
      if (copy == false) return nullptr;
    }
    x = x.copy();
    hand_over(x, stream);
    return to_legacy_dlpack(x);
  });
  if (managed == nullptr)
    refuse_export("the memory is read-only, which DLPack before 1.0 cannot say");
  return versioned ? make_capsule<2>(managed, "dltensor_versioned")
                   : make_capsule<7>(managed, "dltensor");
}

nb::typed<nb::tuple, Anything, nb::ellipsis> shape_of(const Tensor& x) {
  if (!shapes_are_sizes) return to_tuple(x.shape());
  nb::list sizes;
  for (std::size_t axis = 0; axis < x.ndim(); ++axis)
    sizes.append(extent(x, static_cast<std::int64_t>(axis)));
  return nb::tuple(sizes);
}

Anything size_of(const Tensor& x) {
  if (!shapes_are_sizes) return nb::borrow<Anything>(nb::cast(x.size()));
  Size count = 1;
  for (std::size_t axis = 0; axis < x.ndim(); ++axis)
    count = count * extent(x, static_cast<std::int64_t>(axis));
  return nb::borrow<Anything>(nb::cast(count));
}

Tensor get_item(const Tensor& x, const Anything& key) {
  const Index index = to_index(x, key);
  Tensor view = slice(x, index.slices);
  if (!index.dropped.empty()) view = squeeze(std::move(view), index.dropped);
  for (const std::int64_t axis : index.added) view = expand_dims(std::move(view), axis);
  return view;
}

/// What is easier to write in Python is in _methods.py.
template <class Result, class... Arguments>
auto in_python(const char* name) {
  return [name](nb::handle self, const Arguments&... arguments) {
    return nb::cast<Result>(nb::module_::import_("kfuse._methods").attr(name)(self, arguments...));
  };
}

/// The result of `x += y` or the like. A tensor is a value, unless it shares the host's memory.
nb::typed<nb::object, Tensor> updated(nb::handle self, Tensor value) {
  auto& x = nb::cast<Tensor&>(self);
  if (!is_updated_in_place(x)) return nb::cast(std::move(value));
  const Engine engine = x.engine();
  unlocked([&] { engine.eval_into(x, std::move(value)); });
  return nb::borrow(self);
}

void set_item(nb::handle self, const Anything& key, const OperandLike& value) {
  const auto& x = nb::cast<const Tensor&>(self);
  if (!is_updated_in_place(x)) {
    throw nb::type_error(
        "a tensor that shares no array's memory does not support item assignment. Use "
        "kf.slice_update(x, key, value).");
  }
  Tensor window = get_item(x, key);
  const Engine engine = x.engine();
  Tensor filled = slice_update(window, std::vector<Slice>{}, to_operand(value, {self}));
  unlocked([&] { engine.eval_into(window, std::move(filled)); });
}

void bind_operators(nb::class_<Tensor>& tensor) {
  using Binary = Tensor (*)(Operand, Operand);
  const auto forward = [&](const std::string& name, Binary op) {
    tensor.def(("__" + name + "__").c_str(),
               [op](nb::handle self, const OperandLike& other) {
                 return op(to_operand(self, {}), to_operand(other, {self}));
               },
               nb::is_operator());
  };
  const auto both = [&](const std::string& name, Binary op) {
    forward(name, op);
    tensor.def(("__r" + name + "__").c_str(),
               [op](nb::handle self, const OperandLike& other) {
                 return op(to_operand(other, {self}), to_operand(self, {}));
               },
               nb::is_operator());
    tensor.def(("__i" + name + "__").c_str(),
               [op](nb::handle self, const OperandLike& other) {
                 return updated(self, op(to_operand(self, {}), to_operand(other, {self})));
               },
               nb::is_operator());
  };
  both("add", add);
  both("sub", subtract);
  both("mul", multiply);
  both("truediv", divide);
  both("floordiv", floor_divide);
  both("mod", remainder);
  both("pow", pow);
  both("and", bitwise_and);
  both("or", bitwise_or);
  both("xor", bitwise_xor);
  both("lshift", bitwise_left_shift);
  both("rshift", bitwise_right_shift);
  forward("lt", less);
  forward("le", less_equal);
  forward("gt", greater);
  forward("ge", greater_equal);
  forward("eq", equal);
  forward("ne", not_equal);
  tensor.def("__matmul__", multiply_matrices, nb::is_operator());
  tensor.def(
      "__rmatmul__",
      [](const TensorLike& self, const TensorLike& other) {
        return multiply_matrices(other, self);
      },
      nb::is_operator());
  tensor.def(
      "__imatmul__",
      [](const TensorLike& self, const TensorLike& other) {
        return updated(self, multiply_matrices(self, other));
      },
      nb::is_operator());
  tensor.def("__neg__", [](const Tensor& x) { return negative(x); })
      .def("__pos__", [](const Tensor& x) { return kfuse::detail::record_copy(x); })
      .def("__abs__", [](const Tensor& x) { return abs(x); })
      .def("__invert__", [](const Tensor& x) { return bitwise_invert(x); })
      .def("__getitem__", get_item, "key"_a.none(), "A view, by integers, slices, None and ...")
      .def("__setitem__", set_item, "key"_a.none(), "value"_a, "Only for shared writable memory.");
  tensor.attr("__hash__") = nb::none();
  const auto operators = [] { return nb::module_::import_("kfuse._operators"); };
  tensor.def("__array_ufunc__", [=](nb::handle self, nb::handle ufunc, nb::handle method,
                                    const nb::args& inputs, const nb::kwargs& options) {
    return operators().attr("apply_ufunc")(self, ufunc, method, inputs, options);
  });
  tensor.def_static("__torch_function__", [=](const nb::args& arguments) {
    return operators().attr("apply_torch_function")(*arguments);
  });
  // For the libraries that go by this to let `theirs * tensor` come here.
  tensor.attr("__array_priority__") = 100;
}

}  // namespace

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor> tensor(
      module, "Tensor",
      "A value that may not have been computed yet. Make one with asarray or from_dlpack.",
      nb::is_weak_referenceable(), nb::pooled());
  const auto item = in_python<Anything>("item");
  tensor.def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("device", &Tensor::device)
      .def_prop_ro("engine", &Tensor::engine)
      .def_prop_ro("ndim", &Tensor::ndim)
      .def_prop_ro("shape", shape_of, "Its extents: ints, or in a capture Sizes.")
      .def_prop_ro("size", size_of, "The number of elements: an int, or in a capture a Size.")
      .def_prop_ro("is_evaluated", &Tensor::is_evaluated, "Whether its elements are in memory.")
      .def_prop_ro(
          "mT", [](const Tensor& x) { return matrix_transpose(x); },
          "A view with the last two axes swapped.")
      .def_prop_ro(
          "T", [](const Tensor& x) { return permute_dims(x, {1, 0}); },
          "A view of a matrix's transpose.")
      .def("copy", &Tensor::copy, Unlocked(),
           "The value, evaluated, in row-major memory that nothing else shares.")
      .def(
          "to_device",
          [](const Tensor& x, const DeviceLike& device) {
            return unlocked(&Tensor::to_device, x, to_device(device));
          },
          "device"_a, "Evaluates, and copies the value to another device.")
      .def("numpy", in_python<Anything>("to_numpy"),
           "Evaluates, and gives a read-only NumPy array. On the CPU it shares the tensor's "
           "memory.\n\n"
           "NumPy has no bfloat16, so that comes as float32.")
      .def("item", item, "The only element, as a Python number.")
      .def(
          "tolist",
          [](nb::handle self) {
            return nb::borrow<Anything>(self.attr("numpy")().attr("tolist")());
          },
          "The elements as nested lists.")
      .def("__bool__", [item](nb::handle self) { return nb::bool_(item(self)); })
      .def("__int__", [item](nb::handle self) { return nb::int_(item(self)); })
      .def("__float__", [item](nb::handle self) { return nb::float_(item(self)); })
      .def("__complex__",
           [item](nb::handle self) {
             return nb::borrow<Anything>(
                 nb::module_::import_("builtins").attr("complex")(item(self)));
           })
      .def("__round__", in_python<Tensor, std::optional<std::int64_t>>("rounded"),
           "ndigits"_a = nb::none())
      .def("__index__", in_python<std::int64_t>("index"))
      .def("__len__", in_python<std::size_t>("length"))
      .def("__iter__", in_python<nb::typed<nb::iterator, Tensor>>("rows"))
      .def(
          "_text", [](const Tensor& x) { return to_string(x); }, Unlocked())
      .def("__repr__", in_python<std::string>("describe"))
      .def("__format__", in_python<std::string, std::string>("formatted"))
      .def("__copy__", &Tensor::copy, Unlocked())
      .def("__deepcopy__",
           [](const Tensor& x, const nb::dict& /*memo*/) { return unlocked(&Tensor::copy, x); })
      .def("__reduce__", in_python<Anything>("pickled"))
      .def("__array__", in_python<Anything, Anything, std::optional<bool>>("to_array"),
           "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack__", export_dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none(),
           "Evaluates, and shares the memory. Call settle before writing to it.")
      .def("__dlpack_device__", [](const Tensor& x) {
        return nb::make_tuple(x.device() == Device::cpu() ? dlpack_cpu : dlpack_cuda,
                              x.device().index);
      });
  bind_operators(tensor);
}

}  // namespace kfuse::python
