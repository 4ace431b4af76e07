#pragma once

// A product can be far larger than what goes into it, and than what is made of it. The kernels that
// it passes through cannot be one, but they can take turns on one block of its rows at a time. It
// is then never in memory whole, and every sum is taken just as it would be otherwise.
//
//   before:  s = q @ k.T * scale;  v = rotate(u);  p = softmax(s);  out = p @ v
//   after:   v = rotate(u);  for each block of rows { s = q @ k.T * scale;  p = softmax(s);
//                                                     out = p @ v }
//
// So can the pieces of an expression that is too long for one kernel, and then its cuts cost no
// pass over memory.

#include "fusion/plan.hpp"

namespace kfuse::fusion {

/// Brings each pipeline's steps together, and marks the first. Returns the writes that would end
/// one, if only they were not writes.
std::vector<const Step*> find_pipelines(const Analysis& analysis, std::vector<Step>& steps,
                                        bool joins_pieces);

}  // namespace kfuse::fusion
