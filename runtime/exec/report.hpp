#pragma once

// A plan in words, and as a picture.

#include "fusion/plan.hpp"
#include "jit/backend.hpp"
#include "runtime/exec/bound_graph.hpp"
#include "runtime/exec/tunings.hpp"
#include "runtime/selection/task.hpp"
#include "runtime/system/spare_queues.hpp"

#include <map>
#include <string>
#include <vector>

namespace kfuse::runtime {

/// What a report needs from a BoundGraph, with no pointer to what that is bound to.
struct Snapshot {
  ir::Graph graph;
  std::vector<std::string> names;
  std::vector<std::byte*> addresses;  ///< Null for what is not in memory yet.
  jit::Backend* backend = nullptr;    ///< Of its device. Null if it is empty.
  Device device = {};
  std::map<ir::NodeId, ExternalFacts> calls = {};
  const Tunings* tunings = nullptr;  ///< If it is shown as its engine would run it.

  [[nodiscard]] ir::Arguments bind(const fusion::KernelPlan& kernel) const;
  [[nodiscard]] Task task(const fusion::Plan& plan, const fusion::Step& step) const;
};

Snapshot snapshot(const BoundGraph& bound, const Site& site);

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

class Selector;

/// With a selector, each step is described for the device that it would choose.
Report make_report(const jit::Describe& describe, Snapshot snapshot, const fusion::Plan& plan,
                   const Selector* selector = nullptr);
std::string to_text(const Report& report);
std::string to_dot(const Report& report);

}  // namespace kfuse::runtime
