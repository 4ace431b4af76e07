#include "examples/common/vocabulary.hpp"

#include "examples/common/files.hpp"

#include <fmt/format.h>

namespace example {

/// Each byte is a printable character: itself if it is one, else one from U+0100 on.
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

Vocabulary::Vocabulary(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "vocab.json";
  const nlohmann::json file = read_object(path);
  for (const auto& item : file.items()) {
    if (!item.value().is_number_integer())
      bad_file(path, fmt::format("has no token id for \"{}\"", item.key()));
    pieces[item.value().get<std::int64_t>()] = bytes_of(item.key());
  }
}

}  // namespace example
