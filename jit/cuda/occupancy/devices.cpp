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

constexpr std::array<Row, 22> table = {{
    {30, "GTX 680", 8, 2048, 16, 48},
    {35, "K40", 15, 2048, 16, 48},
    {50, "GTX 750 Ti", 5, 2048, 32, 64},
    {52, "M40", 24, 2048, 32, 96},
    {53, "Jetson Nano", 1, 2048, 32, 64},
    {60, "P100", 56, 2048, 32, 64},
    {61, "GTX 1080 Ti", 28, 2048, 32, 96},
    {62, "Jetson TX2", 2, 2048, 32, 64},
    {70, "V100", 80, 2048, 32, 96},
    {72, "Jetson AGX Xavier", 8, 2048, 32, 96},
    {75, "T4", 40, 1024, 16, 64},
    {80, "A100", 108, 2048, 32, 164},
    {86, "RTX 3090", 82, 1536, 16, 100},
    {87, "Jetson AGX Orin", 16, 1536, 16, 164},
    {89, "RTX 4090", 128, 1536, 24, 100},
    {90, "H100 SXM", 132, 2048, 32, 228},
    {100, "B200", 148, 2048, 32, 228},
    {101, "Jetson AGX Thor", 20, 1536, 24, 228},  // CUDA 12's name for sm_110.
    {103, "B300", 160, 2048, 32, 228},
    {110, "Jetson AGX Thor", 20, 1536, 24, 228},
    {120, "RTX 5090", 170, 1536, 24, 100},
    {121, "DGX Spark", 48, 1536, 24, 100},
}};

}  // namespace

DeviceProperties DeviceProperties::of(std::string_view architecture) {
  // As in sm_90a and sm_100f, which have more instructions and the same limits.
  const bool has_suffix = architecture.ends_with('a') || architecture.ends_with('f');
  const std::string_view plain = architecture.substr(0, architecture.size() - (has_suffix ? 1 : 0));
  std::string known;
  for (const Row& row : table) {
    const std::string name = fmt::format("sm_{}", row.architecture);
    known += (known.empty() ? "" : ", ") + name;
    if (name != plain) continue;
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
