#pragma once

// What an object file of `build` was made for, and the way to run it.

#include "jit/cpu/built.hpp"
#include "runtime/ship/program_file.hpp"

namespace kfuse::runtime {

/// An object file has it as JSON.
struct BuiltFor {
  static BuiltFor of(const jit::cpu::Built& built);
  [[nodiscard]] std::string to_json() const;

  /// Gives an interface these axes.
  void name_axes(Interface& interface, const Engine& engine) const;
  /// Such as "1 to 8, 16". The name must be among the sizes.
  [[nodiscard]] std::string values_of(const std::string& name) const;
  /// Throws unless there are kernels for this run.
  void check(const Interface& interface, std::span<const Tensor> inputs,
             std::span<const Size> given_sizes) const;

  std::string identity;  ///< The file's.
  std::vector<std::string> targets;
  std::map<std::string, std::vector<std::string>> axes;
  /// Every named size's values, in order.
  std::map<std::string, std::vector<std::int64_t>> sizes;
};

/// One whose plans and schedules are the same in any process, so that a build can foresee them.
Engine engine_for_built(EngineOptions options, std::unique_ptr<jit::cpu::CodeSource> code);

const jit::cpu::NamedTarget& choose_target(const jit::cpu::Built& built);
/// With no path, from the file that is embedded.
Program open_built(const jit::cpu::Built& built, const std::optional<std::string>& path,
                   EngineOptions options);

}  // namespace kfuse::runtime
