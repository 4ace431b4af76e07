#pragma once

#include "jit/backend.hpp"
#include "runtime/subgraph.hpp"

#include <deque>
#include <memory>
#include <string>
#include <vector>

namespace kfuse::runtime {

/// Everything that one evaluation works in. A context keeps these for reuse, so that a warm
/// evaluation allocates nothing but its results. There are several only if evaluations overlap.
struct Workspace {
  struct Slot {
    std::unique_ptr<jit::Launch> launch;
    ir::Arguments arguments;
  };

  /// Marks the subgraph's lazy nodes as a thread's, or as nobody's. Hold the context's mutex.
  void set_runner(std::thread::id thread) {
    runner = thread;
    const ir::Structure& graph = subgraph.graph.structure;
    for (ir::NodeId id = 0; id < graph.size(); ++id) {
      if (graph[id].op != ir::Op::input) subgraph.entries[id].node->runner = thread;
    }
  }

  bool in_use = false;
  std::thread::id runner;
  Subgraph subgraph;
  std::vector<Storage> values;        ///< By node id: the memory that the evaluation has made.
  std::vector<std::byte*> addresses;  ///< By node id: element 0, of inputs too.
  std::deque<Slot> slots;             ///< One for each kernel that is ready to run at one time.
  std::size_t steps_done = 0;
  ir::IndexFault fault;

  std::string key;
  std::vector<std::int64_t> sizes;
  std::vector<MemoryView> views;
  std::vector<Node*> dropped;
};

}  // namespace kfuse::runtime
