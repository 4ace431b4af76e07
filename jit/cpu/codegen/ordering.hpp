#pragma once

#include "ir/kernel.hpp"

#include <vector>

namespace kfuse::jit::cpu {

/// Orders a loop body's values, which are given in rising order, to need few registers. Returns the
/// most that are then needed at once.
int order_for_registers(const ir::Kernel& kernel, std::vector<ir::ValueId>& values);

}  // namespace kfuse::jit::cpu
