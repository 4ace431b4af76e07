#include "examples/chat/tokenizer.hpp"

#include "examples/common/files.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/ranges.h>
#include <pcre2.h>

#include <fstream>
#include <memory>
#include <set>

namespace chat {
namespace {

// No token spans two of these. Each digit stands alone.
constexpr std::string_view word_pattern =
    R"('(?:[stmd]|re|ve|ll)| ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?![^\s\p{N}])|\s+)";

PCRE2_SPTR units_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

Tokenizer::Tokenizer(const std::filesystem::path& folder) : vocabulary(folder) {
  for (const auto& [id, bytes] : vocabulary.pieces) ids_[bytes] = id;
  std::ifstream file(folder / "merges.txt");
  if (!file) example::bad_file(folder / "merges.txt", "cannot be opened");
  if (file.peek() == '#') file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  for (std::string left, right; file >> left >> right;) {
    left = example::bytes_of(left);
    right = example::bytes_of(right);
    merges_.try_emplace({id_of(left), id_of(right)}, Merge{merges_.size(), id_of(left + right)});
  }
}

std::int64_t Tokenizer::id_of(const std::string& bytes) const {
  if (const auto found = ids_.find(bytes); found != ids_.end()) return found->second;
  throw std::invalid_argument(fmt::format("the model's vocabulary has no token for {:?}", bytes));
}

void Tokenizer::append_word(std::string_view word, Tokens& tokens) const {
  std::map<std::size_t, std::int64_t> parts;                 // By where they start.
  std::set<std::pair<std::size_t, std::size_t>> candidates;  // A rank, and the left part's start.
  const auto merge_after = [&](auto part) -> const Merge* {
    if (part == parts.end() || std::next(part) == parts.end()) return nullptr;
    const auto found = merges_.find({part->second, std::next(part)->second});
    return found == merges_.end() ? nullptr : &found->second;
  };
  const auto offer = [&](auto part) {
    if (const Merge* merge = merge_after(part)) candidates.emplace(merge->rank, part->first);
  };
  for (const char byte : word) parts.emplace(parts.size(), id_of({byte}));
  for (auto part = parts.begin(); part != parts.end(); ++part) offer(part);
  while (!candidates.empty()) {
    const auto [rank, start] = candidates.extract(candidates.begin()).value();
    const auto part = parts.find(start);
    const Merge* merge = merge_after(part);
    if (merge == nullptr || merge->rank != rank) continue;
    part->second = merge->result;
    parts.erase(std::next(part));
    offer(part);
    if (part != parts.begin()) offer(std::prev(part));
  }
  for (const auto& [start, id] : parts) tokens.push_back(id);
}

void Tokenizer::append(std::string_view text, Tokens& tokens) const {
  int error = 0;
  PCRE2_SIZE where = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> words(
      pcre2_compile(units_of(word_pattern), word_pattern.size(), PCRE2_UTF | PCRE2_UCP, &error,
                    &where, nullptr),
      pcre2_code_free);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  for (std::size_t start = 0; start < text.size();) {
    if (pcre2_match(words.get(), units_of(text), text.size(), start,
                    start == 0 ? 0 : PCRE2_NO_UTF_CHECK, match.get(), nullptr) < 0)
      throw std::invalid_argument("the prompt is not valid UTF-8");
    const std::size_t end = pcre2_get_ovector_pointer(match.get())[1];
    append_word(text.substr(start, end - start), tokens);
    start = end;
  }
}

}  // namespace chat
