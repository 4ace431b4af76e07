#pragma once

// The functions that generated code may call.

#include "jit/cpu/target.hpp"

#include <span>
#include <string>
#include <string_view>

namespace kfuse::jit::cpu {

struct LibraryFunction {
  std::string_view symbol;
  void (*address)();
};

/// SLEEF's vector functions, the sorts, and the C functions that LLVM calls where an instruction is
/// missing.
std::span<const LibraryFunction> library_functions();

/// The symbol of a SLEEF function, such as "sin", on one register of floats or doubles.
std::string_view vector_function(std::string_view name, bool doubles, Isa isa);

}  // namespace kfuse::jit::cpu
