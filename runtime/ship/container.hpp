#pragma once

// The bytes of a saved program. It is a safetensors file: eight bytes that give the length of a
// JSON index, the index, and then the tensors. Users keep these files, so every version must stay
// readable. The index's `__metadata__` has these texts, and any others that it is given:
//
//   kfuse             the version, "1"
//   weights_checksum  XXH3 of all the bytes after the index
//   checksum          XXH3 of the index without this entry, as JSON with sorted keys and no spaces

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace kfuse::runtime {

struct Container {
  static constexpr std::size_t most_index_bytes = 32 << 20;
  /// Of the first tensor from the start, and of any whose size is a multiple of it.
  static constexpr std::size_t alignment = 64;

  struct Entry {
    std::string dtype;  ///< In safetensors' words.
    std::vector<std::int64_t> shape;
    std::string_view bytes;
  };

  /// The entries then refer to `file`. Throws an Error whose text can follow the file's name.
  static Container read(std::string_view file, bool checks_weights);
  /// The file's bytes, in order. The first part is put in `head`.
  [[nodiscard]] std::vector<std::string_view> write(std::string& head) const;

  std::map<std::string, std::string> metadata;
  std::map<std::string, Entry> entries;
};

std::string checksum_of(std::string_view bytes);
/// Whether JSON nests no deeper than any that kfuse writes. Going through that takes no stack.
bool is_shallow(std::string_view text);

}  // namespace kfuse::runtime
