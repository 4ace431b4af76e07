#pragma once

// Two sums need an earlier reduction only as a centre: a softmax's, of exp(x - max), and a
// variance's, of (x - mean)^2. Either can be taken about a running centre in that reduction's own
// pass, and moved to the true one afterwards, which saves reading x again. For the first that is
// the online softmax, and for the second Welford's method.
//
//   before:  pass 0: m = max(x)                pass 1: s = sum(exp(x - m))    pass 2: the result
//   after:   pass 0: m = max(x), and s online                                 pass 1: the result

#include "ir/sweeps.hpp"

#include <vector>

namespace kfuse::ir {

/// The sum of f(x - centre).
struct OnlineSum {
  enum class Of : std::uint8_t { exponentials, squares };

  Of of;
  ValueId sum;
  ValueId x;
  ValueId centre;  ///< A value of each row, which follows from the pass's reductions.
};

struct OnlineSweep : Sweep {
  std::vector<OnlineSum> sums;  ///< Their `x` are among the roots.
};

/// The passes, with each that holds only such sums folded into the one before it.
std::vector<OnlineSweep> fold_online(const Kernel& kernel, const Sweeps& sweeps);

}  // namespace kfuse::ir
