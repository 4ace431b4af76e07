#include "python/src/arrays/base.hpp"

#include "python/src/arrays/numpy.hpp"

#include <kfuse/detail/python.hpp>

namespace kfuse::python::arrays {
namespace {

// An update passes over the whole base, so it may cost this many times what it writes.
constexpr std::int64_t most_overwork = 4;
// Each is a mask in the kernel that reads it.
constexpr std::size_t most_updates = 4;
// Committing one looks through all pending work, which those that wait are part of.
constexpr std::size_t most_patches = 16;
// A program is planned once, and up to this size a pass costs less than another launch.
constexpr std::int64_t most_replayed_elements = 1 << 12;

// A base is evaluated for the sake of an element if it is this small, or has been asked for more.
constexpr std::int64_t most_piecemeal_elements = 64;
constexpr std::uint64_t most_lazy_peeks = 4;

std::uint64_t captures_made = 0;

Tensor with_values_put(Tensor x, const Patch& patch) {
  return (patch.adds ? index_add : index_put)(std::move(x), patch.indices, patch.values, 0);
}

Tensor updated(Tensor base, const Patch& patch) {
  Tensor values =
      patch.indices.defined() ? with_values_put(patch.view.read(base), patch) : patch.values;
  return patch.view.update(std::move(base), std::move(values));
}

Tensor shown_by(const View* view, Tensor base) {
  if (view == nullptr) return base;
  Tensor x = view->read(std::move(base));
  return view->part == Part::whole ? x : (view->part == Part::real ? real : imag)(std::move(x));
}

}  // namespace

CaptureScope::CaptureScope() : id(++captures_made), outer_(std::exchange(active, this)) {}

Base::Base(Tensor value, bool is_foreign)
    : shape(value.shape()),
      dtype(value.dtype()),
      device(value.device()),
      value_(std::move(value)),
      is_foreign_(is_foreign) {}

Base::Base(nb::object number, DType type)
    : dtype(type), device(Device::cpu()), number_(std::move(number)) {}

std::unique_lock<std::recursive_mutex> Base::locked() {
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock.owns_lock()) return lock;
  const WithoutGil released;
  return std::unique_lock(mutex_);
}

bool Base::is_outside_capture() const {
  return CaptureScope::active != nullptr && CaptureScope::active->id != capture_;
}

void Base::note_read() {
  if (!is_outside_capture()) return;
  const CaptureScope::Guard guard(shared_from_this(), version_);
  std::vector<CaptureScope::Guard>& guards = CaptureScope::active->guards;
  if (std::ranges::count(guards, guard) == 0) guards.push_back(guard);
}

void Base::begin_write() {
  if (is_outside_capture()) {
    throw Error(ErrorCode::invalid_argument,
                "compile: the function writes to an array that it closes over, which a replay "
                "would not do. Pass that in as an argument.");
  }
  if (!value_.defined()) value_ = read(nullptr);
  number_.reset();
  ++version_;
}

bool Base::is_large(std::int64_t elements) const {
  return elements * most_overwork >= size_of(shape) ||
         (capture_ != 0 && size_of(shape) <= most_replayed_elements);
}

/// A step makes an update divide, and gather.
bool Base::updates_cheaply(const Patch& patch) const {
  return is_large(0) || (patch.view.has_unit_steps() && !patch.view.under);
}

bool Base::has_patch_on(const View* view) const {
  return std::ranges::any_of(patches_, [&](const Patch& patch) {
    return view == nullptr || view->may_overlap(patch.view);
  });
}

void Base::catch_up(std::int64_t elements) {
  const auto is_cheap = [&](const Patch& patch) { return updates_cheaply(patch); };
  // Once in memory, a base that has been written in place is quicker written so again.
  if (!is_large(elements) || patches_.size() > most_updates ||
      (is_written_in_place_ && !is_large(0)) || !std::ranges::all_of(patches_, is_cheap))
    return commit();
  for (; !patches_.empty(); patches_.erase(patches_.begin())) value_ = updated(value_, patches_[0]);
}

Tensor Base::read(const View* view, bool in_place) {
  const auto lock = locked();
  note_read();
  if (const std::optional<Scalar> only = value_.defined() ? std::nullopt : number_of(number_))
    return shown_by(view, numpy().engine.full({}, *only, dtype));
  // A tensor of its own keeps its value when that memory is written.
  if (is_foreign_) return shown_by(view, astype(value_, dtype));
  if (!has_patch_on(view)) return shown_by(view, value_);
  if (is_outside_capture()) {
    Tensor current = value_;
    for (const Patch& patch : patches_) current = updated(std::move(current), patch);
    return shown_by(view, std::move(current));
  }
  catch_up(in_place ? 0 : size_of(view != nullptr ? view->counts : shape));
  return shown_by(view, value_);
}

Tensor Base::snapshot(const View* view) {
  Tensor x = read(view);
  if (is_foreign_ && CaptureScope::active == nullptr) return unlocked(&Tensor::copy, x);
  return x.size() < size_of(shape) ? kfuse::detail::record_copy(std::move(x)) : x;
}

Tensor Base::lend(const View* view, Tensor& keep) {
  const auto lock = locked();
  if (value_.defined() && !is_outside_capture()) {
    commit();
    unlocked([&] { numpy().engine.eval(value_); });
    const kfuse::detail::Sharing sharing = kfuse::detail::sharing_of(value_);
    if (!is_foreign_ && sharing.is_alias && sharing.shares_memory)
      value_ = unlocked(&Tensor::copy, value_);
  }
  keep = value_;
  return read(view);
}

void Base::replace(Tensor value) {
  if (is_foreign_) return write({View(shape), std::move(value)});
  const auto lock = locked();
  begin_write();
  patches_.clear();
  is_written_in_place_ = false;
  peeks_ = 0;
  value_ = std::move(value);
}

void Base::write(Patch patch) {
  const auto lock = locked();
  begin_write();
  const bool is_put = patch.indices.defined();
  const std::int64_t elements = is_put ? patch.view.size() /
                                             std::max<std::int64_t>(patch.view.shape[0], 1) *
                                             patch.indices.size()
                                       : patch.view.size();
  if (!is_foreign_ && is_large(elements) && updates_cheaply(patch)) {
    if (!is_put && elements == size_of(shape)) patches_.clear();
    catch_up(elements);
    value_ = updated(value_, patch);
    is_written_in_place_ = false;
    peeks_ = 0;
    return;
  }
  patches_.push_back(std::move(patch));
  if (is_foreign_ || patches_.size() > most_patches) commit();
}

void Base::commit() {
  const auto lock = locked();
  if (patches_.empty()) return;
  const kfuse::detail::Sharing sharing = kfuse::detail::sharing_of(value_);
  // What a capture has in memory is a constant of its program.
  const bool is_constant =
      capture_ != 0 && CaptureScope::active != nullptr && value_.is_evaluated();
  if (!is_foreign_ && (sharing.has_copies || sharing.is_alias || is_constant))
    value_ = kfuse::detail::record_copy(value_);
  // Evaluated first, so that the views below lie on it.
  if (CaptureScope::active == nullptr && !value_.is_evaluated()) {
    unlocked([&] { numpy().engine.eval(value_); });
    if (kfuse::detail::sharing_of(value_).is_alias) value_ = unlocked(&Tensor::copy, value_);
  }
  is_written_in_place_ = true;
  while (!patches_.empty()) {
    // Another library's memory is written now or never. Any other write can be tried again.
    const Patch patch = patches_[0];
    if (is_foreign_) patches_.clear();
    Tensor destination = patch.view.read(slice(value_, {}));
    Tensor values = patch.indices.defined() ? with_values_put(destination, patch) : patch.values;
    unlocked([&] { numpy().engine.eval_into(std::move(destination), std::move(values)); });
    if (!is_foreign_) patches_.erase(patches_.begin());
  }
}

std::byte* Base::address_of(const View* view) const {
  if (device != Device::cpu() || !value_.defined() || !value_.is_evaluated() ||
      (view != nullptr && view->part != Part::whole))
    return nullptr;
  const MemoryView memory = value_.memory();
  std::int64_t offset = 0;
  std::int64_t rest = view != nullptr ? view->first() : 0;
  for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis])
    offset += rest % shape[axis] * memory.strides[axis];
  return static_cast<std::byte*>(memory.data) + offset * static_cast<std::int64_t>(size_of(dtype));
}

nb::object Base::peek(const View* view) {
  if (number().is_valid() && (view == nullptr || view->part == Part::whole)) return number_;
  const auto lock = locked();
  if (CaptureScope::active != nullptr) return {};
  if (has_patch_on(view)) commit();
  // Code that goes element by element is quicker with no ops at all.
  const bool is_read_piecemeal =
      size_of(shape) <= most_piecemeal_elements || ++peeks_ > most_lazy_peeks;
  if (is_read_piecemeal && device == Device::cpu() && value_.defined() && !value_.is_evaluated())
    unlocked([&] { numpy().engine.eval(value_); });
  const std::byte* address = address_of(view);
  return address != nullptr ? load_number(dtype, address) : nb::object();
}

bool Base::poke(const View& view, Scalar value) {
  const auto lock = locked();
  if (!patches_.empty() || is_foreign_ || CaptureScope::active != nullptr) return false;
  std::byte* address = address_of(&view);
  if (address == nullptr) return false;
  const auto [has_copies, has_readers, is_alias, shares_memory, is_hosts, is_exported] =
      kfuse::detail::sharing_of(value_);
  if (has_copies || has_readers || is_alias || shares_memory ||
      !store_number(dtype, address, value))
    return false;
  begin_write();
  return true;
}

}  // namespace kfuse::python::arrays
