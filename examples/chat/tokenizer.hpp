#pragma once

#include "examples/common/vocabulary.hpp"

#include <map>
#include <optional>
#include <string_view>

namespace chat {

using example::Tokens;

/// Byte-pair encoding: by a list of merges, or as in SentencePiece by the scores of their results.
class Tokenizer {
 public:
  struct Scored {
    double score;
    std::size_t id;
  };
  struct Description {
    std::unordered_map<std::int64_t, std::string> pieces = {};
    std::string words = "smollm";  ///< GGUF's name for how text is cut into words, before merges.
    std::string chat_template = {};
    std::vector<std::pair<std::string, std::string>> merges = {};
    std::map<std::string, Scored, std::less<>> scores = {};
    std::map<unsigned char, std::int64_t> bytes = {};  ///< For characters that have no score.
  };

  explicit Tokenizer(Description description);

  /// Nothing in the text is taken for a special token.
  void append(std::string_view text, Tokens& tokens) const;
  [[nodiscard]] std::int64_t id_of(const std::string& bytes) const;
  [[nodiscard]] std::string text_of(std::int64_t token) const;
  /// What a text starts with.
  [[nodiscard]] Tokens start() const;
  /// A user's turn, in the form that the model was taught, and the token that will end the reply.
  [[nodiscard]] std::pair<Tokens, std::int64_t> conversation(const std::string& prompt) const;

 private:
  /// The lowest is merged first.
  [[nodiscard]] std::optional<double> rank_of(std::string_view both, std::size_t cut) const;
  void append_word(std::string_view word, Tokens& tokens) const;

  Description given_;
  std::unordered_map<std::string, std::int64_t> ids_;
  std::map<std::pair<std::string_view, std::string_view>, double> ranks_;
};

}  // namespace chat
