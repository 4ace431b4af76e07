#include "jit/cpu/pipeline/cut.hpp"

#include <numeric>

namespace kfuse::jit::cpu {
namespace {

constexpr std::int64_t blocks_per_worker = 4;
constexpr std::int64_t whole_strips = 4 * MicroTile::rows;
// What all blocks read, such as attention's keys, may be so many times what each has to itself.
constexpr std::int64_t most_shared_ratio = 4;

/// Takes the shared axes off the stages' domains, from the outermost in.
class Peeler {
 public:
  Peeler(Stages stages, std::span<const Link> links) : stages_(stages), links_(links) {
    for (const CpuLaunch* stage : stages) left_.push_back(stage->arguments().domain);
  }

  /// Nothing can be peeled after it has failed.
  std::optional<Cut::SharedAxis> peel() {
    Cut::SharedAxis axis{0, std::vector<Cut::Along>(stages_.size(), {no_dimension, 0})};
    for (const Link& link : links_) {
      for (const ir::Use use : link.uses) {
        const std::size_t d = outermost(link, use);
        std::size_t& known = axis.stages[use.stage].dimension;
        if (d == no_dimension || (known != no_dimension && known != d)) return std::nullopt;
        axis.extent = std::gcd(axis.extent, left_[use.stage][known = d].extent);
      }
    }
    if (axis.extent <= 1) return std::nullopt;
    slabs_ *= axis.extent;
    for (std::size_t stage = 0; Cut::Along & along : axis.stages)
      along.step = left_[stage++][along.dimension].extent /= axis.extent;
    for (const Link& link : links_) {
      if (!std::ranges::all_of(link.uses, [&](ir::Use use) { return stays_inside(link, use); }))
        return std::nullopt;
    }
    return axis;
  }

  /// For one position of the axes so far.
  [[nodiscard]] std::int64_t temporary_bytes() const {
    std::int64_t most = 1;
    for (const Link& link : links_) most = std::max(most, link.start == nullptr ? slab(link) : 0);
    return most;
  }

  /// What the products read again at each position of the axis that has just been peeled.
  [[nodiscard]] std::int64_t shared_bytes(const Cut::SharedAxis& axis) const {
    std::int64_t total = 0;
    for (std::size_t stage = 0; stage < stages_.size(); ++stage) {
      for (std::size_t access = 0; access < stages_[stage]->arguments().maps.size(); ++access) {
        const ir::IndexMap& map = map_of({stage, access});
        if (map.strides[axis.stages[stage].dimension] != 0 ||
            kind_of({stage, access}).op != ir::Op::load)
          continue;
        auto bytes = static_cast<std::int64_t>(size_of(kind_of({stage, access}).dtype));
        for (std::size_t d = 0; d < left_[stage].size(); ++d)
          bytes *= map.strides[d] != 0 ? left_[stage][d].extent : 1;
        total += stages_[stage]->kernel().products ? bytes : 0;
      }
    }
    return total;
  }

 private:
  [[nodiscard]] const ir::IndexMap& map_of(ir::Use use) const {
    return stages_[use.stage]->arguments().maps[use.access];
  }
  [[nodiscard]] const ir::Access& kind_of(ir::Use use) const {
    return stages_[use.stage]->kernel().accesses[use.access];
  }
  [[nodiscard]] std::int64_t slab(const Link& link) const { return link.bytes / slabs_; }

  /// The parallel dimension that runs through the whole of what is left of the link.
  [[nodiscard]] std::size_t outermost(const Link& link, ir::Use use) const {
    for (std::size_t d = 0; d < left_[use.stage].size(); ++d) {
      const auto [extent, reduced] = left_[use.stage][d];
      if (!reduced && extent > 1 && map_of(use).strides[d] * extent == slab(link)) return d;
    }
    return no_dimension;
  }

  [[nodiscard]] bool stays_inside(const Link& link, ir::Use use) const {
    std::int64_t lowest = map_of(use).base - address_of(link.start);
    std::int64_t highest = lowest;
    for (std::size_t d = 0; d < left_[use.stage].size(); ++d) {
      const std::int64_t reach = map_of(use).strides[d] * (left_[use.stage][d].extent - 1);
      (reach < 0 ? lowest : highest) += reach;
    }
    return kind_of(use).plain && lowest >= 0 && highest < slab(link);
  }

  Stages stages_;
  std::span<const Link> links_;
  std::vector<std::vector<ir::Dimension>> left_;
  std::int64_t slabs_ = 1;
};

}  // namespace

std::int64_t Cut::bytes_of(const Link& link) const {
  std::int64_t bytes = link.bytes;
  for (const SharedAxis& axis : axes) bytes /= axis.extent;
  return bytes * last.length(0);
}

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
  Peeler peeler(stages, links);
  Cut cut;
  for (std::int64_t outer = 1; std::optional<Cut::SharedAxis> axis = peeler.peel();) {
    const std::int64_t bytes = peeler.temporary_bytes();
    const std::int64_t fitting = target.core_cache_bytes / 2 / (bytes * streams);
    const std::int64_t least = peeler.shared_bytes(*axis) / most_shared_ratio / bytes;
    const std::int64_t size =
        std::max({std::min(fitting, axis->extent * outer / wanted), least, std::int64_t{1}});
    cut.last = even_blocks(axis->extent, size, size > whole_strips ? whole_strips : 1);
    cut.count = outer * cut.last.count;
    outer *= axis->extent;
    cut.axes.push_back(std::move(*axis));
    if (size > 1 || (fitting > 0 && cut.count >= wanted)) break;
  }
  const bool is_even = cut.count % workers == 0 && cut.last.extent % cut.last.size == 0;
  return cut.count > 1 && (cut.count >= wanted || is_even) ? cut : Cut{};
}

}  // namespace kfuse::jit::cpu
