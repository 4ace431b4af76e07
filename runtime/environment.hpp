#pragma once

#include <filesystem>

namespace kfuse::runtime {

/// The KFUSE_* variables. Each Engine reads them when it is made.
struct Environment {
  bool fusion = true;
  int threads = 0;
  std::filesystem::path dump_dir;
  std::filesystem::path cuda_driver;
  std::filesystem::path nvrtc;
  std::filesystem::path nvtx_tool;  ///< NVTX_INJECTION64_PATH, which Nsight sets.
};

/// Throws an Error that names a variable with a bad value. An empty one counts as unset.
Environment read_environment();

}  // namespace kfuse::runtime
