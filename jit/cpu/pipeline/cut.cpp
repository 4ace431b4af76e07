#include "jit/cpu/pipeline/cut.hpp"

namespace kfuse::jit::cpu {
namespace {

constexpr std::int64_t blocks_per_worker = 4;
constexpr std::int64_t whole_strips = 4 * MicroTile::rows;
// What all blocks read, such as attention's keys, may be so many times what each has to itself.
constexpr std::int64_t most_shared_ratio = 4;

}  // namespace

Cut choose_cut(Stages stages, std::span<const Link> links, const Target& target, int workers) {
  const auto can_be_cut = [](const CpuLaunch* stage) { return stage->runner().can_take_parts(); };
  if (!std::ranges::all_of(stages, can_be_cut)) return {};
  const std::int64_t wanted = workers == 1 ? 1 : workers * blocks_per_worker;
  // The pieces of an expression also share its inputs, which should stay in the cache too.
  std::int64_t streams = 1;
  if (std::ranges::none_of(stages, [](auto* stage) { return stage->kernel().has_reduction; })) {
    for (const CpuLaunch* stage : stages)
      streams = std::max(streams, std::ssize(stage->arguments().maps));
  }
  std::vector<Stage> kernels;
  for (const CpuLaunch* stage : stages) kernels.push_back({&stage->kernel(), &stage->arguments()});
  Peeler peeler(std::move(kernels), links);
  Cut cut;
  for (std::int64_t outer = 1; std::optional<Cut::SharedAxis> axis = peeler.peel();) {
    const auto allows = [&](std::size_t i) {
      return stages[i]->runner().can_be_cut_along(axis->stages[i].dimension);
    };
    if (!std::ranges::all_of(std::views::iota(std::size_t{0}, stages.size()), allows)) break;
    const std::int64_t bytes = peeler.temporary_bytes();
    const std::int64_t fitting = target.core_cache_bytes / 2 / (bytes * streams);
    const std::int64_t least = peeler.shared_bytes(*axis) / most_shared_ratio / bytes;
    const std::int64_t size =
        std::max({std::min(fitting, axis->extent * outer / wanted), least, std::int64_t{1}});
    const Blocks blocks = even_blocks(axis->extent, size, size > whole_strips ? whole_strips : 1);
    outer *= axis->extent;
    cut.add(std::move(*axis), blocks);
    if (size > 1 || (fitting > 0 && cut.count >= wanted)) break;
  }
  const bool is_even = cut.count % workers == 0 && cut.last.extent % cut.last.size == 0;
  return cut.count > 1 && (cut.count >= wanted || is_even) ? cut : Cut{};
}

}  // namespace kfuse::jit::cpu
