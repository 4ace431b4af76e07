#pragma once

// Finds the lazy ops that have the value of an earlier one, and rewires them to be computed once.
//
// A costly repeat becomes a copy of the first, and its users read the first. A cheap one stays an
// op, since sharing it with another kernel would cost more in memory than it saves. But it is given
// the first's constants and views, so that a kernel which has both sees one instruction.
//   before:  a = exp(x * 2);  b = exp(x * 2);  c = a + b
//   after:   a = exp(x * 2);  b = copy of a;   c = a + a

#include "runtime/lazy/node.hpp"

#include <span>
#include <vector>

namespace kfuse::runtime {

/// Keeps its working space from one evaluation to the next.
class Repeats {
 public:
  /// `lazy` is in order of recording, and has all the lazy operands of its nodes. Hold their
  /// context's mutex. Returns whether anything has changed.
  bool merge(std::span<Node* const> lazy);
  /// Lets go of the operands that were replaced. Hold no mutex.
  void clear() noexcept;

 private:
  struct Finding {
    Node* first;   ///< With its value.
    int cost = 0;  ///< Of what would be computed a second time for it.
  };

  [[nodiscard]] std::uint64_t hash_of(const Node& node) const;
  [[nodiscard]] bool have_one_value(const Node& a, const Node& b) const;
  Node& first_like(Node& node);
  void replace(Node*& operand, Node& with);
  void rewire(Node& repeat, Node& first);

  std::vector<Finding> findings_;  // By the node's slot.
  std::vector<Node*> table_;       // Open addressing.
  std::vector<Node*> replaced_;
};

}  // namespace kfuse::runtime
