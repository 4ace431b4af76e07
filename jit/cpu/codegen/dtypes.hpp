#pragma once

// How each dtype is held in registers and in memory, and conversions between dtypes.

#include "jit/cpu/codegen/builder.hpp"

#include <kfuse/dtype.hpp>

namespace kfuse::jit::cpu {

Kind register_kind(DType dtype);
Kind memory_kind(DType dtype);

Val from_memory(Val stored, DType dtype);
/// `value` must already be rounded to the dtype.
Val to_memory(Val value, DType dtype);

/// Rounds a float32 to a 16-bit float dtype. For any other dtype it does nothing.
Val round_to(Val value, DType dtype);
Val cast(Val value, DType from, DType to);

}  // namespace kfuse::jit::cpu
