#include "examples/chat/tokenizer.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/ranges.h>
#include <pcre2.h>

#include <memory>
#include <set>

namespace chat {
namespace {

constexpr const char* system_prompt =
    "You are a helpful AI assistant named SmolLM, trained by Hugging Face";

/// No token spans two of these.
std::string_view word_pattern(const std::string& name) {
  if (name == "smollm")
    return R"('(?:[stmd]|re|ve|ll)| ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?![^\s\p{N}])|\s+)";
  if (name == "llama-bpe") {
    return R"((?i:'(?:[stmd]|re|ve|ll))|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
           R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  }
  throw std::invalid_argument(fmt::format(
      "the model cuts text into words as {:?} does, and this program has smollm and llama-bpe",
      name));
}

PCRE2_SPTR units_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

Tokenizer::Tokenizer(Description description) : given_(std::move(description)) {
  for (const auto& [id, bytes] : given_.pieces) ids_[bytes] = id;
  for (const auto& [left, right] : given_.merges) ranks_.try_emplace({left, right}, ranks_.size());
}

std::int64_t Tokenizer::id_of(const std::string& bytes) const {
  if (const auto found = ids_.find(bytes); found != ids_.end()) return found->second;
  throw std::invalid_argument(fmt::format("the model's vocabulary has no token for {:?}", bytes));
}

std::string Tokenizer::text_of(std::int64_t token) const {
  const auto found = given_.pieces.find(token);
  return found != given_.pieces.end() ? found->second : fmt::format("<{}>", token);
}

std::optional<double> Tokenizer::rank_of(std::string_view both, std::size_t cut) const {
  if (const auto found = given_.scores.find(both); found != given_.scores.end())
    return -found->second.score;
  const auto found = ranks_.find({both.substr(0, cut), both.substr(cut)});
  return found != ranks_.end() ? std::optional(found->second) : std::nullopt;
}

void Tokenizer::append_word(std::string_view word, Tokens& tokens) const {
  std::set<std::size_t> cuts = {word.size()};           // Where each part starts, and the end.
  std::set<std::pair<double, std::size_t>> candidates;  // A rank, and the cut that would go.
  const auto rank_at = [&](auto cut) -> std::optional<double> {
    if (cut == cuts.end() || cut == cuts.begin() || *cut == word.size()) return std::nullopt;
    const std::size_t first = *std::prev(cut);
    return rank_of(word.substr(first, *std::next(cut) - first), *cut - first);
  };
  const auto offer = [&](auto cut) {
    if (const std::optional<double> rank = rank_at(cut)) candidates.emplace(*rank, *cut);
  };
  const bool by_characters = !given_.scores.empty();
  for (std::size_t i = 0; i < word.size(); ++i) {
    if (!by_characters || (word[i] & 0xc0) != 0x80) cuts.insert(i);
  }
  for (auto cut = cuts.begin(); cut != cuts.end(); ++cut) offer(cut);
  while (!candidates.empty()) {
    const auto [rank, place] = candidates.extract(candidates.begin()).value();
    if (rank_at(cuts.find(place)) != rank) continue;
    const auto after = cuts.erase(cuts.find(place));
    offer(after);
    offer(std::prev(after));
  }
  for (auto cut = cuts.begin(); *cut < word.size(); ++cut) {
    const std::string part(word.substr(*cut, *std::next(cut) - *cut));
    if (!by_characters) {
      tokens.push_back(id_of(part));
    } else if (const auto found = given_.scores.find(part); found != given_.scores.end()) {
      tokens.push_back(static_cast<std::int64_t>(found->second.id));
    } else {
      for (const char byte : part) {
        const auto own = given_.bytes.find(static_cast<unsigned char>(byte));
        tokens.push_back(own != given_.bytes.end() ? own->second : id_of("<unk>"));
      }
    }
  }
}

void Tokenizer::append(std::string_view text, Tokens& tokens) const {
  const bool has_words = given_.scores.empty();
  const std::string_view pattern = has_words ? word_pattern(given_.words) : "(?s).+";
  int error = 0;
  PCRE2_SIZE where = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> words(
      pcre2_compile(units_of(pattern), pattern.size(), PCRE2_UTF | PCRE2_UCP, &error, &where,
                    nullptr),
      pcre2_code_free);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  for (std::size_t start = 0; start < text.size();) {
    if (pcre2_match(words.get(), units_of(text), text.size(), start,
                    start == 0 ? 0 : PCRE2_NO_UTF_CHECK, match.get(), nullptr) < 0)
      throw std::invalid_argument("the prompt is not valid UTF-8");
    const std::size_t end = pcre2_get_ovector_pointer(match.get())[1];
    const std::string word = (has_words ? "" : " ") + std::string(text.substr(start, end - start));
    if (given_.words == "llama-bpe" && ids_.contains(word)) {
      tokens.push_back(id_of(word));
    } else {
      append_word(word, tokens);
    }
    start = end;
  }
}

Tokens Tokenizer::start() const {
  if (!given_.scores.empty()) return {id_of("<s>")};
  return given_.words == "llama-bpe" ? Tokens{id_of("<|begin_of_text|>")} : Tokens{};
}

std::pair<Tokens, std::int64_t> Tokenizer::conversation(const std::string& prompt) const {
  // Special tokens and text take turns, and either may be empty.
  std::vector<std::string> parts = {"", "[INST] " + prompt + " [/INST]"};
  std::string end = "</s>";
  if (ids_.contains("<|im_start|>")) {
    end = "<|im_end|>";
    parts = {"<|im_start|>",
             std::string("system\n") + system_prompt,
             end,
             "\n",
             "<|im_start|>",
             "user\n" + prompt,
             end,
             "\n",
             "<|im_start|>",
             "assistant\n"};
  } else if (ids_.contains("<|start_header_id|>")) {
    end = "<|eot_id|>";
    parts = {"<|start_header_id|>", "user",      "<|end_header_id|>", "\n\n" + prompt, end, "",
             "<|start_header_id|>", "assistant", "<|end_header_id|>", "\n\n"};
  } else if (given_.chat_template.find("<|user|>") != std::string::npos) {
    parts = {"", "<|user|>\n" + prompt, end, "\n<|assistant|>\n"};
  }
  Tokens tokens = start();
  for (std::size_t i = 0; i < parts.size(); i += 2) {
    if (!parts[i].empty()) tokens.push_back(id_of(parts[i]));
    append(parts[i + 1], tokens);
  }
  return {tokens, id_of(end)};
}

}  // namespace chat
