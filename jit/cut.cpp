#include "jit/cut.hpp"

#include <numeric>

namespace kfuse::jit {

void Cut::add(SharedAxis axis, Blocks blocks) {
  count = count / last.count * last.extent * blocks.count;
  last = blocks;
  axes.push_back(std::move(axis));
}

std::int64_t Cut::bytes_of(const Link& link) const {
  std::int64_t bytes = link.bytes;
  for (const SharedAxis& axis : axes) bytes /= axis.extent;
  return bytes * last.length(0);
}

void Cut::aim(std::size_t stage, const ir::Arguments& whole, std::int64_t block,
              ir::Arguments& part) const {
  std::array<std::int64_t, ir::max_dimensions> firsts{};
  std::int64_t rest = block / last.count;
  for (std::size_t axis = axes.size(); axis-- > 0;) {
    const auto [d, step] = axes[axis].stages[stage];
    if (axis + 1 == axes.size()) {
      firsts[d] = block % last.count * last.size * step;
      part.domain[d].extent = last.length(block % last.count) * step;
    } else {
      firsts[d] += std::exchange(rest, rest / axes[axis].extent) % axes[axis].extent * step;
      if (d != axes.back().stages[stage].dimension) part.domain[d].extent = 1;
    }
  }
  for (std::size_t access = 0; access < whole.maps.size(); ++access) {
    const ir::IndexMap& map = whole.maps[access];
    part.maps[access].base = std::inner_product(
        firsts.begin(), firsts.begin() + std::ssize(whole.domain), map.strides.begin(), map.base);
  }
}

Peeler::Peeler(std::vector<Stage> stages, std::span<const Link> links)
    : stages_(std::move(stages)), links_(links) {
  for (const Stage& stage : stages_) left_.push_back(stage.arguments->domain);
}

std::optional<Cut::SharedAxis> Peeler::peel() {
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
    if (!std::ranges::all_of(link.uses, [&](ir::Use use) {
          return stays_inside(link, use, axis.stages[use.stage].dimension);
        }))
      return std::nullopt;
  }
  return axis;
}

std::int64_t Peeler::temporary_bytes() const {
  std::int64_t most = 1;
  for (const Link& link : links_) most = std::max(most, link.start == nullptr ? slab(link) : 0);
  return most;
}

std::int64_t Peeler::shared_bytes(const Cut::SharedAxis& axis) const {
  std::int64_t total = 0;
  for (std::size_t stage = 0; stage < stages_.size(); ++stage) {
    for (std::size_t access = 0; access < stages_[stage].arguments->maps.size(); ++access) {
      const ir::IndexMap& map = map_of({stage, access});
      if (map.strides[axis.stages[stage].dimension] != 0 ||
          kind_of({stage, access}).op != ir::Op::load)
        continue;
      auto bytes = static_cast<std::int64_t>(size_of(kind_of({stage, access}).dtype));
      for (std::size_t d = 0; d < left_[stage].size(); ++d)
        bytes *= map.strides[d] != 0 ? left_[stage][d].extent : 1;
      total += stages_[stage].kernel->products ? bytes : 0;
    }
  }
  return total;
}

std::size_t Peeler::outermost(const Link& link, ir::Use use) const {
  for (std::size_t d = 0; d < left_[use.stage].size(); ++d) {
    const auto [extent, reduced] = left_[use.stage][d];
    if (!reduced && extent > 1 && map_of(use).strides[d] * extent == slab(link)) return d;
  }
  return no_dimension;
}

bool Peeler::stays_inside(const Link& link, ir::Use use, std::size_t along) const {
  if (!kind_of(use).plain) {
    // A mask keeps the first slab's loads and the last one's in the link. If it is the same for
    // every slab, it then keeps each in its own.
    const auto& [kernel, arguments] = stages_[use.stage];
    for (const ir::Instruction& each : kernel->body) {
      if (each.op == ir::Op::index && arguments->maps[each.slot].strides[along] != 0) return false;
      if (each.op == ir::Op::load && each.args[0] != ir::no_value) return false;
    }
    return kind_of(use).op == ir::Op::load && !kernel->has_checks;
  }
  std::int64_t lowest = map_of(use).base - reinterpret_cast<std::intptr_t>(link.start);
  std::int64_t highest = lowest;
  for (std::size_t d = 0; d < left_[use.stage].size(); ++d) {
    const std::int64_t reach = map_of(use).strides[d] * (left_[use.stage][d].extent - 1);
    (reach < 0 ? lowest : highest) += reach;
  }
  return lowest >= 0 && highest < slab(link);
}

}  // namespace kfuse::jit
