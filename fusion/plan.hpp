#pragma once

#include "fusion/group/grouping.hpp"
#include "fusion/lower/kernel_plan.hpp"

#include <kfuse/config.hpp>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

namespace kfuse::fusion {

/// Steps in a row, of one kernel each, that a device may run a block at a time. See pipelines.hpp.
struct Pipeline {
  /// What one of them stores and later ones load.
  struct Link {
    ir::NodeId memory;
    bool is_temporary;          ///< Nothing outside the pipeline needs it.
    std::vector<ir::Use> uses;  ///< In order, so a store comes first.
  };

  std::size_t steps = 0;
  std::vector<Link> links;
  bool has_product = false;  ///< Then running its steps apart may take far more memory.

  [[nodiscard]] bool hides(ir::NodeId id) const {
    return std::ranges::any_of(
        links, [&](const Link& link) { return link.memory == id && link.is_temporary; });
  }
};

struct Step {
  enum class Kind : std::uint8_t {
    kernels,   ///< Computes a group into new memory.
    write,     ///< One or two kernels that also overwrite memory, and any that check first.
    external,  ///< Calls the host, for the group's one member.
  };

  Kind kind;
  Group group;
  std::vector<KernelPlan> kernels;
  std::vector<ir::NodeId> outputs;           ///< Nodes that need memory for it to write.
  std::vector<ir::NodeId> reads;             ///< Nodes whose memory it reads.
  std::vector<ir::NodeId> last_reads;        ///< What no later step reads, nor any result lies in.
  std::shared_ptr<const Pipeline> pipeline;  ///< That starts with it.
  /// So many steps from this one on have one kernel each, and can run in any order.
  std::size_t wave = 1;
};

struct Plan {
  /// Oldest first, except that those which write in place come last.
  std::vector<Step> steps;
  std::vector<Boundary> boundaries;
  /// For each node, the one whose memory it is read from (see NodeRole::source).
  std::vector<ir::NodeId> sources;
  std::vector<ir::AxisSet> inner_axes;  ///< For each node. See NodeRole.

  /// Roughly, for the cache's bound.
  [[nodiscard]] std::size_t bytes() const;
};

/// Splits the pending graph into steps. Pure: the same structure and config give the same plan.
Plan make_plan(const ir::Structure& graph, const FusionConfig& config);

/// Everything that `make_plan` looks at.
void make_plan_key(const ir::Structure& graph, const FusionConfig& config, std::string& key);

}  // namespace kfuse::fusion
