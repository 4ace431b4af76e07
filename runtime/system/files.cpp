#include "runtime/system/files.hpp"

#include "ir/fail.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <random>

namespace kfuse::runtime {
namespace {

struct OpenFile {
  OpenFile(const std::string& path, int flags)
      : number(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666)) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    if (number >= 0) close(number);
  }

  [[nodiscard]] bool put(std::span<const std::string_view> parts) const {
    for (std::string_view rest : parts) {
      while (!rest.empty()) {
        const ssize_t written = write(number, rest.data(), rest.size());
        if (written < 0 && errno != EINTR) return false;
        rest.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(written, 0)));
      }
    }
    return fsync(number) == 0;
  }

  const int number;
};

std::string last_cause() { return std::generic_category().message(errno); }

}  // namespace

void write_whole_file(std::string_view op, const std::string& path,
                      std::span<const std::string_view> parts) {
  const auto refuse = [&](const std::string& cause) {
    ir::fail(ErrorCode::io_failed, "{}: cannot write {}: {}", op, path, cause);
  };
  if (path.find('\0') != std::string::npos) refuse("its name has a null character");
  std::error_code error;
  // Through any link, which a rename would replace.
  const std::filesystem::path target = std::filesystem::weakly_canonical(path, error);
  if (error) refuse(error.message());
  struct stat old{};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) refuse("it is a directory, or no ordinary file");
  const std::string draft =
      target.parent_path() / fmt::format("kfuse-{:08x}.tmp", std::random_device()());
  const OpenFile file(draft, O_WRONLY | O_CREAT | O_EXCL);
  if (file.number < 0) refuse(last_cause());
  if ((!exists || fchmod(file.number, old.st_mode & ACCESSPERMS) == 0) && file.put(parts) &&
      rename(draft.c_str(), target.c_str()) == 0)
    return;
  const std::string cause = last_cause();
  unlink(draft.c_str());
  refuse(cause);
}

HeldBytes map_file(std::string_view op, const std::string& path) {
  const auto refuse = [&](const std::string& cause) {
    ir::fail(ErrorCode::io_failed, "{}: cannot read {}: {}", op, path, cause);
  };
  if (path.find('\0') != std::string::npos) refuse("its name has a null character");
  const OpenFile file(path, O_RDONLY);
  struct stat status{};
  if (file.number < 0 || fstat(file.number, &status) != 0) refuse(last_cause());
  if (!S_ISREG(status.st_mode)) refuse("it is a directory, or no ordinary file");
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return {};
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number, 0);
  if (start == MAP_FAILED) refuse(last_cause());
  return {{static_cast<const char*>(start), size},
          {start, [size](void* mapping) { munmap(mapping, size); }}};
}

}  // namespace kfuse::runtime
