#pragma once

#include "jit/backend.hpp"
#include "jit/cpu/compiler.hpp"

#include <memory>

namespace kfuse::jit::cpu {

/// An object file, linked into this process.
struct LoadedCode : Code {
  KernelFunction function = nullptr;
  ScratchNeeds scratch;
};

std::shared_ptr<const LoadedCode> load_object(const Object& object, const std::string& symbol);

}  // namespace kfuse::jit::cpu
