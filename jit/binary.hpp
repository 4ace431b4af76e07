#pragma once

// A compiled kernel as the disk cache keeps it: some figures, and then an object file. Only the
// same build ever reads it back, so the figures are plain bytes.

#include "ir/fail.hpp"

#include <string>
#include <string_view>
#include <type_traits>

namespace kfuse::jit {

template <class Figures>
  requires std::has_unique_object_representations_v<Figures>
std::string pack_binary(const Figures& figures, std::string_view object) {
  return std::string(reinterpret_cast<const char*>(&figures), sizeof figures).append(object);
}

/// Returns the object file.
template <class Figures>
std::string unpack_binary(std::string_view binary, Figures& figures) {
  if (binary.size() <= sizeof figures) ir::internal_error("a compiled kernel has no code");
  binary.copy(reinterpret_cast<char*>(&figures), sizeof figures);
  return std::string(binary.substr(sizeof figures));
}

}  // namespace kfuse::jit
