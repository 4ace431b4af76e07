#pragma once

#include "runtime/lazy/node.hpp"

namespace kfuse::runtime {

/// Says that this thread reads some nodes' memory outside any evaluation. An overwrite on another
/// thread moves a node's value first, and then waits for that to end.
class Reading {
 public:
  /// The list must outlive it.
  explicit Reading(std::span<Node* const> nodes)
      : nodes_(nodes), outer_(std::exchange(innermost, this)) {
    for (Node* node : nodes_) node->readers.add();
  }
  Reading(const Reading&) = delete;
  Reading& operator=(const Reading&) = delete;
  ~Reading() {
    for (Node* node : nodes_) node->readers.remove();
    innermost = outer_;
  }

  static bool is_by_this_thread(const Node& node) {
    for (const Reading* each = innermost; each != nullptr; each = each->outer_) {
      if (std::ranges::count(each->nodes_, &node) > 0) return true;
    }
    return false;
  }

 private:
  static inline thread_local const Reading* innermost = nullptr;

  std::span<Node* const> nodes_;
  const Reading* outer_;
};

}  // namespace kfuse::runtime
