#pragma once

// Turns "this node at these indices" into instructions, by pushing the indices down through the
// group to the memory that it reads.

#include "fusion/lower/kernel_builder.hpp"
#include "fusion/lower/masked_indexing.hpp"
#include "fusion/lower/refusal.hpp"
#include "fusion/lower/roles.hpp"

#include <map>
#include <optional>
#include <span>

namespace kfuse::fusion {

/// Why a group cannot be one kernel, and the node at which that showed.
struct Obstacle {
  Refusal reason;
  ir::NodeId node;
};

class Emitter {
 public:
  /// `members` is sorted. It gives up once they cost more than `most_cost`, each as often as it is
  /// evaluated.
  Emitter(const ir::Structure& graph, const Roles& roles, std::span<const ir::NodeId> members,
          Domain& domain, int most_cost)
      : graph_(graph), roles_(roles), members_(members), domain_(domain), cost_left_(most_cost) {}

  /// After an obstacle, the result means nothing.
  ir::ValueId emit(Request request);
  /// The element of `memory`, which is in memory or will be, at the indices of `shaped_as`.
  Index position(ir::NodeId memory, const ir::Node& shaped_as, const Indices& indices);
  [[nodiscard]] bool is_member(ir::NodeId id) const;
  [[nodiscard]] bool has_channels_last(ir::NodeId id) const { return roles_[id].inner_axes != 0; }
  [[nodiscard]] ir::NodeId source_of(ir::NodeId id) const { return roles_[id].source; }
  /// The memory to load a node from, if this kernel does not compute it.
  [[nodiscard]] ir::NodeId memory_of(ir::NodeId id) const;

  KernelBuilder builder;
  std::map<Request, ir::ValueId> emitted;
  std::optional<Obstacle> obstacle;

 private:
  struct Frame {
    Request request;
    Indices inner;  ///< Where the first operand is evaluated. A product's has its own, then the
                    ///< depth's.
    std::size_t operand_count = 0;
    std::vector<ir::ValueId> operands;
  };

  Frame open(Request request);
  Request next_operand(const Frame& frame);
  ir::ValueId close(const Frame& frame);
  std::optional<Indices> merge_indices(const Request& request);
  std::optional<Indices> reduction_indices(const Request& request);
  std::optional<Indices> product_indices(const Request& request);
  bool reduce_all_but(DimensionSet rows, std::span<const ir::Symbol> reduced_shape);

  const ir::Structure& graph_;
  const Roles& roles_;
  std::span<const ir::NodeId> members_;
  Domain& domain_;
  int cost_left_;
};

}  // namespace kfuse::fusion
