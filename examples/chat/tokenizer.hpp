#pragma once

#include "examples/common/vocabulary.hpp"

#include <map>
#include <string_view>

namespace chat {

using example::Tokens;

/// Byte-pair encoding, as SmolLM2 has it.
class Tokenizer {
 public:
  explicit Tokenizer(const std::filesystem::path& folder);

  /// Nothing in the text is taken for a special token.
  void append(std::string_view text, Tokens& tokens) const;
  [[nodiscard]] std::int64_t id_of(const std::string& bytes) const;

  const example::Vocabulary vocabulary;

 private:
  struct Merge {
    std::size_t rank;
    std::int64_t result;
  };

  void append_word(std::string_view word, Tokens& tokens) const;

  std::unordered_map<std::string, std::int64_t> ids_;
  std::map<std::pair<std::int64_t, std::int64_t>, Merge> merges_;
};

}  // namespace chat
