#pragma once

#include "jit/cuda/driver/shared_library.hpp"

#include <kfuse/occupancy.hpp>

#include <climits>
#include <filesystem>
#include <string>

namespace kfuse::jit::cuda {

/// NVIDIA's run-time compiler, which needs no GPU or driver. Thread-safe.
class Nvrtc {
 public:
  /// The library at `path`, which may be its folder. For an empty one it searches the system, the
  /// toolkit and Python's packages, for a version that a driver of `newest_major` can load code
  /// from. It lives for ever.
  static const Nvrtc& load(const std::filesystem::path& path, int newest_major = INT_MAX);

  /// Fills in the source, the PTX, the cubin and the resources, for a source with one kernel.
  [[nodiscard]] kfuse::cuda::CompiledKernel compile(std::string source, int architecture) const;
  [[nodiscard]] std::string name() const {
    return fmt::format("NVRTC {}.{} ({})", version_.first, version_.second, library_.path());
  }
  /// Throws unless it can compile for the architecture.
  void require(int architecture) const;

 private:
  Nvrtc(const std::string& path, int newest_major);
  static const Nvrtc* search(const std::filesystem::path& path, int newest_major);

  /// Asks for the size of a program's text, and then for the text.
  struct Getter {
    int (*size)(void*, std::size_t*) = nullptr;
    int (*text)(void*, char*) = nullptr;
  };
  [[nodiscard]] std::string get(const Getter& getter, void* program) const;
  void check(int result) const;

  SharedLibrary library_;
  std::pair<int, int> version_;
  std::vector<int> architectures_;
  const char* (*error_string_)(int) = nullptr;
  int (*create_)(void**, const char*, const char*, int, const char* const*,
                 const char* const*) = nullptr;
  int (*destroy_)(void**) = nullptr;
  int (*compile_)(void*, int, const char* const*) = nullptr;
  Getter log_;
  Getter ptx_;
  Getter cubin_;
};

}  // namespace kfuse::jit::cuda
