#include "runtime/system/dump.hpp"

#include "cache/lru_cache.hpp"
#include "ir/fail.hpp"

#include <cerrno>
#include <fstream>
#include <system_error>

namespace kfuse::runtime {

void dump(const std::filesystem::path& folder, std::string_view stem, std::string_view key,
          const jit::Listings& listings) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  for (const auto& [extension, text] : listings) {
    const std::filesystem::path path =
        folder / fmt::format("{}-{:016x}.{}", stem, cache::KeyHash{}(key), extension);
    if (!error && !(std::ofstream(path) << text << std::flush))
      error.assign(errno, std::generic_category());
    if (error)
      ir::fail(ErrorCode::io_failed, "KFUSE_DUMP_DIR: cannot write {}: {}", path.string(),
               error.message());
  }
}

}  // namespace kfuse::runtime
