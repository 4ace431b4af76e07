#pragma once

// NVTX is a protocol rather than a library: a tool such as Nsight names its own library in
// NVTX_INJECTION64_PATH, and that fills in tables of functions. They are declared here, so that
// kfuse builds without the toolkit. The tests' tool is built against the real headers.

#include <filesystem>

namespace kfuse::runtime::profiling {

struct Nvtx {
  /// Null if the path is empty, or the tool does not want ranges. It lives for ever. As with any
  /// other user of NVTX, a tool that cannot be loaded is no error.
  static const Nvtx* load(const std::filesystem::path& tool);

  int (*push)(const char* name);
  int (*pop)();
};

}  // namespace kfuse::runtime::profiling
