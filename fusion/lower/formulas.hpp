#pragma once

// Each reduction and normalizer in terms of the four reductions that a back end has to know.

#include "fusion/lower/kernel_builder.hpp"

#include <span>

namespace kfuse::fusion {

/// `operand` is the node that is reduced, and `indices` are those that it is evaluated at.
ir::ValueId emit_reduction(KernelBuilder& builder, const ir::Node& node, const ir::Node& operand,
                           const Indices& indices, std::span<const ir::ValueId> operands);

/// A `pow` whose exponent is one of ir::Power, with the same special values and accuracy.
ir::ValueId emit_power(KernelBuilder& builder, const ir::Node& node, ir::ValueId x);

/// A matmul. `depth` is the index that its operands share.
ir::ValueId emit_product(KernelBuilder& builder, const ir::Node& node, bool has_depth,
                         std::span<const ir::ValueId> operands);

}  // namespace kfuse::fusion
