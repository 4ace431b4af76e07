#pragma once

#include <string>

namespace kfuse::jit {

/// The linker's hash of the binary that holds the code generators and LLVM. Empty if it has none.
const std::string& build_id();

}  // namespace kfuse::jit
