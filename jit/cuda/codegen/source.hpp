#pragma once

#include "jit/cuda/codegen/schedule.hpp"

#include <string>

namespace kfuse::jit::cuda {

/// The whole source of a kernel, for any block size that covers its team. No thread leaves before a
/// barrier or a shuffle, and there are no atomics.
std::string write_source(const ir::Kernel& kernel, const Schedule& schedule);

}  // namespace kfuse::jit::cuda
