#pragma once

#include "jit/cpu/code.hpp"

#include <kfuse/host.hpp>

#include <memory>

namespace kfuse::jit::cpu {

std::unique_ptr<Backend> make_backend(const EngineOptions& options,
                                      std::unique_ptr<CodeSource> source);
/// One that compiles with LLVM, into this process.
std::unique_ptr<Backend> make_backend(const EngineOptions& options, Target target = host_target());

}  // namespace kfuse::jit::cpu
