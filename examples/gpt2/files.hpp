#pragma once

// The JSON files of a GPT-2 model folder.

#include <cstdint>
#include <filesystem>
#include <string>
#include <unordered_map>
#include <vector>

namespace gpt2 {

[[noreturn]] void bad_file(const std::filesystem::path& path, const std::string& problem);

struct Config {
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t width = 0;
  std::int64_t inner_width = 0;
  std::int64_t positions = 0;
  std::int64_t vocabulary = 0;
  double eps = 0;
};

Config read_config(const std::filesystem::path& path);

class Vocabulary {
 public:
  explicit Vocabulary(const std::filesystem::path& path);

  [[nodiscard]] std::string text_of(const std::vector<std::int64_t>& tokens) const;

 private:
  std::unordered_map<std::int64_t, std::string> pieces_;
};

}  // namespace gpt2
