#pragma once

// A program in a Container. Its metadata has:
//
//   function   the text of ir/function_text.hpp
//   interface  JSON: the names and axes, and for each constant and first value its entry and
//   strides
//
// An entry has a tensor's elements in the order in which they lay in memory, without those that a
// broadcast repeats. A first value of zeros has none.

#include "runtime/program/module.hpp"
#include "runtime/system/files.hpp"

namespace kfuse::runtime {

/// Shows `write` the file's bytes, in parts.
void save_program(const Module& module,
                  const std::function<void(std::span<const std::string_view>)>& write);

struct LoadedProgram {
  std::shared_ptr<Module> module;
  /// Equal for two files if they differ only in their weights' values.
  std::string identity;
};

/// A built program has no kernel to make a result contiguous with when that is read.
enum class Results : bool { as_they_lie, contiguous };

/// The bytes are aligned as a Container's are. `name` is for errors.
LoadedProgram load_program(const Engine& engine, const HeldBytes& file, std::string_view name,
                           const LoadOptions& options, Results results = Results::as_they_lie);

}  // namespace kfuse::runtime
