#include "jit/cuda/driver/users.hpp"

#include <algorithm>

namespace kfuse::jit::cuda {

bool Users::allow(Use use, const SharedStream& stream) const {
  if (use == Use::write) return writer == stream && readers.empty() && write >= write_on(*stream);
  return writer == stream || (write != Write::in_graph && std::ranges::count(readers, stream) > 0);
}

/// Returns the second half.
UsersByAddress::Parts::iterator UsersByAddress::split(Parts::iterator part, std::uintptr_t at) {
  const auto second = parts_.emplace_hint(std::next(part), at, part->second);
  part->second.end = at;
  return second;
}

UsersByAddress::Parts::iterator UsersByAddress::join_with_previous(Parts::iterator part) {
  if (part == parts_.begin()) return part;
  const auto previous = std::prev(part);
  if (previous->second.end != part->first || previous->second.users != part->second.users)
    return part;
  previous->second.end = part->second.end;
  parts_.erase(part);
  return previous;
}

void UsersByAddress::update(Range range, Use use, const SharedStream& stream,
                            const std::function<void(Users&)>& note) {
  auto part = parts_.upper_bound(range.begin);
  if (part != parts_.begin() && std::prev(part)->second.end > range.begin) --part;
  for (std::uintptr_t at = range.begin; at < range.end; ++part) {
    if (part == parts_.end() || part->first > at) {
      const std::uintptr_t end =
          part == parts_.end() ? range.end : std::min(range.end, part->first);
      const auto write = use == Use::write ? Users::write_on(*stream) : Users::Write::unknown;
      part = parts_.emplace_hint(part, at, Part{end, {stream, {}, write}});
    } else if (!part->second.users.allow(use, stream)) {
      if (part->first < at) part = split(part, at);
      if (part->second.end > range.end) split(part, range.end);
      note(part->second.users);
    }
    part = join_with_previous(part);
    at = part->second.end;
  }
  if (part != parts_.end()) join_with_previous(part);
}

void UsersByAddress::clear(const std::function<void(Users&)>& last) {
  for (auto& [begin, part] : parts_) last(part.users);
  parts_.clear();
}

}  // namespace kfuse::jit::cuda
