#pragma once

#include "fusion/lower/sizes.hpp"
#include "ir/graph.hpp"
#include "ir/kernel.hpp"

#include <array>
#include <span>
#include <string>
#include <vector>

namespace kfuse::fusion {

/// An index map in elements of `memory`, or in plain units if that is no node.
struct MapPlan {
  ir::NodeId memory = ir::no_node;
  SizeId offset = Sizes::zero;
  std::array<SizeId, ir::max_dimensions> strides{};
  /// One bit per dimension that changes the element reached, through computed offsets too.
  std::uint32_t moves_along = 0;
};

struct DimensionPlan {
  ir::Symbol extent;
  bool reduced;
};

/// A Kernel, and the formulas for its Arguments.
struct KernelPlan {
  ir::Kernel kernel;
  std::string key;
  std::vector<SizeFormula> formulas;
  std::vector<DimensionPlan> domain;
  std::vector<MapPlan> maps;
  std::vector<SizeId> params;
  bool only_checks = false;  ///< The indices of a write, before any write has begun.

  // See work.hpp.
  std::string name;
  std::uint64_t id = 0;
  std::int64_t flops_per_point = 0;
  std::int64_t flops_per_row = 0;
};

/// Fills in the Arguments for one graph, in which node `id` starts at `addresses[id]`. `values` is
/// working space.
void bind(const KernelPlan& plan, const ir::Graph& graph, std::span<std::byte* const> addresses,
          std::vector<std::int64_t>& values, ir::Arguments& arguments);

/// The bytes that the kernel must read and write, counting each element once.
std::int64_t bytes_moved(const KernelPlan& plan, const ir::Graph& graph);

}  // namespace kfuse::fusion
