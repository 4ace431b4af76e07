#include "examples/common/files.hpp"

#include <fmt/format.h>

#include <fstream>
#include <stdexcept>

namespace example {

using nlohmann::json;

void bad_file(const std::filesystem::path& path, const std::string& problem) {
  throw std::runtime_error(path.string() + " " + problem);
}

json read_object(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file || !is_regular_file(path)) bad_file(path, "cannot be opened");
  json parsed = json::parse(file, nullptr, /*allow_exceptions=*/false);
  if (!parsed.is_object()) bad_file(path, "is not a complete JSON object");
  return parsed;
}

ConfigFile::ConfigFile(const std::filesystem::path& folder, const json& usual)
    : path(folder / "config.json"), values(read_object(path)) {
  for (const auto& item : usual.items()) {
    if (values.contains(item.key()) && values[item.key()] != item.value()) {
      bad_file(path, fmt::format("has {} = {}, and this program runs only {}", item.key(),
                                 values[item.key()].dump(), item.value().dump()));
    }
  }
}

std::int64_t ConfigFile::size(const char* key) const {
  const json value = values.value(key, json());
  if (!value.is_number_integer() || value < 1 || value > (1 << 24)) {
    bad_file(path, fmt::format("needs {} as a whole number from 1 to 2^24, and has {}", key,
                               value.dump()));
  }
  return value.get<std::int64_t>();
}

double ConfigFile::number(const char* key, double otherwise) const {
  const json value = values.value(key, json(otherwise));
  if (!value.is_number())
    bad_file(path, fmt::format("needs {} as a number, and has {}", key, value.dump()));
  return value.get<double>();
}

}  // namespace example
