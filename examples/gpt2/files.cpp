#include "files.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <fstream>
#include <stdexcept>

namespace gpt2 {
namespace {

using nlohmann::json;

json read_object(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file || !is_regular_file(path)) bad_file(path, "cannot be opened");
  json parsed = json::parse(file, nullptr, /*allow_exceptions=*/false);
  if (!parsed.is_object()) bad_file(path, "is not a complete JSON object");
  return parsed;
}

/// GPT-2 writes each byte as a printable character: itself if it is one, else one from U+0100 on.
std::string bytes_of(const std::string& piece) {
  std::string bytes;
  for (std::size_t i = 0; i < piece.size(); ++i) {
    int code = static_cast<unsigned char>(piece[i]);
    if (code >= 0xc0 && i + 1 < piece.size()) code = (code & 0x1f) << 6 | (piece[++i] & 0x3f);
    const int rank = code - 0x100;
    if (rank >= 0) code = rank <= ' ' ? rank : rank < 67 ? 127 + rank - 33 : 173;
    bytes += static_cast<char>(code);
  }
  return bytes;
}

}  // namespace

void bad_file(const std::filesystem::path& path, const std::string& problem) {
  throw std::runtime_error(path.string() + " " + problem);
}

Config read_config(const std::filesystem::path& path) {
  const json file = read_object(path);
  const json usual = {{"model_type", "gpt2"},
                      {"activation_function", "gelu_new"},
                      {"scale_attn_weights", true},
                      {"scale_attn_by_inverse_layer_idx", false},
                      {"tie_word_embeddings", true}};
  for (const auto& item : usual.items()) {
    if (file.contains(item.key()) && file[item.key()] != item.value()) {
      bad_file(path, fmt::format("has {} = {}, and this program runs only {}", item.key(),
                                 file[item.key()].dump(), item.value().dump()));
    }
  }
  const auto size = [&](const char* key) {
    const json value = file.value(key, json());
    if (!value.is_number_integer() || value < 1 || value > (1 << 24)) {
      bad_file(path, fmt::format("needs {} as a whole number from 1 to 2^24, and has {}", key,
                                 value.dump()));
    }
    return value.get<std::int64_t>();
  };
  const json eps = file.value("layer_norm_epsilon", json(1e-5));
  if (!eps.is_number())
    bad_file(path, "needs layer_norm_epsilon as a number, and has " + eps.dump());
  const std::int64_t width = size("n_embd");
  if (width % size("n_head") != 0) bad_file(path, "has an n_embd that n_head does not divide");
  const std::int64_t inner = file.value("n_inner", json()).is_null() ? 4 * width : size("n_inner");
  return {size("n_layer"),    size("n_head"),   width, inner, size("n_positions"),
          size("vocab_size"), eps.get<double>()};
}

Vocabulary::Vocabulary(const std::filesystem::path& path) {
  const json file = read_object(path);
  for (const auto& item : file.items()) {
    if (!item.value().is_number_integer())
      bad_file(path, fmt::format("has no token id for \"{}\"", item.key()));
    pieces_[item.value().get<std::int64_t>()] = bytes_of(item.key());
  }
}

std::string Vocabulary::text_of(const std::vector<std::int64_t>& tokens) const {
  std::string text;
  for (const std::int64_t token : tokens) {
    const auto found = pieces_.find(token);
    text += found != pieces_.end() ? found->second : fmt::format("<{}>", token);
  }
  return text;
}

}  // namespace gpt2
