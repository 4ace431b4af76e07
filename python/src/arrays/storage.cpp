#include "python/src/arrays/storage.hpp"

#include "python/src/arrays/strided.hpp"

#include <kfuse/detail/python.hpp>

namespace kfuse::python::arrays {
namespace {

// A pending read or write of a part passes over the whole, which may be this many times as large.
constexpr std::int64_t most_overwork = 4;
// A deferred write takes a second buffer. Past this size, that matters more than fusing does.
constexpr std::int64_t most_doubled_bytes = 32 << 20;
// Small results, such as the means of rows, stay lazy for the large op that will probably follow.
constexpr int most_small_steps = 8;
// A program is planned once, and up to this size a pass costs less than another launch.
constexpr std::int64_t most_replayed_bytes = 32 << 10;

char no_elements = 0;

class Busy {
 public:
  explicit Busy(int& count) : count_(++count) {}
  Busy(const Busy&) = delete;
  Busy& operator=(const Busy&) = delete;
  ~Busy() { --count_; }

 private:
  int& count_;
};

std::int64_t bytes_of(const Tensor& x) {
  return x.size() * static_cast<std::int64_t>(size_of(x.dtype()));
}

[[noreturn]] void refuse_to_lose_gradient() {
  throw Error(
      ErrorCode::invalid_argument,
      acts_on_float_errors()
          ? "grad: an array is being differentiated, and so NumPy cannot check its ops for "
            "errstate or seterr. Leave those at \"warn\" or \"ignore\"."
          : "grad: an array is being differentiated, and this needs its values, which would "
            "lose the gradient. If it is a function that has no gradient, spell it out in "
            "others. To fill an array, make that with zeros_like, stack or kfuse.array_api. "
            "Only to look, read stop_gradient of it.");
}

}  // namespace

bool is_unshared(const Tensor& x) {
  const kfuse::detail::Sharing sharing = kfuse::detail::sharing_of(x);
  return !sharing.has_copies && !sharing.is_alias && !sharing.shares_memory && !sharing.is_hosts;
}

Tensor unshared(Tensor x) {
  if (is_unshared(x)) return x;
  return kfuse::detail::record_copy(std::move(x));
}

std::int64_t Storage::hold(PyArrayObject* array) {
  PyArrayObject* root = array;
  while (!PyArray_CHKFLAGS(root, NPY_ARRAY_OWNDATA) && PyArray_BASE(root) != nullptr &&
         PyArray_Check(PyArray_BASE(root)))
    root = as_numpy(PyArray_BASE(root));
  is_on_host_ = true;
  data_ = PyArray_BYTES(root);
  bytes_ = PyArray_ITEMSIZE(root);
  // An array that was unpickled lies on bytes, which nothing else can change.
  const auto is_unpickled = [&] {
    return PyArray_BASE(root) != nullptr && PyBytes_CheckExact(PyArray_BASE(root)) &&
           PyArray_ISWRITEABLE(root) && PyArray_ISONESEGMENT(root);
  };
  if (PyArray_CHKFLAGS(root, NPY_ARRAY_OWNDATA) || is_unpickled()) {
    for (int axis = 0; axis < PyArray_NDIM(root); ++axis) bytes_ *= PyArray_DIM(root, axis);
  } else {
    // It is a file's, or another library's.
    root = array;
    is_pinned_ = true;
    const auto rank = static_cast<std::size_t>(PyArray_NDIM(array));
    const auto [first, end] = Geometry{PyArray_TYPE(array), 0, std::span(PyArray_DIMS(array), rank),
                                       std::span(PyArray_STRIDES(array), rank)}
                                  .bounds();
    data_ = PyArray_BYTES(array) + first;
    bytes_ = end - first;
  }
  root_ = nb::borrow(reinterpret_cast<PyObject*>(root));
  return PyArray_BYTES(array) - data_;
}

void Storage::release() {
  root_.reset();
  value_ = {};
  data_ = nullptr;
  is_on_host_ = is_read_ = is_borrowed_ = is_updated_ = false;
  ++version_;
}

void Storage::hold(Tensor value, int small_steps) {
  // They go last, since freeing them may let go of the GIL.
  const std::pair old(std::move(root_), std::move(value_));
  release();
  value_ = std::move(value);
  bytes_ = bytes_of(value_);
  device_ = value_.device();
  small_steps_ = small_steps;
  is_captured_ = Captures::current() != 0;
}

Geometry Storage::hold_foreign(const Tensor& memory) {
  const MemoryView there = memory.memory();
  Geometry view = Geometry::of(there);
  const auto [first, end] = view.bounds();
  // As a tensor of all its bytes, like any other.
  value_ = kfuse::detail::on_memory_of(
      memory, {static_cast<char*>(there.data) + first, DType::uint8, {end - first}, {1}});
  data_ = there.data != nullptr ? static_cast<char*>(there.data) + first : &no_elements;
  bytes_ = end - first;
  device_ = there.device;
  is_pinned_ = true;
  view.offset = -first;
  return view;
}

bool Storage::is_shared() const {
  if (is_pinned_ || busy_ > 0) return true;
  if (!root_.is_valid())
    return data_ != nullptr && !is_on_host_ && kfuse::detail::sharing_of(value_).is_exported;
  return Py_REFCNT(root_.ptr()) > (is_borrowed_ ? 2 : 1);
}

void Storage::compute() {
  while (data_ == nullptr) {
    if (is_captured_ && kfuse::detail::sharing_of(value_).is_stand_in) {
      throw Error(ErrorCode::invalid_argument,
                  "compile: the arrays of a function that is captured have no values, so it cannot "
                  "test them, or make a call that only NumPy can. Write a choice between values "
                  "with where, and move such a call out of the function.");
    }
    if (is_captured_ && kfuse::detail::sharing_of(value_).has_gradient) refuse_to_lose_gradient();
    const std::uint64_t version = version_;
    Tensor value = value_;
    if (!value.is_evaluated()) unlocked([&] { engine().eval(value); });
    if (data_ != nullptr || version_ != version) continue;
    // It has been assigned to another array, and was left in that one's memory.
    const bool is_guest = kfuse::detail::sharing_of(value).is_alias;
    if (is_guest) value = unlocked(&Tensor::copy, value);
    void* data =
        device_ == Device::cpu() ? value.memory().data : unlocked(&Tensor::memory, value).data;
    if (data_ != nullptr || version_ != version) continue;
    std::swap(value_, value);
    take_address(data);
  }
}

void Storage::take_computed() { take_address(value_.memory().data); }

void Storage::take_address(void* data) {
  data_ = data != nullptr ? static_cast<char*>(data) : &no_elements;
  is_on_host_ = device_ == Device::cpu();
  is_read_ = true;
  is_updated_ = is_captured_ = false;
}

void Storage::settle() {
  compute();
  const std::uint64_t version = ++version_;
  if (!is_read_) return;
  const kfuse::detail::Sharing sharing = kfuse::detail::sharing_of(value_);
  if (sharing.has_readers || sharing.shares_memory) {
    const Busy busy(busy_);
    const Tensor memory = value_;
    unlocked([&] { engine().settle(memory); });
  }
  // A write that another thread is making, or has made since, leaves its value in this memory.
  is_read_ = busy_ > 0 || version_ != version;
}

PyArrayObject* Storage::root() {
  if (root_.is_valid()) return as_numpy(root_);
  const Shape shape = value_.shape();
  PyArray_Descr* descr = facts_of(type_of(value_.dtype())).descr;
  Py_INCREF(reinterpret_cast<PyObject*>(descr));
  nb::object made =
      checked(PyArray_NewFromDescr(&PyArray_Type, descr, static_cast<int>(shape.size()),
                                   shape.begin(), nullptr, data_, NPY_ARRAY_WRITEABLE, nullptr));
  nb::capsule owner(new Tensor(value_), [](void* x) noexcept { delete static_cast<Tensor*>(x); });
  if (PyArray_SetBaseObject(as_numpy(made), owner.release().ptr()) < 0) throw nb::python_error();
  root_ = std::move(made);
  return as_numpy(root_);
}

bool Storage::is_whole(const Geometry& view) const {
  return view.size() * view.itemsize() == bytes_ && view.is_dense();
}

bool Storage::covers_much(const Geometry& view) const {
  // A part of a complex number takes the whole.
  return view.without_repeats().size() * view.itemsize() * most_overwork >= bytes_;
}

bool Storage::stays_lazy(const Geometry& view) const {
  if (!is_pending() || small_steps_ >= most_small_steps) return false;
  if (is_whole(view) && view.dtype() == value_.dtype()) return true;
  // The steps of a stencil would otherwise pile up, each computing the last one several times.
  const bool has_all = view.without_repeats().size() == value_.size();
  return (has_all || (!is_updated_ && covers_much(view))) && box_kind(value_, view);
}

Tensor Storage::new_tensor_on(const Geometry& view) {
  if (!value_.defined()) {
    value_ = engine().borrow(static_cast<void*>(data_), DType::uint8, {bytes_}, {},
                             [root = shareable(root_)] {});
    is_borrowed_ = true;
  }
  is_read_ = true;
  return kfuse::detail::on_memory_of(value_, view.in_elements(data_));
}

Tensor Storage::placed(const Geometry& view) {
  if (!is_whole(view)) return new_tensor_on(view);
  // Reads of the whole are one tensor, so that a kernel loads it once.
  if (!value_.defined() || value_.dtype() != view.dtype() || value_.shape() != view.shape)
    value_ = new_tensor_on(view);
  is_read_ = true;
  return value_;
}

Tensor Storage::read(const Geometry& view) {
  if (is_captured_ || (Captures::current() == 0 && stays_lazy(view)))
    return read_view(value_, view);
  compute();
  return view.size() == 0 && value_.defined() ? read_view(value_, view) : placed(view);
}

bool Storage::may_defer(const Geometry& view) const {
  if (is_anchored_ || is_shared() || !covers_much(view)) return false;
  if (!is_whole(view)) return is_pending();
  return is_pending() || bytes_ <= most_doubled_bytes || device_ != Device::cpu();
}

/// All of it, in the view's dtype unless it is pending. Undefined if there is no such thing.
Tensor Storage::base_for(const Geometry& view) {
  if (data_ == nullptr && (is_captured_ || is_pending())) return value_;
  compute();
  if (bytes_ % view.itemsize() != 0 || view.offset % view.itemsize() != 0) return {};
  const bool fits = value_.defined() && value_.dtype() == view.dtype();
  return placed(
      Geometry::dense(fits ? value_.shape() : Shape{bytes_ / view.itemsize()}, view.type));
}

bool Storage::defers(const Geometry& view, const Tensor& value, bool is_masked) {
  if (is_anchored_ || is_shared() || !covers_much(view)) return false;
  if (is_whole(view)) return is_masked || may_defer(view);
  const Tensor base = base_for(view);
  if (!base.defined() || !box_kind(base, view).value_or(BoxKind{}).has_unit_steps) return false;
  // In place, a stencil would take a temporary and a second pass.
  return data_ == nullptr || is_masked || kfuse::detail::reads_shifted(value, placed(view));
}

bool Storage::write(const Geometry& view, Tensor value, const Tensor& mask) {
  if (view.size() == 0) return true;
  const auto merged = [&] { return mask.defined() ? where(mask, value, read(view)) : value; };
  if (Captures::current() != 0) return write_in_capture(view, merged()), true;
  for (std::uint64_t version = version_; defers(view, value, mask.defined()); version = version_) {
    const bool is_part = !is_whole(view);
    Tensor next = merged();
    if (is_part) next = update_view(base_for(view), view, std::move(next));
    // The value has a handle here too, which is about to go.
    const bool is_ours = !is_part && !mask.defined();
    if (is_ours) value = {};
    next = unshared(std::move(next));
    if (version_ == version && !is_shared()) {
      hold(std::move(next));
      is_updated_ = is_part;
      return true;
    }
    if (is_ours) value = std::move(next);
  }
  if (mask.defined() && device_ == Device::cpu()) return false;
  compute();
  if (mask.defined()) value = merged();
  const Busy busy(busy_);
  ++version_;
  Tensor destination = new_tensor_on(view);
  unlocked([&] { engine().eval_into(std::move(destination), std::move(value)); });
  ++version_;
  return true;
}

void Storage::write_in_capture(const Geometry& view, Tensor value) {
  bytes_written += view.size() * view.itemsize();
  const bool is_part = !is_whole(view);
  if (!is_part) return hold(unshared(std::move(value)));
  Tensor base = base_for(view);
  if (!is_captured_) hold(kfuse::detail::record_copy(base));
  if (kfuse::detail::is_differentiating() || covers_much(view) || bytes_ <= most_replayed_bytes ||
      view.dtype() != value_.dtype() || !box_kind(value_, view).value_or(BoxKind{}).is_in_own_shape)
    return hold(unshared(update_view(value_, view, std::move(value))));
  base = {};
  // What a capture has in memory is a constant of its program.
  value_ = value_.is_evaluated() ? kfuse::detail::record_copy(value_) : unshared(std::move(value_));
  ++version_;
  engine().eval_into(read_view(slice(value_, {}), view), std::move(value));
}

}  // namespace kfuse::python::arrays
