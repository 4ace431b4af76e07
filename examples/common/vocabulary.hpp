#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <unordered_map>
#include <vector>

namespace example {

using Tokens = std::vector<std::int64_t>;

/// The bytes of a token, from how the files of a byte-level vocabulary spell it.
std::string bytes_of(const std::string& piece);

struct Vocabulary {
  explicit Vocabulary(const std::filesystem::path& folder);

  std::unordered_map<std::int64_t, std::string> pieces;
};

}  // namespace example
