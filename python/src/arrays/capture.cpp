#include "python/src/arrays/capture.hpp"

#include "python/src/arrays/callers.hpp"

#include <kfuse/detail/python.hpp>

#include <cstring>

namespace kfuse::python::arrays {
namespace {

std::uint64_t captures_made = 0;

std::string_view contents_of(const Storage& storage, const Guard::Part& part) {
  return {storage.data() + part.first, static_cast<std::size_t>(part.end - part.first)};
}

bool is_as_it_was_read(const Storage& storage, const Guard::Part& part) {
  const std::string_view now = contents_of(storage, part);
  return part.is_followed ? std::hash<std::string_view>{}(now) == part.hash : now == part.values;
}

[[noreturn]] void refuse_change() {
  throw Error(ErrorCode::invalid_argument,
              "compile: the function changes one of NumPy's own arrays that it has read, which a "
              "replay would not do. Pass that in as an argument, or make a new one.");
}

}  // namespace

nb::object as_ours(nb::handle given) {
  if (array_in(given) != nullptr) return nb::borrow(given);
  if (is_numpys(given)) return can_adopt(as_numpy(given)) ? adopt(as_numpy(given)) : nb::object();
  return as_array(given);
}

nb::object as_ours_or_fail(nb::handle given) {
  if (nb::object ours = as_ours(given); ours.is_valid()) return ours;
  throw Error(ErrorCode::invalid_argument,
              is_numpys(given) ? "compile: it takes and returns arrays of numbers, aligned and in "
                                 "this machine's byte order, on 8 axes at most"
                               : "compile: a function of arrays cannot take or return a " +
                                     std::string(nb::type_name(given.type()).c_str()) +
                                     ". Make them all tensors with kf.asarray, or all arrays.");
}

bool Guard::holds() {
  const Storage& now = storage();
  if (now.data() != data || now.reshapes != reshapes) return false;
  if (now.version() == version && !now.is_shared()) return true;
  const auto has_changed = [&](const Part& x) {
    return !x.is_followed && !is_as_it_was_read(now, x);
  };
  if (std::ranges::any_of(parts, has_changed)) return false;
  // An outsider may yet write to it, and let go, before the next look.
  version = now.is_shared() ? std::nullopt : std::optional(now.version());
  return true;
}

CaptureScope::CaptureScope(bool replayed)
    : is_replayed(replayed),
      outer_(std::exchange(active, this)),
      outer_id_(std::exchange(Captures::here, ++captures_made)) {
  ++Captures::running;
}

CaptureScope::~CaptureScope() {
  --Captures::running;
  Captures::here = outer_id_;
  active = outer_;
}

void CaptureScope::note_read(const Array& array, const Geometry& view, bool is_followed) {
  if (!is_replayed) return;
  Storage& storage = array.storage();
  storage.anchor();
  // One of NumPy's own has a new storage each time that it is used.
  auto guard = std::ranges::find_if(guards_, [&](const Guard& x) {
    const Storage& known = x.storage();
    return &known == &storage ||
           (!known.is_outside_capture() && !storage.is_outside_capture() &&
            known.data() == storage.data() && known.bytes() == storage.bytes());
  });
  if (guard == guards_.end())
    guard = guards_.insert(guard,
                           {nb::borrow(array.owner->object()), storage.data(), storage.reshapes});
  const auto [first, end] = view.bounds();
  const auto has_it = [&](const Guard::Part& x) {
    return x.is_followed == is_followed && x.first <= first && end <= x.end;
  };
  // Only an outsider could change what is followed while the capture lasts.
  if (storage.is_remote() || (is_followed && !storage.is_shared()) || first == end) return;
  if (const auto known = std::ranges::find_if(guard->parts, has_it); known != guard->parts.end()) {
    // It may have its first values again by the end.
    if (is_followed && !is_as_it_was_read(storage, *known)) refuse_change();
    return;
  }
  Guard::Part& part = guard->parts.emplace_back(first, end, is_followed);
  const std::string_view contents = contents_of(storage, part);
  is_followed ? void(part.hash = std::hash<std::string_view>{}(contents))
              : void(part.values = contents);
}

std::vector<Guard> CaptureScope::take_guards() {
  // What was the function's own is gone by now.
  std::erase_if(guards_, [](const Guard& guard) {
    return !guard.storage().is_outside_capture() && !guard.storage().is_shared() &&
           std::ranges::none_of(guard.parts, &Guard::Part::is_followed);
  });
  for (const Guard& guard : guards_) {
    for (const Guard::Part& part : guard.parts) {
      if (guard.storage().data() != guard.data || !is_as_it_was_read(guard.storage(), part))
        refuse_change();
    }
  }
  return std::move(guards_);
}

Tensor CaptureScope::snapshot(const Storage& storage, const Geometry& view) {
  const auto [first, end] = view.bounds();
  const char* start = storage.data() + first;
  Tensor& copy = snapshots_[{start, end - first}];
  if (!copy.defined() ||
      std::memcmp(copy.memory().data, start, static_cast<std::size_t>(end - first)) != 0)
    copy = engine().tensor(start, DType::uint8, {end - first});
  return kfuse::detail::on_memory_of(
      copy, view.in_elements(static_cast<char*>(copy.memory().data) - first));
}

bool is_closed_over(const Array& array) {
  return Captures::current() != 0 &&
         (array.storage().is_outside_capture() || array.storage().is_shared());
}

void refuse_if_closed_over(const Array& array) {
  if (!array.storage().is_outside_capture()) return;
  throw Error(ErrorCode::invalid_argument,
              is_for_replay()
                  ? "compile: the function writes to an array that it closes over, which "
                    "a replay would not do. Pass that in as an argument."
                  : "grad: the function writes to an array that it has not made. Write to a copy.");
}

}  // namespace kfuse::python::arrays
