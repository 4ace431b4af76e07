#pragma once

// Compiles a saved program ahead, for a binary that makes no code. built.h is the way to run it.

#include <kfuse/export.hpp>

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace kfuse {

struct BuildOptions {
  /// Of its C function, `NAME_open`, and of its constants.
  std::string name;
  std::string object_path;
  std::string header_path;
  /// Some of `build_targets()`, of one architecture. By default, this one's without "-dot".
  std::vector<std::string> targets = {};
  /// By input, in place of the file's `Parameter::axes`.
  std::map<std::string, std::vector<std::string>> axes = {};
  /// The values of some named sizes. It serves each combination. All else is as in the examples.
  std::map<std::string, std::vector<std::int64_t>> sizes = {};
  /// Puts the whole file in the object, weights and all.
  bool embed = false;
  /// Is told what it is doing, and how far that has got.
  std::function<void(const std::string& stage, std::int64_t done, std::int64_t total)> progress =
      nullptr;
};

struct BuildReport {
  std::vector<std::string> targets;
  std::int64_t combinations = 0;
  std::int64_t kernels = 0;
  /// That its kernels call, and so that it must be linked with: "sleef" and "hwy_contrib".
  std::vector<std::string> libraries = {};
};

KFUSE_API std::vector<std::string> build_targets();
KFUSE_API BuildReport build(const std::string& path, const BuildOptions& options);

}  // namespace kfuse
