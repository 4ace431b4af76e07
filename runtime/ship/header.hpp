#pragma once

#include "runtime/ship/built.hpp"

#include <kfuse/build.hpp>

namespace kfuse::runtime {

inline constexpr std::string_view header_start = "/* Made by kfuse build,";

/// The Built that the object file of this name defines.
inline std::string symbol_of_built(const std::string& name) { return name + "_kfuse_built"; }

/// The C header for an object file.
std::string header_for(const Interface& interface, const BuiltFor& made_for,
                       const BuildOptions& options, const BuildReport& report);

}  // namespace kfuse::runtime
