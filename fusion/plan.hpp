#pragma once

#include "fusion/group/grouping.hpp"
#include "fusion/lower/kernel_plan.hpp"

#include <kfuse/config.hpp>

#include <string>
#include <vector>

namespace kfuse::fusion {

struct Step {
  enum class Kind : std::uint8_t {
    kernels,   ///< Computes a group into new memory.
    write,     ///< The same with one or two kernels, which also overwrite memory that exists.
    external,  ///< Calls the host, for the group's one member.
  };

  Kind kind;
  Group group;
  std::vector<KernelPlan> kernels;
  std::vector<ir::NodeId> outputs;     ///< Nodes that need memory for it to write.
  std::vector<ir::NodeId> reads;       ///< Nodes whose memory it reads.
  std::vector<ir::NodeId> last_reads;  ///< Temporaries that no later step reads.
};

struct Plan {
  /// Oldest first, except that those which write in place come last.
  std::vector<Step> steps;
  bool writes_are_independent = false;  ///< Their kernels can run in any order.
  std::vector<Boundary> boundaries;
  /// For each node, the one whose memory it is read from (see NodeRole::source).
  std::vector<ir::NodeId> sources;

  /// Roughly, for the cache's bound.
  [[nodiscard]] std::size_t bytes() const;
};

/// Splits the pending graph into steps. Pure: the same structure and config give the same plan.
Plan make_plan(const ir::Structure& graph, const FusionConfig& config);

/// Everything that `make_plan` looks at.
void make_plan_key(const ir::Structure& graph, const FusionConfig& config, std::string& key);

}  // namespace kfuse::fusion
