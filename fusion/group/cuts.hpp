#pragma once

// Chooses where long stretches of ops are cut, before any are grouped. Grouping alone would fill
// each kernel to the brim, and end it wherever that happened.
//
// The steps of a loop go into blocks of a power of two, so that every count of steps is made of the
// same few kernels. Other stretches are cut where the fewest values have to be stored.
//   before:  100 steps of u = take(u, p)
//   after:   12 blocks of 8 steps and one of 4, which are two kernels

#include "fusion/lower/roles.hpp"

#include <kfuse/config.hpp>

#include <vector>

namespace kfuse::fusion {

/// How much code an op makes, in vector instructions. Compiling takes time in proportion.
int code_size_of(const ir::Node& node);

/// The most for one kernel, which then compiles in about 0.1 s at worst (Xeon, Ice Lake).
inline constexpr int most_kernel_code = 512;

struct Cuts {
  /// By node: the number of its piece. No op has an operand in a later one.
  std::vector<std::uint32_t> piece_of;
  /// By piece: the most code of a kernel that reaches into it from an earlier one.
  std::vector<int> most_reaching_in;
};

Cuts choose_cuts(const ir::Structure& graph, const Roles& roles, const FusionConfig& config);

}  // namespace kfuse::fusion
