#include "python/src/arrays/shortcuts.hpp"

#include "python/src/arrays/loops.hpp"

#include <cstring>

namespace kfuse::python::arrays {
namespace {

// Past this, NumPy's fixed cost no longer shows.
constexpr std::int64_t most_elements = 256;

/// The offsets of the elements that a key picks.
class Picks {
 public:
  /// Returns false unless that is the usual case, and the key is good.
  bool find(const Array& x, const Array& key) {
    const Geometry& from = x.geometry;
    const Geometry& by = key.geometry;
    if (from.shape.size() != 1 || by.shape.size() != 1 ||
        by.shape[0] > std::min(most_elements, shared->least_recorded - 1) ||
        !x.storage().is_readable() || !key.storage().is_readable())
      return false;
    const char* item = key.data();
    const std::int64_t extent = from.shape[0];
    const std::int64_t stride = from.strides[0];
    const std::int64_t step = by.strides[0];
    std::size_t found = 0;
    if (by.type == NPY_BOOL && by.shape[0] == extent) {
      for (std::int64_t i = 0; i < extent; ++i, item += step) {
        offsets_[found] = i * stride;
        found += *item != 0 ? 1 : 0;
      }
    } else if (by.dtype() == DType::int64) {
      for (const auto count = static_cast<std::size_t>(by.shape[0]); found < count; item += step) {
        std::int64_t index = 0;
        std::memcpy(&index, item, sizeof index);
        if (index < -extent || index >= extent) return false;
        offsets_[found++] = (index < 0 ? index + extent : index) * stride;
      }
    } else {
      return false;
    }
    count_ = found;
    return true;
  }

  [[nodiscard]] std::int64_t count() const { return static_cast<std::int64_t>(count_); }

  /// Copies between the picked elements of `x` and a run of others.
  template <bool puts>
  void copy(const Array& x, char* run, std::int64_t step) const {
    const auto with_size = [&, data = x.data(), count = count_](auto bytes) {
      for (std::size_t i = 0; i < count; ++i, run += step)
        puts ? std::memcpy(data + offsets_[i], run, bytes)
             : std::memcpy(run, data + offsets_[i], bytes);
    };
    const auto bytes = static_cast<std::size_t>(x.geometry.itemsize());
    bytes == 8   ? with_size(std::integral_constant<std::size_t, 8>())
    : bytes == 4 ? with_size(std::integral_constant<std::size_t, 4>())
                 : with_size(bytes);
  }

 private:
  std::array<std::int64_t, most_elements> offsets_;
  std::size_t count_ = 0;
};

nb::object copy_of(const Array& x) {
  const Geometry& view = x.geometry;
  if (!x.storage().is_readable() || !view.is_dense() || view.size() >= shared->least_recorded)
    return {};
  nb::object made = new_empty(view.shape, view.type);
  std::memcpy(array_in(made)->data(), x.data(),
              static_cast<std::size_t>(view.size() * view.itemsize()));
  return made;
}

nb::object zeros(PyObject* length) {
  int overflow = 0;
  const std::int64_t count =
      PyLong_CheckExact(length) ? PyLong_AsLongAndOverflow(length, &overflow) : 0;
  if (count <= 0 || count > most_elements) return {};
  nb::object made = new_empty({count}, NPY_DOUBLE);
  std::memset(array_in(made)->data(), 0, static_cast<std::size_t>(count) * sizeof(double));
  return made;
}

nb::object with_shape(const Array& x, const Shape& shape) {
  if (!x.geometry.is_dense() || x.geometry.size() == 0) return {};
  x.storage().was_layout_seen = true;
  Geometry view = Geometry::dense(shape, x.geometry.type);
  view.offset = x.geometry.offset;
  return new_view(x, view);
}

/// The extents are integers, or a tuple of them.
nb::object reshaped(const Array& x, std::span<PyObject* const> given) {
  const bool is_tuple = given.size() == 1 && PyTuple_CheckExact(given[0]);
  const Py_ssize_t rank = is_tuple ? Py_SIZE(given[0]) : std::ssize(given);
  if (rank == 0 || std::cmp_greater(rank, max_rank)) return {};
  Shape shape;
  std::int64_t left = x.geometry.size();
  std::optional<Py_ssize_t> unknown;
  for (Py_ssize_t axis = 0; axis < rank; ++axis) {
    PyObject* item =
        is_tuple ? PyTuple_GetItem(given[0], axis) : given[static_cast<std::size_t>(axis)];
    int overflow = 0;
    const std::int64_t extent =
        PyLong_CheckExact(item) ? PyLong_AsLongAndOverflow(item, &overflow) : 0;
    if (extent == -1 && overflow == 0 && !unknown) {
      unknown = axis;
    } else if (extent > 0 && left % extent == 0) {
      left /= extent;
    } else {
      return {};
    }
    shape.push_back(extent);
  }
  if (unknown) shape[*unknown] = std::exchange(left, 1);
  return left == 1 ? with_shape(x, shape) : nb::object();
}

}  // namespace

nb::object take_shortcut(Shortcut shortcut, const Arguments& arguments) {
  if (arguments.names != nullptr || arguments.count == 0) return {};
  const std::span items(arguments.items, static_cast<std::size_t>(arguments.count));
  if (shortcut == Shortcut::dot || shortcut == Shortcut::matmul) {
    const char* name = shortcut == Shortcut::dot ? "dot" : "matmul";
    return items.size() == 2 ? multiply_vectors(name, items[0], items[1]) : nb::object();
  }
  if (shortcut == Shortcut::zeros) return items.size() == 1 ? zeros(items[0]) : nb::object();
  const Array* x = array_or_selection_in(items[0]);
  if (x == nullptr || x->selection || x->is_scalar) return {};
  if (shortcut == Shortcut::reshape) return reshaped(*x, items.subspan(1));
  if (items.size() > 1) return {};
  switch (shortcut) {
    case Shortcut::asarray: return nb::borrow(items[0]);
    case Shortcut::ravel: return with_shape(*x, {x->geometry.size()});
    case Shortcut::transpose: return new_view(*x, x->geometry.transposed());
    default: return copy_of(*x);
  }
}

nb::object pick_at_once(const Array& x, const Array& key) {
  Picks picks;
  if (!picks.find(x, key)) return {};
  nb::object made = new_empty({picks.count()}, x.geometry.type);
  picks.copy<false>(x, array_in(made)->data(), x.geometry.itemsize());
  return made;
}

bool put_at_once(const Array& x, const Array& key, nb::handle value) {
  const Array* from = array_or_selection_in(value);
  Element element;
  if (from == nullptr && !(is_number(value) && pack(value, x.geometry.type, element))) return false;
  Picks picks;
  if (!x.is_writable || !x.storage().is_writable() || !picks.find(x, key)) return false;
  if (from != nullptr) {
    // Even the same elements would spoil it, since they go to other places.
    const Geometry unlike = x.geometry.widened(2);
    if (from->selection || from->geometry.type != x.geometry.type ||
        !from->storage().is_readable() || from->geometry.shape != Shape{picks.count()} ||
        may_spoil({x.data(), &unlike}, {from->data(), &from->geometry}))
      return false;
  }
  x.storage().note_write();
  from != nullptr ? picks.copy<true>(x, from->data(), from->geometry.strides[0])
                  : picks.copy<true>(x, element.bytes.data(), 0);
  return true;
}

nb::object multiply_vectors(const char* name, nb::handle a, nb::handle b) {
  const Array* x = array_in(a);
  const Array* y = x != nullptr ? array_in(b) : nullptr;
  if (y == nullptr || x->geometry.shape.size() != 1 || x->geometry.shape != y->geometry.shape ||
      x->geometry.type != y->geometry.type || x->geometry.shape[0] >= shared->least_recorded ||
      !x->storage().is_readable() || !y->storage().is_readable())
    return {};
  PyArray_Descr* descr = facts_of(x->geometry.type).descr;
  Element sum{};
  with_float_errors(name, [&] {
    PyDataType_GetArrFuncs(descr)->dotfunc(x->data(), x->geometry.strides[0], y->data(),
                                           y->geometry.strides[0], sum.bytes.data(),
                                           x->geometry.shape[0], nullptr);
  });
  return checked(PyArray_Scalar(sum.bytes.data(), descr, nullptr));
}

}  // namespace kfuse::python::arrays
