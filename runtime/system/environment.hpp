#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace kfuse::runtime {

/// The KFUSE_* variables. Each Engine reads them when it is made.
struct Environment {
  bool fusion = true;
  int threads = 0;
  std::filesystem::path dump_dir;
  std::filesystem::path cuda_driver;
  std::filesystem::path nvrtc;
  std::filesystem::path cublaslt;
  std::filesystem::path cudnn;
  std::filesystem::path nvtx_tool;       ///< NVTX_INJECTION64_PATH, which Nsight sets.
  std::string target = {};               ///< Of a built program.
  std::filesystem::path cache_dir = {};  ///< Empty for no disk cache.
  std::int64_t cache_dir_max_bytes = std::int64_t{256} << 20;
};

/// Throws an Error that names a variable with a bad value. An empty one counts as unset, but for
/// KFUSE_CACHE_DIR.
Environment read_environment();

}  // namespace kfuse::runtime
