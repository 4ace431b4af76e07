#pragma once

// The user's labels that a thread is inside.

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace kfuse::runtime::profiling {

/// The names of some nested labels, as in "forward/attention". Null for none.
using LabelPath = std::shared_ptr<const std::string>;

/// "outer/inner", or whichever of the two is not empty.
std::string nest(std::string_view outer, std::string_view inner);

/// Adds a name to this thread's path while it lives. Scopes may end in any order and on any thread,
/// as those of generators and coroutines do.
class LabelScope {
 public:
  /// An empty name hides the labels around it instead.
  explicit LabelScope(std::string_view name);
  LabelScope(const LabelScope&) = delete;
  LabelScope& operator=(const LabelScope&) = delete;
  ~LabelScope();

  static LabelPath current() { return entered == nullptr ? nullptr : innermost(); }

 private:
  struct Entry {
    std::string name;
    LabelPath path = nullptr;
    std::atomic<bool> has_ended = false;
  };
  using Entries = std::vector<std::shared_ptr<Entry>>;

  static LabelPath innermost();
  static void drop_ended() noexcept;

  // Null while there are none, so that recording pays one test, and a thread's end nothing.
  static inline thread_local Entries* entered = nullptr;

  std::shared_ptr<Entry> entry_;
};

}  // namespace kfuse::runtime::profiling
