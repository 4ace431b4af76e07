#pragma once

// An executor that really computes: it records an op list again, as the manual defines each op, in
// an engine of its own.

#include <kfuse/experimental.hpp>

#include <vector>

namespace kfuse::test {

std::vector<Tensor> replay(const Engine& engine, const experimental::OpList& list,
                           const std::vector<Tensor>& inputs);
/// It supports every op. `calls` counts its runs, if it is given.
experimental::Executor replaying_executor(const std::string& name, int* calls = nullptr);

}  // namespace kfuse::test
