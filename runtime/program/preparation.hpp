#pragma once

// What a program would do with some arguments, found from a trace, with nothing run.

#include "runtime/exec/report.hpp"
#include "runtime/program/module.hpp"

#include <set>

namespace kfuse::runtime {

/// Gets the code for a run, and adds its kernels' keys.
void compile_for(const Module& module, const Program::Arguments& run, std::set<std::string>& keys);
/// Puts the code for such runs in the cache. Throws if it does not all stay there.
void prepare(const Module& module, std::span<const Program::Arguments> runs);

/// One plan for each evaluation of such a run. With none given, of a run on the examples.
std::string explain(const Module& module, std::optional<Program::Arguments> run,
                    std::string (*format)(const Report&));

}  // namespace kfuse::runtime
