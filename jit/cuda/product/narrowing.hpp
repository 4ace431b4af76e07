#pragma once

// The libraries take 16-bit floats as they are, and sum them in float32 themselves.

#include "ir/products.hpp"

namespace kfuse::jit::cuda {

/// The dtype that a factor has just before it is widened for the product.
DType narrow_dtype(const ir::Kernel& factor);
ir::Piece without_widening(ir::Piece factor);
/// The epilogue with sums that are in `dtype` already, if it does nothing but round them to that.
std::optional<ir::Piece> with_narrow_sums(ir::Piece epilogue, std::size_t sums, DType dtype);

}  // namespace kfuse::jit::cuda
