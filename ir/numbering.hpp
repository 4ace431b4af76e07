#pragma once

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace kfuse::ir {

/// Numbers distinct values in order of first appearance. Short lists, which is nearly all of them,
/// are searched in place and allocate nothing when the object is reused.
template <class T>
class Numbering {
 public:
  std::uint32_t number(T value) {
    const auto next = static_cast<std::uint32_t>(values_.size());
    const auto searched = std::min(next, searched_in_place);
    for (std::uint32_t i = 0; i < searched; ++i) {
      if (values_[i] == value) return i;
    }
    if (next >= searched_in_place) {
      const auto [entry, added] = overflow_.try_emplace(value, next);
      if (!added) return entry->second;
    }
    values_.push_back(value);
    return next;
  }

  [[nodiscard]] const std::vector<T>& values() const { return values_; }

  void clear() {
    values_.clear();
    if (!overflow_.empty()) overflow_ = {};
  }

 private:
  static constexpr std::uint32_t searched_in_place = 64;

  std::vector<T> values_;
  std::unordered_map<T, std::uint32_t> overflow_;
};

}  // namespace kfuse::ir
