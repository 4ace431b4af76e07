#pragma once

#include <filesystem>

namespace kfuse::jit::cuda {

/// Where NVIDIA's libraries are. Empty paths mean the usual places.
struct Libraries {
  std::filesystem::path driver;
  std::filesystem::path nvrtc;
  std::filesystem::path cublaslt;
  std::filesystem::path cudnn;
};

}  // namespace kfuse::jit::cuda
