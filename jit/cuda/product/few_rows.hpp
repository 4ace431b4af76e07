#pragma once

// A product of a few rows is bound by reading the other side. So that this is read, and worked out,
// only once, one point of the kernel takes all the rows.
//
//   before:  out[m, n] = sum over k of x[m, k] * float(w[n, k])
//   after:   v = float(w[n, k]);  out[0, n] = sum of x[0, k] * v;  out[1, n] = sum of x[1, k] * v

#include "jit/cuda/product/recipe.hpp"

namespace kfuse::jit::cuda {

/// The same kernel, with instructions of their own for each position along a parallel axis.
Recipe::Launch unrolled_along(const ir::Axis& axis, const ir::Kernel& kernel,
                              const ir::Arguments& arguments);

}  // namespace kfuse::jit::cuda
