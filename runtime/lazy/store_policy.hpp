#pragma once

// Which intermediates are written to memory although the evaluation does not need them there.
//
// One that an op outside the graph will need is stored. One that the user merely holds stays lazy
// if it can, since a named variable is usually never read again. But an autograd tape is read
// again, and so is a loop's state. So whatever stays lazy must be cheap to compute a second time,
// must keep less memory alive than it would take, and must not be the next step of a loop.

#include "ir/graph.hpp"
#include "runtime/lazy/node.hpp"

#include <array>
#include <span>
#include <vector>

namespace kfuse::runtime {

/// What is known of one node of the graph beyond its ir::Node.
struct Entry {
  Node* node;
  std::uint32_t own_edges = 0;  ///< References that come from this graph, not from outside it.
  bool is_old = false;          ///< It has stayed lazy through an earlier evaluation.
  bool assigned = false;        ///< A write of this graph will leave it in memory.
  bool held = false;            ///< The user has it, or a view of it.
  bool wanted = false;          ///< An op outside the graph will need it.
  bool feeds_state = false;     ///< A stored value that outlasts the graph is made from it.
  bool is_reached = false;      ///< A held value that stays lazy rests on it.
  bool keep = false;            ///< Any memory that it has must outlast the evaluation.
  bool base_held = false;       ///< It is a view of something that the user can still see.

  [[nodiscard]] bool is_let_go() const { return !held && !wanted; }
};

/// Keeps its working space from one evaluation to the next.
class StorePolicy {
 public:
  /// Marks the further nodes to store, and fills in the entries.
  void apply(ir::Graph& graph, std::span<Entry> entries);

 private:
  /// What it would take to leave a node lazy.
  class Debt {
   public:
    void add(const void* buffer, std::int64_t size);
    void add(const Debt& other);

    std::int64_t bytes = 0;  ///< Of the buffers that it would be alone in keeping alive.
    int cost = 0;            ///< Of computing an element again.

   private:
    struct Part {
      const void* buffer;
      std::int64_t size;
    };

    std::array<Part, 6> parts_{};
    std::size_t count_ = 0;
  };

  void store_costly_to_defer(ir::Graph& graph, std::span<const Entry> entries);

  std::vector<Debt> debts_;
  std::vector<bool> follows_old_;  // By node: it is made, point by point, from an old value.
  std::vector<const jit::Buffer*> let_go_;
};

}  // namespace kfuse::runtime
