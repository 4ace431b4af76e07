#pragma once

// The JSON files of a model's folder.

#include <nlohmann/json.hpp>

#include <cstdint>
#include <filesystem>
#include <string>

namespace example {

[[noreturn]] void bad_file(const std::filesystem::path& path, const std::string& problem);
nlohmann::json read_object(const std::filesystem::path& path);

class ConfigFile {
 public:
  /// Refuses a file that has any of the `usual` keys with another value.
  ConfigFile(const std::filesystem::path& folder, const nlohmann::json& usual);

  [[nodiscard]] bool has(const char* key) const {
    return !values.value(key, nlohmann::json()).is_null();
  }
  [[nodiscard]] std::int64_t size(const char* key) const;
  [[nodiscard]] double number(const char* key, double otherwise) const;

  const std::filesystem::path path;
  const nlohmann::json values;
};

}  // namespace example
