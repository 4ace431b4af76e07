#pragma once

// The loop nests. Each strides over its work, so that any grid does all of it.

#include "jit/cuda/codegen/body.hpp"

namespace kfuse::jit::cuda {

void write_pointwise(const Body& body);
void write_tiled(const Body& body);
/// Rows and columns, split or not.
void write_reduction(const Body& body);

}  // namespace kfuse::jit::cuda
