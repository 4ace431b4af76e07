#include "python/src/arrays/capture.hpp"

namespace kfuse::python::arrays {
namespace {

std::uint64_t captures_made = 0;

std::string_view contents_of(const Storage& storage) {
  return {storage.data(), static_cast<std::size_t>(storage.bytes())};
}

}  // namespace

bool Guard::holds() {
  const Storage& now = storage();
  if (now.data() != data) return false;
  if (!took_values || (now.version() == version && !now.is_shared())) return true;
  if (now.is_remote() || contents_of(now) != values) return false;
  // An outsider may yet write to it, and let go, before the next look.
  if (!now.is_shared()) version = now.version();
  return true;
}

CaptureScope::CaptureScope()
    : outer_(std::exchange(active, this)),
      outer_id_(std::exchange(Captures::here, ++captures_made)) {
  ++Captures::running;
}

CaptureScope::~CaptureScope() {
  --Captures::running;
  Captures::here = outer_id_;
  active = outer_;
}

Guard& CaptureScope::guard_for(const Array& array) {
  const nb::handle owner = array.owner->object();
  const auto known =
      std::ranges::find_if(guards_, [&](const Guard& x) { return x.owner.is(owner); });
  array.storage().anchor();
  return known != guards_.end() ? *known : guards_.emplace_back(nb::borrow(owner));
}

std::vector<Guard> CaptureScope::take_guards() {
  for (Guard& guard : guards_) {
    const Storage& storage = guard.storage();
    guard.data = storage.data();
    guard.version = storage.version() - (storage.is_shared() && !storage.is_remote() ? 1 : 0);
    if (guard.took_values && !storage.is_remote()) guard.values = contents_of(storage);
  }
  return std::move(guards_);
}

void note_values_read(const Array& array) {
  if (Captures::current() != 0 &&
      (array.storage().is_outside_capture() || array.storage().is_shared()))
    CaptureScope::active->guard_for(array).took_values = true;
}

void refuse_if_closed_over(const Array& array) {
  if (!array.storage().is_outside_capture()) return;
  throw Error(ErrorCode::invalid_argument,
              "compile: the function writes to an array that it closes over, which a replay would "
              "not do. Pass that in as an argument.");
}

}  // namespace kfuse::python::arrays
