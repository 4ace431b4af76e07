#pragma once

// Decides which ops share a kernel: patterns first, then each op with its operands, oldest first,
// then ops that only read the same memory. Every merge passes the same checks.

#include "fusion/lower/trials.hpp"
#include "fusion/patterns/patterns.hpp"

#include <kfuse/config.hpp>

#include <string_view>
#include <vector>

namespace kfuse::fusion {

inline constexpr std::int64_t max_ops_per_kernel = FusionConfig{}.max_fusion_ops;

struct Group {
  std::vector<ir::NodeId> members;  ///< In order.
  std::vector<std::string_view> patterns;
  /// Whether it stands for two or more fusable ops, though a limit may have parted them.
  bool opportunity = false;
};

/// Why `user` reads `operand` from memory.
struct Boundary {
  ir::NodeId operand;
  ir::NodeId user;
  Refusal reason;
};

struct Grouping {
  std::vector<Group> groups;
  std::vector<Boundary> boundaries;
};

/// Ops marked `alone` share a kernel with no other op.
Grouping group_ops(const Analysis& analysis, Trials& trials, const std::vector<Match>& matches,
                   const FusionConfig& config, const std::vector<bool>& alone);

/// Those of its members that are the user's ops.
std::int64_t op_count(const ir::Structure& graph, const Group& group);

}  // namespace kfuse::fusion
