#pragma once

#include "jit/cpu/code.hpp"
#include "jit/cpu/compile/compiler.hpp"

#include <memory>

namespace kfuse::jit::cpu {

/// Links it into this process.
std::shared_ptr<const LoadedCode> load_object(const Object& object, const std::string& symbol);

}  // namespace kfuse::jit::cpu
