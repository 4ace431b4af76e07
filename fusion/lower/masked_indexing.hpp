#pragma once

// The ops that pick each element from one of their operands, as guarded index arithmetic.

#include "fusion/lower/kernel_builder.hpp"

#include <span>

namespace kfuse::fusion {

/// A node's value at some indices. Where `guard` is false the value is not used, and its guarded
/// indices may be out of range.
struct Request {
  ir::NodeId node = ir::no_node;
  Indices indices;
  ir::ValueId guard = ir::no_value;

  auto operator<=>(const Request&) const = default;
};

/// Lowers one concat, slice_update, take or take_along_axis, or the index of a scatter.
class MaskedIndexing {
 public:
  MaskedIndexing(const ir::Structure& graph, KernelBuilder& builder, const Request& request)
      : graph_(graph), builder_(builder), request_(request), node_(graph[request.node]) {}

  /// The operand that is needed after those whose values are `done`.
  Request next_operand(std::span<const ir::ValueId> done);
  ir::ValueId result(std::span<const ir::ValueId> operands);

  /// An index, and where it is in range.
  struct Bounded {
    Index index;
    ir::ValueId valid;
  };
  /// An index into the first operand that the user gave. One that is out of range is reported.
  Bounded checked_index(ir::ValueId chosen);

 private:
  [[nodiscard]] const ir::Node& operand(std::size_t i) const {
    return graph_[graph_.operands(request_.node)[i]];
  }
  [[nodiscard]] Request request_for(std::size_t i, const Indices& indices, ir::ValueId guard) const;
  ir::ValueId is_below(ir::ValueId value, SizeId bound);
  ir::ValueId is_within(ir::ValueId value, SizeId extent);

  SizeId part_start(std::size_t part);
  ir::ValueId is_before_part(std::size_t part);
  Request concat_part(std::size_t part);
  Request update();
  Bounded update_axis(std::size_t axis);
  Bounded taken_index(ir::ValueId chosen);
  Request taken_operand(std::span<const ir::ValueId> done);

  const ir::Structure& graph_;
  KernelBuilder& builder_;
  const Request& request_;
  const ir::Node& node_;
};

}  // namespace kfuse::fusion
