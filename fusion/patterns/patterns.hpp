#pragma once

// Recognises well-known chains by their wiring. A match names the chain and keeps it in one kernel.
// It never changes the arithmetic, so the constants are not looked at, and a near miss is harmless.

#include "ir/graph.hpp"

#include <string_view>
#include <vector>

namespace kfuse::fusion {

struct Match {
  std::string_view name;
  std::vector<ir::NodeId> ops;  ///< In order.
};

/// Matches that share no op, in the order of their last ops.
std::vector<Match> detect_patterns(const ir::Structure& graph);

}  // namespace kfuse::fusion
