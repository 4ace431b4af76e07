#pragma once

#include "runtime/lazy/handles.hpp"

namespace kfuse::runtime {

/// As `eval_into`, for destinations that nothing else uses. Those need not be written last, or all
/// or none, so each is simply the memory of its value, where later kernels read it.
void deliver(const Engine& engine, std::vector<Tensor> values, std::vector<Tensor> destinations);

}  // namespace kfuse::runtime
