#pragma once

// A plan in words, and as a picture.

#include "fusion/plan.hpp"
#include "jit/backend.hpp"
#include "runtime/subgraph.hpp"

#include <string>
#include <vector>

namespace kfuse::runtime {

/// What a report needs from a Subgraph, with no pointer to a live node.
struct Snapshot {
  ir::Graph graph;
  std::vector<std::string> names;
  std::vector<std::byte*> addresses;  ///< Null for what is not in memory yet.
};

Snapshot snapshot(const Subgraph& subgraph);

struct Report {
  struct Step {
    std::string title;
    std::vector<std::string> facts;
  };

  Snapshot snapshot;
  const fusion::Plan& plan;
  std::vector<Step> steps;  ///< One for each of the plan's.
  std::string summary;
};

Report make_report(jit::Backend& backend, Snapshot snapshot, const fusion::Plan& plan);
std::string to_text(const Report& report);
std::string to_dot(const Report& report);

}  // namespace kfuse::runtime
