#include "python/src/bindings.hpp"

#include <algorithm>
#include <charconv>

namespace kfuse::python {
namespace {

std::int64_t to_integer(nb::handle object) {
  const nb::object index = nb::steal(PyNumber_Index(object.ptr()));
  if (!index.is_valid()) throw nb::python_error();
  int overflow = 0;
  const std::int64_t value = PyLong_AsLongLongAndOverflow(index.ptr(), &overflow);
  if (overflow != 0)
    throw Error(ErrorCode::invalid_argument, repr_of(index) + " does not fit int64");
  return value;
}

Scalar to_wide_integer(nb::handle object) {
  int overflow = 0;
  const std::int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow == 0) return value;
  std::uint64_t large = 0;
  return nb::try_cast(object, large) ? Scalar(large) : Scalar(to_integer(object));
}

bool is_one_number(nb::handle object) {
  return nb::isinstance<Size>(object) || PySequence_Check(object.ptr()) == 0;
}

/// As Python does, a bound that is too large for an integer means the end.
std::optional<Size> to_bound(nb::handle object) {
  if (object.is_none()) return std::nullopt;
  if (nb::isinstance<Size>(object)) return nb::cast<Size>(object);
  const Py_ssize_t value = PyNumber_AsSsize_t(object.ptr(), nullptr);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

/// Arrays have `__index__` too. One of them counts if it has no axes and holds an integer.
bool is_position(nb::handle item) {
  if (nb::isinstance<Size>(item)) return true;
  if (PyBool_Check(item.ptr()) || PyIndex_Check(item.ptr()) == 0) return false;
  if (!nb::hasattr(item, "__len__")) return true;
  return nb::getattr(item, "ndim", nb::none()).equal(nb::int_(0)) &&
         std::string(nb::str(nb::handle(item.attr("dtype"))).c_str()).find("int") !=
             std::string::npos;
}

Slice pick(const Tensor& x, std::size_t axis, Size position) {
  const Size length = kfuse::extent(x, static_cast<std::int64_t>(axis));
  const std::int64_t extent = length.example();
  if (position.example() < -extent || position.example() >= extent) {
    const std::string message = "index " + std::to_string(position.example()) +
                                " is out of range for axis " + std::to_string(axis) + " of shape " +
                                to_string(x.shape());
    throw nb::index_error(message.c_str());
  }
  // In a program's run a position may be out of range. The slice is then empty, and cannot be
  // squeezed. `whole` is -1 for a position from the end, and would be below that or above 0 then.
  const Size whole = position / length;
  const Size start = position % length + whole * (whole + 1) * length;
  return {start, start + 1};
}

}  // namespace

thread_local bool shapes_are_sizes = false;

std::shared_ptr<nb::object> shareable(nb::handle object) {
  return {new nb::object(nb::borrow(object)), [](nb::object* held) {
            if (!nb::is_alive()) return;
            const WithGil locked;
            delete held;
          }};
}

nb::object converter_for(const nb::iterable& arguments) {
  return nb::module_::import_("kfuse._arrays").attr("converter")(*arguments);
}

Tensor to_tensor(nb::handle object, Beside beside) {
  if (nb::isinstance<Tensor>(object)) return *nb::inst_ptr<Tensor>(object);
  nb::list others;
  for (const nb::handle other : beside) others.append(other);
  return nb::cast<Tensor>(converter_for(nb::borrow<nb::iterable>(others))(object));
}

Tensor to_tensor(nb::handle object, DType dtype, nb::handle beside) {
  if (nb::isinstance<Tensor>(object)) return *nb::inst_ptr<Tensor>(object);
  const nb::object asarray = nb::module_::import_("kfuse").attr("asarray");
  const nb::object place = nb::isinstance<Tensor>(beside) ? nb::borrow(beside) : nb::none();
  return nb::cast<Tensor>(asarray(object, "dtype"_a = dtype,
                                  "device"_a = nb::getattr(place, "device", nb::none()),
                                  "engine"_a = nb::getattr(place, "engine", nb::none())));
}

std::optional<Scalar> to_scalar(nb::handle object) {
  if (PyFloat_Check(object.ptr())) return PyFloat_AsDouble(object.ptr());
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  if (PyLong_Check(object.ptr())) return to_wide_integer(object);
  if (PyComplex_Check(object.ptr()))
    return std::complex(PyComplex_RealAsDouble(object.ptr()), PyComplex_ImagAsDouble(object.ptr()));
  if (!nb::isinstance(object, nb::module_::import_("numpy").attr("generic"))) return std::nullopt;
  const nb::object plain = object.attr("item")();
  const bool is_number =
      PyFloat_Check(plain.ptr()) || PyLong_Check(plain.ptr()) || PyComplex_Check(plain.ptr());
  return is_number ? to_scalar(plain) : std::nullopt;
}

Operand to_operand(nb::handle object, Beside beside) {
  if (nb::isinstance<Tensor>(object)) return *nb::inst_ptr<Tensor>(object);
  if (nb::isinstance<Size>(object)) {
    const auto* found = std::ranges::find_if(
        beside, [](nb::handle other) { return nb::isinstance<Tensor>(other); });
    const Tensor partner = to_tensor(found != beside.end() ? *found : *beside.begin());
    const Context::Scope scope(partner.engine().context(partner.device()));
    return partner.engine().full({}, nb::cast<Size>(object));
  }
  if (const std::optional<Scalar> scalar = to_scalar(object)) return *scalar;
  return to_tensor(object, beside);
}

Size to_size(nb::handle object) {
  return nb::isinstance<Size>(object) ? nb::cast<Size>(object) : to_integer(object);
}

Shape to_shape(nb::handle object) {
  if (is_one_number(object)) return {to_size(object)};
  Shape shape;
  for (const nb::handle item : object) shape.push_back(to_size(item));
  return shape;
}

Program::Sizes to_sizes(nb::handle objects) {
  Program::Sizes sizes;
  for (const nb::handle item : objects) sizes.push_back(to_size(item));
  return sizes;
}

Dims to_dims(nb::handle object) {
  if (is_one_number(object)) return to_integer(object);
  Dims dims;
  for (const nb::handle item : object) dims.push_back(to_integer(item));
  return dims;
}

Axes to_axes(nb::handle object) { return object.is_none() ? Axes::all() : Axes(to_dims(object)); }

nb::tuple to_tuple(const Dims& dims) {
  return nb::tuple(nb::cast(std::vector(dims.begin(), dims.end())));
}

Device to_device(nb::handle object) {
  if (nb::isinstance<Device>(object)) return nb::cast<Device>(object);
  const std::string name = nb::str(object).c_str();
  if (name == "cpu") return Device::cpu();
  if (name == "cuda") return Device::cuda();
  int index = -1;
  const char* end = name.data() + name.size();
  if (name.starts_with("cuda:") && std::from_chars(&name[5], end, index).ptr == end && index >= 0)
    return Device::cuda(index);
  throw Error(ErrorCode::invalid_argument,
              repr_of(object) + R"( is no device. Use "cpu", "cuda" or "cuda:1".)");
}

std::string device_name(nb::handle device) {
  const std::string name = nb::str(device).c_str();
  return name == "cuda" ? to_string(Device::cuda()) : name;
}

DType to_dtype(nb::handle object) {
  if (DType dtype{}; nb::try_cast(object, dtype, false)) return dtype;
  return nb::cast<DType>(nb::module_::import_("kfuse._arrays").attr("to_dtype")(object));
}

Index to_index(const Tensor& x, nb::handle key) {
  const nb::tuple items =
      nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  std::size_t named = 0;
  std::size_t ellipses = 0;
  for (const nb::handle item : items) {
    ellipses += item.ptr() == Py_Ellipsis ? 1U : 0U;
    named += item.ptr() == Py_Ellipsis || item.is_none() ? 0U : 1U;
  }
  if (ellipses > 1 || named > x.ndim())
    throw nb::index_error(
        ("the index " + repr_of(key) + " does not fit shape " + to_string(x.shape())).c_str());
  Index index;
  for (const nb::handle item : items) {
    const std::size_t axis = index.slices.size();
    if (item.ptr() == Py_Ellipsis) {
      index.slices.resize(axis + x.ndim() - named);
    } else if (item.is_none()) {
      index.added.push_back(
          static_cast<std::int64_t>(axis - index.dropped.size() + index.added.size()));
    } else if (nb::isinstance<nb::slice>(item)) {
      index.slices.push_back({to_bound(item.attr("start")), to_bound(item.attr("stop")),
                              to_bound(item.attr("step")).value_or(1)});
    } else if (is_position(item)) {
      index.slices.push_back(pick(x, axis, to_size(item)));
      index.dropped.push_back(static_cast<std::int64_t>(axis));
    } else {
      throw nb::index_error(
          "an index is made of integers, slices, None and ... Use take or where for arrays of "
          "indices or masks.");
    }
  }
  return index;
}

nb::list describe(std::span<const MemoryView> views, const Hold& hold, std::size_t first) {
  using Held = std::shared_ptr<const void>;
  nb::list described;
  for (const MemoryView& view : views) {
    const nb::capsule owner(new Held(hold(first++)),
                            [](void* held) noexcept { delete static_cast<Held*>(held); });
    described.append(nb::make_tuple(reinterpret_cast<std::uintptr_t>(view.data), view.dtype,
                                    to_tuple(view.shape), to_tuple(view.strides), owner));
  }
  return described;
}

nb::str fields_text(nb::handle self) {
  nb::list parts;
  const nb::object members = self.type().attr("__dict__");
  for (const nb::handle name : members) {
    if (!nb::hasattr(members[name], "fget")) continue;
    const nb::object value = nb::getattr(self, name);
    if (!value.is_none()) parts.append(nb::str("{}={!r}").format(name, value));
  }
  return nb::str("{}({})").format(self.type().attr("__name__"), nb::str(", ").attr("join")(parts));
}

}  // namespace kfuse::python
