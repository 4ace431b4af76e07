#pragma once

// Chooses the order of the axes in memory, for values that only the plan's own kernels see. What
// lies between two convolutions has its channels last, where vectors run along them.
//
//   before:  conv -> relu [n, c, h, w] -> pool [n, c, h, w] -> conv -> result [n, c, h, w]
//   after:   conv -> relu [n, h, w, c] -> pool [n, h, w, c] -> conv -> result [n, c, h, w]

#include "fusion/lower/roles.hpp"

namespace kfuse::fusion {

/// Sets `inner_axes`, and clears `dense` for such a node and its views.
void choose_layouts(const ir::Structure& graph, Roles& roles);

}  // namespace kfuse::fusion
