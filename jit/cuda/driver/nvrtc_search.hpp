#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace kfuse::jit::cuda {

/// The names and paths to try for NVRTC, best first. If `given` is not empty, only that file or
/// folder.
std::vector<std::string> nvrtc_candidates(const std::filesystem::path& given);

}  // namespace kfuse::jit::cuda
