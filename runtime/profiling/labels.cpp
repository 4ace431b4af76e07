#include "runtime/profiling/labels.hpp"

#include <fmt/format.h>

#include <utility>

namespace kfuse::runtime::profiling {

std::string nest(std::string_view outer, std::string_view inner) {
  return fmt::format("{}{}{}", outer, outer.empty() || inner.empty() ? "" : "/", inner);
}

LabelScope::LabelScope(std::string_view name) : entry_(std::make_shared<Entry>(std::string(name))) {
  if (entered == nullptr) entered = new Entries;
  entered->push_back(entry_);
}

LabelScope::~LabelScope() {
  entry_->has_ended = true;
  drop_ended();
}

void LabelScope::drop_ended() noexcept {
  if (entered == nullptr) return;
  bool is_outdated = false;
  std::erase_if(*entered, [&](const std::shared_ptr<Entry>& entry) {
    if (is_outdated) entry->path = nullptr;
    const bool has_ended = entry->has_ended;
    is_outdated = is_outdated || has_ended;
    return has_ended;
  });
  if (entered->empty()) delete std::exchange(entered, nullptr);
}

LabelPath LabelScope::innermost() {
  drop_ended();
  if (entered == nullptr) return nullptr;
  Entry& last = *entered->back();
  if (!last.path && !last.name.empty()) {
    std::string path;
    for (const std::shared_ptr<Entry>& entry : *entered)
      path = entry->name.empty() ? "" : nest(path, entry->name);
    last.path = std::make_shared<const std::string>(std::move(path));
  }
  return last.path;
}

}  // namespace kfuse::runtime::profiling
