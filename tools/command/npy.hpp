#pragma once

// NumPy's .npy files.

#include <kfuse/kfuse.hpp>

#include <filesystem>

namespace kfuse::command {

/// In row-major order, whichever order and byte order the file has.
Tensor read_npy(const Engine& engine, const std::filesystem::path& path);
/// NumPy has no bfloat16, so that goes as float32.
void write_npy(const Tensor& given, const std::filesystem::path& path);

}  // namespace kfuse::command
