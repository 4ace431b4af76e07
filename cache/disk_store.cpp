#include "cache/disk_store.hpp"

#define XXH_INLINE_ALL
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <random>
#include <ranges>
#include <tuple>
#include <vector>

namespace kfuse::cache {
namespace {

constexpr std::int64_t block_bytes = 4096;
constexpr std::size_t digest_length = 32;
// Its length is how many blocks the entries take. Appending is atomic, so counting needs no lock,
// and whatever a race loses is put right by the next sweep.
constexpr const char* tally_name = "tally";

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::int64_t blocks_in(std::int64_t bytes) { return (bytes + block_bytes - 1) / block_bytes; }

/// An open file or folder that only this user can have changed, or else nothing.
class Own {
 public:
  Own(int folder, const char* name, int flags)
      : descriptor_(openat(folder, name, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600)) {
    is_good_ = descriptor_ >= 0 && fstat(descriptor_, &status_) == 0 &&
               status_.st_uid == geteuid() && (status_.st_mode & (S_IWGRP | S_IWOTH)) == 0 &&
               ((flags & O_DIRECTORY) != 0 || S_ISREG(status_.st_mode));
  }
  Own(const Own&) = delete;
  Own& operator=(const Own&) = delete;
  ~Own() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  explicit operator bool() const { return is_good_; }
  [[nodiscard]] int get() const { return descriptor_; }
  /// When it was opened.
  [[nodiscard]] std::int64_t size() const { return status_.st_size; }
  [[nodiscard]] bool put(std::string_view bytes) const {
    return is_good_ && ::write(descriptor_, bytes.data(), bytes.size()) == std::ssize(bytes);
  }

 private:
  int descriptor_;
  struct stat status_{};
  bool is_good_;
};

void make_folders(const std::filesystem::path& folder) {
  std::filesystem::path so_far;
  for (const std::filesystem::path& part : folder) mkdir((so_far /= part).c_str(), 0700);
}

/// Going past this would end the process with a signal.
bool within_file_size_limit(std::int64_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && static_cast<rlim_t>(bytes) <= limit.rlim_cur;
}

/// Keeps the newest entries that fit in so many blocks, and returns how many they take. A draft
/// that a killed writer left counts as an entry, and so goes in its turn.
std::int64_t sweep(const std::filesystem::path& path, const Own& folder, std::int64_t room) {
  std::vector<std::tuple<std::int64_t, std::int64_t, std::string, std::int64_t>> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator next(path, error), end; next != end;
       next.increment(error)) {
    const std::string name = next->path().filename();
    struct stat status{};
    if (name.size() >= digest_length &&
        fstatat(folder.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0)
      entries.emplace_back(status.st_mtim.tv_sec, status.st_mtim.tv_nsec, name,
                           blocks_in(status.st_size));
  }
  std::ranges::sort(entries, std::greater());
  std::int64_t kept = 0;
  for (const auto& [seconds, nanoseconds, name, blocks] : entries) {
    if (kept + blocks <= room) {
      kept += blocks;
    } else {
      unlinkat(folder.get(), name.c_str(), 0);
    }
  }
  return kept;
}

}  // namespace

DiskStore::DiskStore(const std::filesystem::path& parent, std::int64_t max_bytes)
    : max_bytes_(max_bytes) {
  std::error_code error;
  // Absolute, since the host may change its working folder.
  if (!parent.empty()) folder_ = absolute(parent / fmt::format("kernels-{}", geteuid()), error);
}

std::string DiskStore::seal(std::string_view key, std::string_view value) {
  const std::string contents = fmt::format("{}\n{}{}", key.size(), key, value);
  return digest(contents) + contents;
}

std::optional<std::string> DiskStore::unseal(std::string_view key, std::string_view file) {
  const std::string_view contents = file.substr(std::min(digest_length, file.size()));
  const std::string head = fmt::format("{}\n{}", key.size(), key);
  if (!contents.starts_with(head) || !file.starts_with(digest(contents))) return std::nullopt;
  return std::string(contents.substr(head.size()));
}

std::optional<std::string> DiskStore::read(std::string_view key) const {
  const Own folder(AT_FDCWD, folder_.c_str(), O_RDONLY | O_DIRECTORY);
  if (!folder) return std::nullopt;
  const Own file(folder.get(), digest(key).c_str(), O_RDONLY);
  if (!file || file.size() > max_bytes_) return std::nullopt;
  std::string bytes(static_cast<std::size_t>(file.size()), '\0');
  if (::read(file.get(), bytes.data(), bytes.size()) != file.size()) return std::nullopt;
  futimens(file.get(), nullptr);
  return unseal(key, bytes);
}

void DiskStore::write(std::string_view key, std::string_view value) const {
  const std::string bytes = seal(key, value);
  const std::int64_t blocks = blocks_in(std::ssize(bytes));
  const std::int64_t room = max_bytes_ / block_bytes;
  if (!is_on() || blocks > room || !within_file_size_limit(std::ssize(bytes))) return;
  make_folders(folder_);
  const Own folder(AT_FDCWD, folder_.c_str(), O_RDONLY | O_DIRECTORY);
  if (!folder) return;
  const Own tally(folder.get(), tally_name, O_WRONLY | O_CREAT | O_APPEND);
  if (!tally || !within_file_size_limit(std::max(tally.size(), room) + blocks)) return;
  // Sweeping to four fifths of the bound keeps sweeps rare. An empty tally may have been deleted.
  if (tally.size() == 0 || tally.size() + blocks > room) {
    const std::int64_t kept = sweep(folder_, folder, std::min(room - room / 5, room - blocks));
    if (ftruncate(tally.get(), kept) != 0) return;
  }
  if (!tally.put(std::string(static_cast<std::size_t>(blocks), '.'))) return;
  // Containers that share the folder may have the same process ids.
  const std::string name = digest(key);
  const std::string draft = fmt::format("{}.{:x}", name, std::random_device()());
  const Own file(folder.get(), draft.c_str(), O_WRONLY | O_CREAT | O_EXCL);
  if (file &&
      (!file.put(bytes) || renameat(folder.get(), draft.c_str(), folder.get(), name.c_str()) != 0))
    unlinkat(folder.get(), draft.c_str(), 0);
}

}  // namespace kfuse::cache
