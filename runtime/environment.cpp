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

template <class Integer>
void read_count(const char* name, Integer& count) {
  const std::string text = variable(name);
  if (text.empty()) return;
  const char* end = text.data() + text.size();
  count = 0;
  if (std::from_chars(text.data(), end, count).ptr == end && count >= 1) return;
  ir::fail(ErrorCode::invalid_config, "{} is \"{}\", and must be a whole number from 1 up", name,
           text);
}

/// A program that runs with more rights than its caller has none.
std::filesystem::path cache_dir() {
  if (const char* chosen = secure_getenv("KFUSE_CACHE_DIR")) return chosen;
  for (const auto& [name, below] :
       {std::pair("XDG_CACHE_HOME", "kfuse"), {"HOME", ".cache/kfuse"}}) {
    const char* folder = secure_getenv(name);
    if (folder != nullptr && *folder == '/') return std::filesystem::path(folder) / below;
  }
  return {};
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
  read_count("KFUSE_NUM_THREADS", environment.threads);
  read_count("KFUSE_CACHE_DIR_MAX_BYTES", environment.cache_dir_max_bytes);
  environment.cache_dir = cache_dir();
  return environment;
}

}  // namespace kfuse::runtime
