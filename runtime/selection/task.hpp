#pragma once

// A step as the choice of a device sees it.

#include "fusion/plan.hpp"
#include "ir/layout.hpp"

#include <kfuse/engine.hpp>
#include <kfuse/selection.hpp>

#include <string>
#include <vector>

namespace kfuse::runtime {

/// What there is to know of an external op.
struct ExternalFacts {
  ExternalFacts(const ExternalOp& op, const std::vector<ExternalOutput>& outputs);

  std::string name;
  bool on_cpu;
  bool on_cuda;
  std::int64_t output_elements = 0;
  std::int64_t output_bytes = 0;
};

struct Task {
  /// `call` is null unless the step is an external op. All of them must outlive this.
  Task(const ir::Graph& of, const fusion::Plan& in, const fusion::Step& which,
       const ExternalFacts* call, Device tensors_on);

  /// Why it runs where its tensors are whatever the strategy, or null if it is free to move.
  [[nodiscard]] const char* why_it_stays() const;
  /// The parts as one, which is how an executor runs them. It has the first one's id.
  [[nodiscard]] WorkloadProfile whole() const;

  const ir::Graph& graph;
  const fusion::Plan& plan;
  const fusion::Step& step;
  const ExternalFacts* external;
  Device home;
  std::vector<WorkloadProfile> parts;  ///< One for each launch.
  std::int64_t read_bytes = 0;         ///< That would have to move, gaps between elements included.
  std::int64_t written_bytes = 0;
};

/// The memory of a node that a step reads or writes, if that starts at `address`.
ir::Region region_of(const ir::Graph& graph, ir::NodeId id, std::byte* address);

}  // namespace kfuse::runtime
