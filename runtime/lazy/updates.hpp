#pragma once

// Finds where one step of a loop ends and the next begins, if the loop rebinds its state:
//   w = w - rate * gradient;  y = matmul(x, w)
// The product needs the new `w` in memory anyway. Running all that is pending just before it gives
// every step the same kernels, however seldom the user reads a value.

#include "runtime/lazy/node.hpp"

namespace kfuse::runtime {

/// Whether it takes its first operands whole, as a product takes weights and a gather its table.
bool takes_state(ir::Op op);

/// For `Node::follows_costly`, once the node has its operands.
bool follows_costly_op(const Node& node);

/// Whether a pending op is an update, is costly, or uses one of a step that has got to `serial`.
bool continues_step(const Node& node, std::uint64_t serial);

/// Whether it, or what it is a view of, is a tensor that the user has let go of, plus something
/// costly that has yet to run. Hold its context's mutex.
bool is_updated_state(const Node& node);

}  // namespace kfuse::runtime
