#pragma once

// Complex arithmetic, written in real ops, so that a back end needs to know nothing of it.
//
//   before:  store(z * w)
//   after:   store(a * c - b * d);  store(a * d + b * c)

#include "fusion/lower/kernel_builder.hpp"

namespace kfuse::fusion {

/// An elementwise op, a sum or a running sum, whose result or some operand is complex.
ir::ValueId emit_complex(KernelBuilder& builder, ir::Op op, DType dtype,
                         std::array<ir::ValueId, 3> args);

}  // namespace kfuse::fusion
