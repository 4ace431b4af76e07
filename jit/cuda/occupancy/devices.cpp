// The architectures that can be planned for without a driver to ask.

#include "ir/fail.hpp"

#include <kfuse/occupancy.hpp>

#include <array>

namespace kfuse::cuda {
namespace {

struct Row {
  int architecture;
  const char* card;
  int sm_count;
  int max_threads_per_sm;
  int max_blocks_per_sm;
  int shared_kib_per_sm;
};

constexpr std::array<Row, 7> table = {{
    {75, "T4", 40, 1024, 16, 64},
    {80, "A100", 108, 2048, 32, 164},
    {86, "RTX 3090", 82, 1536, 16, 100},
    {89, "RTX 4090", 128, 1536, 24, 100},
    {90, "H100 SXM", 132, 2048, 32, 228},
    {100, "B200", 148, 2048, 32, 228},
    {120, "RTX 5090", 170, 1536, 24, 100},
}};

}  // namespace

DeviceProperties DeviceProperties::of(std::string_view architecture) {
  std::string known;
  for (const Row& row : table) {
    const std::string name = fmt::format("sm_{}", row.architecture);
    known += (known.empty() ? "" : ", ") + name;
    if (name != architecture) continue;
    return {.name = fmt::format("{} (as on the {})", name, row.card),
            .architecture = row.architecture,
            .sm_count = row.sm_count,
            .max_threads_per_sm = row.max_threads_per_sm,
            .max_blocks_per_sm = row.max_blocks_per_sm,
            .shared_bytes_per_sm = row.shared_kib_per_sm * 1024,
            .reserved_shared_bytes_per_block = row.architecture >= 80 ? 1024 : 0};
  }
  ir::fail(ErrorCode::invalid_argument,
           "DeviceProperties: unknown architecture \"{}\". The table has {}.", architecture, known);
}

}  // namespace kfuse::cuda
