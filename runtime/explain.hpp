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
  jit::Backend* backend = nullptr;    ///< Of its device. Null if it is empty.

  [[nodiscard]] ir::Arguments bind(const fusion::KernelPlan& kernel) const;
};

Snapshot snapshot(const Subgraph& subgraph);
/// What evaluating the tensors would take from each context.
std::vector<Snapshot> snapshots(const EngineState& engine, std::string_view op,
                                std::span<const Tensor> tensors);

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

Report make_report(const jit::Describe& describe, Snapshot snapshot, const fusion::Plan& plan);
std::string to_text(const Report& report);
std::string to_dot(const Report& report);

/// Without `describe`, each kernel is described for the device that its tensors are on.
std::string explain(const EngineState& engine, std::span<const Tensor> tensors,
                    std::string (*format)(const Report&), const jit::Describe& describe = nullptr);

}  // namespace kfuse::runtime
