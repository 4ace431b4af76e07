#pragma once

// Which intermediates are written to memory although the evaluation does not need them there.
//
// One that an op outside the graph will need is stored. One that the user merely holds stays lazy,
// since a named variable is usually never read again; but it is stored if staying lazy would keep
// a quarter more memory alive than it takes, or if it rests on ops that are being recomputed
// already, which is how a loop would grow without end. So is an update, which is a loop's state
// more often than not.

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
  bool assigned = false;        ///< A write of this graph will leave it in memory.
  bool held = false;            ///< The user has it, or a view of it.
  bool wanted = false;          ///< An op outside the graph will need it.
  bool keep = false;            ///< Any memory that it has must outlast the evaluation.
  bool base_held = false;       ///< It is a view of something that the user can still see.
};

/// Keeps its working space from one evaluation to the next.
class StorePolicy {
 public:
  /// Marks the further nodes to store, and fills in the entries.
  void apply(ir::Graph& graph, std::span<Entry> entries);

 private:
  /// The buffers that a lazy node would be alone in keeping alive.
  class Footprint {
   public:
    void add(const void* buffer, std::int64_t size);
    void add(const Footprint& other);

    std::int64_t bytes = 0;
    bool recomputed = false;

   private:
    struct Part {
      const void* buffer;
      std::int64_t size;
    };

    std::array<Part, 6> parts_{};
    std::size_t count_ = 0;
  };

  void store_costly_to_defer(ir::Graph& graph, std::span<const Entry> entries);

  std::vector<Footprint> footprints_;
  std::vector<const jit::Buffer*> let_go_;
};

}  // namespace kfuse::runtime
