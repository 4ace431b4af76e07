#pragma once

// What the parts of the extension share: conversions from Python's values, and ways to bind.

#include "python/src/gil.hpp"

#include <kfuse/detail/field_lists.hpp>
#include <kfuse/kfuse.hpp>

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <memory>

namespace kfuse::python {

namespace nb = nanobind;
using namespace nb::literals;

inline std::string repr_of(nb::handle object) { return nb::repr(object).c_str(); }

void bind_values(nb::module_& module);
void bind_context(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_program(nb::module_& module);
void bind_tensor(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_products(nb::module_& module);
void bind_sorts(nb::module_& module);
void bind_windows_and_scatters(nb::module_& module);
void bind_cuda(nb::module_& module);
void bind_profiling(nb::module_& module);
void bind_selection(nb::module_& module);
void bind_tuning(nb::module_& module);
void bind_guards(nb::module_& module);
void bind_foreign(nb::module_& module);
void bind_arrays(nb::module_& module);

using Slots = std::vector<PyType_Slot>;
template <class F>
PyType_Slot slot(int name, F* function) {
  return {name, reinterpret_cast<void*>(function)};
}

/// Sets Python's error. With `is_numpys_too` it is also of the type that NumPy would raise.
void raise_in_python(const Error& error, bool is_numpys_too = false);
/// Whether it is one of kfuse.array_api's.
bool is_array(nb::handle object);
/// What such an array has yet to compute, if anything.
Tensor pending_value_of(nb::handle object, bool evaluates);

inline std::uintptr_t number_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

inline bool accepts_anything(PyObject* /*object*/) { return true; }

// Each is any Python object, with a type for the stubs. Converting it later gives a better error
// than "incompatible arguments".
// NOLINTBEGIN
#define KFUSE_ARGUMENT(Type, hint)                          \
  struct Type : nb::object {                                \
    NB_OBJECT_DEFAULT(Type, object, hint, accepts_anything) \
  }
KFUSE_ARGUMENT(TensorLike, "Tensor | ArrayLike");
KFUSE_ARGUMENT(OperandLike, "Tensor | Size | ArrayLike");
KFUSE_ARGUMENT(SizeLike, "int | Size");
KFUSE_ARGUMENT(ShapeLike, "int | Size | collections.abc.Sequence[int | Size]");
KFUSE_ARGUMENT(AxesLike, "int | collections.abc.Sequence[int]");
KFUSE_ARGUMENT(DeviceLike, "Device | str");
KFUSE_ARGUMENT(DTypeLike, "DType | DTypeLike");
KFUSE_ARGUMENT(Function, "collections.abc.Callable[..., typing.Any]");
KFUSE_ARGUMENT(Anything, "typing.Any");
// NOLINTEND

/// An op's other arguments. They decide where a list or an array goes, and how wide its floats are.
using Beside = std::initializer_list<nb::handle>;

/// A function that copies what is not a Tensor, for an op with these arguments.
nb::object converter_for(const nb::iterable& arguments);
Tensor to_tensor(nb::handle object, Beside beside = {});
/// For an argument that the op converts to `dtype`. A list must not get there through another.
Tensor to_tensor(nb::handle object, DType dtype, nb::handle beside = nb::none());
/// Null unless it is a plain number. NumPy's scalars count as such.
std::optional<Scalar> to_scalar(nb::handle object);
Operand to_operand(nb::handle object, Beside beside);
Size to_size(nb::handle object);
Shape to_shape(nb::handle object);
Program::Sizes to_sizes(nb::handle objects);
Dims to_dims(nb::handle object);
Axes to_axes(nb::handle object);
Device to_device(nb::handle object);
/// Of one of kfuse's devices, or of one of the host's own.
std::string device_name(nb::handle device);
DType to_dtype(nb::handle object);
nb::tuple to_tuple(const Dims& dims);
/// Each as (address, dtype, shape, strides).
nb::list describe(std::span<const MemoryView> views, const Hold& hold, std::size_t first);
/// As in "Type(field=value, ...)", without the fields that are None.
nb::str fields_text(nb::handle self);

/// A basic index, as slices and what is left to do after them.
struct Index {
  std::vector<Slice> slices;
  Dims dropped;  ///< Axes that an integer picks from.
  Dims added;    ///< Where the result gets a new axis, in rising order.
};
Index to_index(const Tensor& x, nb::handle key);

/// Whether this thread is inside a Program's function, where extents may vary.
extern thread_local bool shapes_are_sizes;

/// Whether `x += y` or the like writes to the memory of `x`. A capture takes note of the question.
bool is_updated_in_place(const Tensor& x);

/// A reference that any thread may let go of, with or without the GIL.
std::shared_ptr<nb::object> shareable(nb::handle object);

using Unlocked = nb::call_guard<InEngine>;

/// A struct with its listed fields, which can only be read.
template <class T>
nb::class_<T> bind_fields(nb::module_& module, const char* name, const char* doc) {
  nb::class_<T> bound(module, name, doc);
  detail::for_each_field<T>([&](const char* field, auto member) { bound.def_ro(field, member); });
  return bound;
}

template <class T>
nb::class_<T> bind_result(nb::module_& module, const char* name, const char* doc) {
  return bind_fields<T>(module, name, doc).def("__repr__", fields_text);
}

/// One that is made from keywords. Its errors name the field, which nanobind's own do not.
template <class T>
nb::class_<T> bind_input(nb::module_& module, const char* name, const char* doc) {
  nb::class_<T> bound(module, name, doc);
  detail::for_each_field<T>([&]<class Field>(const char* field, Field T::* member) {
    if constexpr (std::is_same_v<Field, Throughput>) {
      bound.def_ro(field, member);  // It follows from the others.
    } else if constexpr (requires(Field maybe) { maybe.has_value(); }) {
      bound.def_rw(field, member, nb::for_setter(nb::arg().none()));
    } else {
      bound.def_rw(field, member);
    }
  });
  return bound.def("__repr__", fields_text)
      .def("__init__", [name](nb::pointer_and_handle<T> self, const nb::kwargs& fields) {
        new (self.p) T{};
        nb::inst_mark_ready(self.h);
        for (const auto [field, value] : fields) {
          if (PyObject_SetAttr(self.h.ptr(), field.ptr(), value.ptr()) == 0) continue;
          const bool unknown = PyErr_ExceptionMatches(PyExc_AttributeError) != 0;
          PyErr_Clear();
          const nb::str text(unknown ? "{}: {} is no field that can be set"
                                     : "{}: {} cannot be {!r}");
          throw Error(ErrorCode::invalid_argument, text.format(name, field, value).c_str());
        }
      });
}

/// Letting go of a context can wait for another thread, which may want the GIL.
struct HeldContext {
  explicit HeldContext(Context context) : value(std::make_unique<Context>(std::move(context))) {}
  HeldContext(HeldContext&&) = default;
  HeldContext& operator=(HeldContext&&) = delete;
  ~HeldContext() {
    if (!value || value->stream() == nullptr || !holds_gil()) return;
    const WithoutGil released;
    value.reset();
  }

  std::unique_ptr<Context> value;
};

Tensor multiply_matrices(const TensorLike& a, const TensorLike& b);

}  // namespace kfuse::python
