#pragma once

#include "ir/kernel.hpp"

namespace kfuse::fusion {

/// Joins each float product that has one user, an add or a subtract, to that user.
///   before:  %2 = multiply %0 %1;  %4 = add %2 %3
///   after:   %4 = multiply_add %0 %1 %3
/// A product with more users stays, so that x*s - max(x*s) is still zero or below.
void contract(ir::Kernel& kernel);

}  // namespace kfuse::fusion
