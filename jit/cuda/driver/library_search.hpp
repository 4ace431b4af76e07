#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <vector>

namespace kfuse::jit::cuda {

/// One of the toolkit's libraries.
struct LibraryName {
  std::string_view stem;     ///< Of its file.
  std::string_view package;  ///< The folder that pip puts it in, for CUDA 12.
  std::array<std::string_view, 2> versions = {".so.13", ".so.12"};  ///< The second may be empty.
};

inline constexpr LibraryName nvrtc_library{"libnvrtc", "cuda_nvrtc"};
inline constexpr LibraryName cublaslt_library{"libcublasLt", "cublas"};
inline constexpr LibraryName cudnn_library{"libcudnn", "cudnn", {".so.9"}};

/// The names and paths to try, best first. If `given` is not empty, only that file or folder.
std::vector<std::string> library_candidates(LibraryName name, const std::filesystem::path& given);

}  // namespace kfuse::jit::cuda
