#pragma once

// A model's files.

#include <nlohmann/json.hpp>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace example {

[[noreturn]] void bad_file(const std::filesystem::path& path, const std::string& problem);
nlohmann::json read_object(const std::filesystem::path& path);

struct MappedFile {
  explicit MappedFile(const std::filesystem::path& path);

  std::shared_ptr<const char> mapping;
  std::string_view bytes;
};

struct ConfigFile {
  /// Refuses a file that has any of these keys with another value.
  void require(const nlohmann::json& usual) const;
  [[nodiscard]] std::int64_t size(const char* key, const nlohmann::json& otherwise = {}) const;
  [[nodiscard]] double number(const char* key, double otherwise) const;
  /// Empty if it is missing.
  [[nodiscard]] std::string text(const char* key) const;
  template <class T>
  [[nodiscard]] std::vector<T> list(const char* key) const {
    try {
      return values.at(key).get<std::vector<T>>();
    } catch (const nlohmann::json::exception&) {
      bad_file(path, std::string("is damaged: it has no proper list ") + key);
    }
  }

  std::filesystem::path path;
  nlohmann::json values;
};

/// A folder's config.json.
ConfigFile read_config(const std::filesystem::path& folder);

}  // namespace example
