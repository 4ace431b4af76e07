#pragma once

// A wave is steps in a row that can run in any order. The CPU's threads share out its small
// kernels, and on a GPU its twins, which are kernels that are alike, share a launch.
//
//   before:  t1 <- t1 + 1;  p1 <- f(p1, t1);  t2 <- t2 + 1;  p2 <- f(p2, t2)
//   after:   { t1 <- t1 + 1;  t2 <- t2 + 1 }  { p1 <- f(p1, t1);  p2 <- f(p2, t2) }

#include "fusion/plan.hpp"

namespace kfuse::fusion {

/// Only writes are moved. Moving other steps together would keep their temporaries longer.
void find_waves(const ir::Structure& graph, std::vector<Step>& steps);

}  // namespace kfuse::fusion
