#pragma once

#include "ir/op.hpp"
#include "jit/cpu/codegen/builder.hpp"

#include <kfuse/dtype.hpp>

namespace kfuse::jit::cpu {

/// Any elementwise op but `astype`, rounded to `dtype`. Absent operands are null.
Val emit_elementwise(ir::Op op, DType dtype, Val a, Val b = {}, Val c = {});

}  // namespace kfuse::jit::cpu
