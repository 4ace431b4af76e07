#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace kfuse::cache {

/// Bytes by key, in a folder that any number of this user's threads and processes share without a
/// lock. It is only a cache: whatever goes wrong with the folder or an entry is a miss, and a write
/// that fails is dropped. What it holds is run as code, so it trusts nothing that another user
/// could have written.
class DiskStore {
 public:
  /// It keeps to a folder of its own inside `parent`. With an empty path, it keeps nothing.
  DiskStore(const std::filesystem::path& parent, std::int64_t max_bytes);

  [[nodiscard]] bool is_on() const { return !folder_.empty(); }
  [[nodiscard]] std::optional<std::string> read(std::string_view key) const;
  /// Past the bound, the entries that were used longest ago make room.
  void write(std::string_view key, std::string_view value) const;

  /// An entry's file, and the value in such a file if it is whole and has this key.
  static std::string seal(std::string_view key, std::string_view value);
  static std::optional<std::string> unseal(std::string_view key, std::string_view file);

 private:
  std::filesystem::path folder_;
  std::int64_t max_bytes_;
};

}  // namespace kfuse::cache
