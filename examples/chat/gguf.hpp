#pragma once

#include "examples/chat/matrix.hpp"
#include "examples/common/files.hpp"

#include <map>

namespace chat {

/// A GGUF file, mapped into memory. Its tensors are borrowed, and keep the mapping alive.
class Gguf {
 public:
  explicit Gguf(const std::filesystem::path& path);

  [[nodiscard]] bool has(const std::string& name) const { return entries_.contains(name); }
  /// Throws if the tensor is missing or has another shape.
  [[nodiscard]] Matrix get(const kfuse::Engine& engine, const std::string& name,
                           const kfuse::Shape& shape) const;

  example::ConfigFile config;  ///< Its metadata.

 private:
  struct Entry {
    std::vector<std::uint64_t> shape;
    std::uint32_t type;
    std::uint64_t offset;
  };

  example::MappedFile file_;
  std::uint64_t data_start_ = 0;
  std::map<std::string, Entry> entries_;
};

}  // namespace chat
