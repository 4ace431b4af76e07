#pragma once

// A function as text. What follows a `#` is a comment, and shows what the examples gave.
//
//     program(%0: float32[8], %1: size = 2) {
//       constant %2: float32[2]
//       %3 = extent(%0, 0)  # 8
//       %4 = size_divide(%3, %1)  # 4
//       %5 = reshape(%0, [%4, %1])  # float32[4, 2]
//       %6 = multiply(%5, %2) @ "scaling"  # float32[4, 2]
//       return %6
//     }

#include "ir/function.hpp"

namespace kfuse::ir {

/// Values are numbered in the order in which they are made.
std::string to_text(const Function& function);
/// Equal for two lists of one function only if they mean the same.
std::string to_text(const Argument::List& arguments);

/// The examples of the statements' results are left unknown, as is what the function writes.
Function parse_function(std::string_view text);

}  // namespace kfuse::ir
