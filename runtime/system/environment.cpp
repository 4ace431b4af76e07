#include "runtime/system/environment.hpp"

#include "ir/fail.hpp"

#include <pwd.h>

#include <algorithm>
#include <array>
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

/// A leading `~` or `~user` is that home, as in a shell. Service files and `.env` leave it as it
/// is.
std::filesystem::path folder_named(const char* name, const std::string& text) {
  if (!text.starts_with('~')) return text;
  const std::size_t end = std::min(text.find('/'), text.size());
  std::string home = end == 1 ? variable("HOME") : "";
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> room{};
  if (end > 1)
    getpwnam_r(text.substr(1, end - 1).c_str(), &entry, room.data(), room.size(), &found);
  if (found != nullptr) home = found->pw_dir;
  if (home.empty()) {
    ir::fail(ErrorCode::invalid_config, R"({} is "{}", and "{}" is no home folder that is known)",
             name, text, text.substr(0, end));
  }
  return home + text.substr(end);
}

/// A program that runs with more rights than its caller has none.
std::filesystem::path cache_dir() {
  if (const char* chosen = secure_getenv("KFUSE_CACHE_DIR"))
    return folder_named("KFUSE_CACHE_DIR", chosen);
  for (const auto& [name, below] :
       {std::pair("XDG_CACHE_HOME", "kfuse"), {"HOME", ".cache/kfuse"}}) {
    const char* folder = secure_getenv(name);
    if (folder != nullptr && *folder == '/') return std::filesystem::path(folder) / below;
  }
  return {};
}

}  // namespace

Environment read_environment() {
  Environment environment{.dump_dir = folder_named("KFUSE_DUMP_DIR", variable("KFUSE_DUMP_DIR")),
                          .cuda_driver = variable("KFUSE_CUDA_DRIVER"),
                          .nvrtc = variable("KFUSE_NVRTC"),
                          .cublaslt = variable("KFUSE_CUBLASLT"),
                          .cudnn = variable("KFUSE_CUDNN"),
                          .nvtx_tool = variable("NVTX_INJECTION64_PATH"),
                          .target = variable("KFUSE_TARGET")};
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
