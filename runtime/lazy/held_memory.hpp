#pragma once

// Bounds the memory that only pending ops keep alive, as when a loop adds up its batches.
//
// Nothing notes when a tensor loses its last handle. Instead the pending ops are looked over each
// time that they have taken in enough memory to matter.

#include "runtime/lazy/node.hpp"

#include <vector>

namespace kfuse::runtime {

/// One for each context, and guarded by its mutex.
class HeldMemory {
 public:
  /// Call it before a lazy node gets an edge to `operand`.
  void note(const Node& operand);
  /// Whether running the pending ops would free so much that it is worth cutting their groups.
  bool is_excessive(const NodeList& pending, std::int64_t pending_count);

 private:
  std::size_t bytes_taken_in_ = 0;
  std::int64_t last_count_ = 0;
  std::vector<const Node*> let_go_;
};

}  // namespace kfuse::runtime
