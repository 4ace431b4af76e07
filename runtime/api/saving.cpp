#include "runtime/ship/container.hpp"
#include "runtime/ship/program_file.hpp"

#include <array>

namespace kfuse {

void Program::save(const std::string& path) const {
  runtime::save_program(*module_, [&](std::span<const std::string_view> parts) {
    runtime::write_whole_file("save", path, parts);
  });
}

std::string Program::to_bytes() const {
  std::string bytes;
  runtime::save_program(*module_, [&](std::span<const std::string_view> parts) {
    std::size_t total = 0;
    for (const std::string_view part : parts) total += part.size();
    bytes.reserve(total);
    for (const std::string_view part : parts) bytes += part;
  });
  return bytes;
}

Program Program::load(const Engine& engine, const std::string& path, const LoadOptions& options) {
  return Program(
      runtime::load_program(engine, runtime::map_file("load", path), path, options).module);
}

Program Program::from_bytes(const Engine& engine, std::string_view bytes,
                            const LoadOptions& options) {
  struct alignas(runtime::Container::alignment) Line {
    std::array<char, runtime::Container::alignment> bytes;
  };
  const auto lines = std::make_shared<std::vector<Line>>(bytes.size() / sizeof(Line) + 1);
  auto* copy = reinterpret_cast<char*>(lines->data());
  bytes.copy(copy, bytes.size());
  const runtime::HeldBytes file{{copy, bytes.size()}, lines};
  return Program(runtime::load_program(engine, file, "the data", options).module);
}

}  // namespace kfuse
