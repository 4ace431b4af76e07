#include "examples/common/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <stdexcept>

namespace example {

using nlohmann::json;

namespace {

std::string shown(const json& value) {
  constexpr std::size_t longest = 80;
  return value.dump(-1, ' ', true, json::error_handler_t::replace).substr(0, longest);
}

}  // namespace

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

MappedFile::MappedFile(const std::filesystem::path& path) {
  std::error_code error;
  const std::uint64_t size = file_size(path, error);
  if (error) bad_file(path, "cannot be opened: " + error.message());
  if (size == 0) bad_file(path, "is truncated: it is empty");
  const int file = open(path.c_str(), O_RDONLY);
  void* start =
      file < 0 ? MAP_FAILED : mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, 0);
  const int cause = errno;
  if (file >= 0) close(file);
  if (start == MAP_FAILED)
    bad_file(path, "cannot be read: " + std::generic_category().message(cause));
  mapping = {static_cast<const char*>(start), [start, size](const char*) { munmap(start, size); }};
  bytes = {mapping.get(), size};
}

ConfigFile read_config(const std::filesystem::path& folder) {
  return {folder / "config.json", read_object(folder / "config.json")};
}

void ConfigFile::require(const json& usual) const {
  for (const auto& item : usual.items()) {
    if (values.contains(item.key()) && values[item.key()] != item.value()) {
      bad_file(path, fmt::format("has {} = {}, and this program runs only {}", item.key(),
                                 shown(values[item.key()]), item.value().dump()));
    }
  }
}

std::int64_t ConfigFile::size(const char* key, const json& otherwise) const {
  const json value = values.value(key, json()).is_null() ? otherwise : values[key];
  if (!value.is_number_integer() || value < 1 || value > (1 << 24)) {
    bad_file(path, fmt::format("needs {} as a whole number from 1 to 2^24, and has {}", key,
                               shown(value)));
  }
  return value.get<std::int64_t>();
}

double ConfigFile::number(const char* key, double otherwise) const {
  const json value = values.value(key, json(otherwise));
  if (!value.is_number())
    bad_file(path, fmt::format("needs {} as a number, and has {}", key, shown(value)));
  return value.get<double>();
}

std::string ConfigFile::text(const char* key) const {
  const json value = values.value(key, json(""));
  if (!value.is_string())
    bad_file(path, fmt::format("needs {} as text, and has {}", key, shown(value)));
  return value.get<std::string>();
}

}  // namespace example
