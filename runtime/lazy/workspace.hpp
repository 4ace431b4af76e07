#pragma once

#include "runtime/exec/executor.hpp"
#include "runtime/lazy/subgraph.hpp"

#include <string>
#include <vector>

namespace kfuse::runtime {

/// Everything that one evaluation works in. A context keeps these for reuse, so that a warm
/// evaluation allocates nothing but its results. There are several only if evaluations overlap.
struct Workspace {
  /// Marks the subgraph's lazy nodes as a thread's, or as nobody's. Hold the context's mutex.
  void set_runner(std::thread::id thread) {
    runner = thread;
    const ir::Structure& graph = subgraph.bound.graph.structure;
    for (ir::NodeId id = 0; id < graph.size(); ++id) {
      if (graph[id].op != ir::Op::input) subgraph.entries[id].node->runner = thread;
    }
  }

  bool in_use = false;
  std::thread::id runner;
  Subgraph subgraph;
  Launches launches;
  std::string plan_key;
  /// Stored views that lie on another node's memory, and where.
  std::vector<std::pair<ir::NodeId, Storage>> views;
  std::vector<Node*> dropped;
};

}  // namespace kfuse::runtime
