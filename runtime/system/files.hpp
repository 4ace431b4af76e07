#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace kfuse::runtime {

/// Writes the parts one after another. What was at the path is replaced whole, or not at all.
void write_whole_file(std::string_view op, const std::string& path,
                      std::span<const std::string_view> parts);

/// Bytes, and what keeps them there.
struct HeldBytes {
  std::string_view bytes;
  std::shared_ptr<const void> owner = nullptr;
};

HeldBytes map_file(std::string_view op, const std::string& path);

}  // namespace kfuse::runtime
