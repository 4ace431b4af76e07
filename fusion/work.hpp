#pragma once

// Which kernel this is, and how much a launch of it has to do, whatever the device.

#include "fusion/group/grouping.hpp"
#include "fusion/lower/kernel_plan.hpp"

namespace kfuse::fusion {

/// Gives a kernel of the group its name, id, symbol, key and counts of flops. The id is a hash of
/// the Kernel alone, so no size, device or process changes it.
void label(KernelPlan& kernel, const ir::Structure& graph, const Group& group);

struct Work {
  std::int64_t elements = 1;  ///< Points of the domain.
  std::int64_t rows = 1;      ///< Those along the dimensions that are not reduced.
  std::int64_t bytes = 0;     ///< See `bytes_moved`.
  /// An estimate: one for each floating-point op, and the op table's cost for a costly one.
  std::int64_t flops = 0;
  /// An estimate of all that it executes, for integers and memory too, counted per element.
  double instructions = 0;
};

/// It needs only the plan and the sizes, so it can be asked before anything is compiled.
Work work_of(const KernelPlan& kernel, const ir::Graph& graph);
/// The flops alone, which cost a few multiplications.
std::int64_t flops_of(const KernelPlan& kernel, const ir::Graph& graph);

/// Roughly the flops of one op as a kernel of its own, to share out those of a kernel that has it.
double flops_alone(const ir::Graph& graph, ir::NodeId id);

}  // namespace kfuse::fusion
