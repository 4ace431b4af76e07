#pragma once

#include "jit/backend.hpp"

#include <filesystem>
#include <string_view>

namespace kfuse::runtime {

/// Writes each listing to `<stem>-<hash of key>.<extension>` in the folder, which it makes if need
/// be.
void dump(const std::filesystem::path& folder, std::string_view stem, std::string_view key,
          const jit::Listings& listings);

}  // namespace kfuse::runtime
