#include "runtime/environment.hpp"

#include "ir/fail.hpp"

#include <charconv>
#include <cstdlib>
#include <string>

namespace kfuse::runtime {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

Environment read_environment() {
  Environment environment{.dump_dir = variable("KFUSE_DUMP_DIR"),
                          .cuda_driver = variable("KFUSE_CUDA_DRIVER"),
                          .nvrtc = variable("KFUSE_NVRTC"),
                          .nvtx_tool = variable("NVTX_INJECTION64_PATH")};
  const std::string fusion = variable("KFUSE_FUSION");
  if (!fusion.empty() && fusion != "0" && fusion != "1") {
    ir::fail(ErrorCode::invalid_config, "KFUSE_FUSION is \"{}\", and must be 0 (off) or 1", fusion);
  }
  environment.fusion = fusion != "0";
  if (const std::string text = variable("KFUSE_NUM_THREADS"); !text.empty()) {
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, environment.threads).ptr != end ||
        environment.threads < 1) {
      ir::fail(ErrorCode::invalid_config,
               "KFUSE_NUM_THREADS is \"{}\", and must be a whole number from 1 up", text);
    }
  }
  return environment;
}

}  // namespace kfuse::runtime
