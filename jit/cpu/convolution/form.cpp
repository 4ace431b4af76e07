#include "jit/cpu/convolution/form.hpp"

#include "jit/cpu/frame.hpp"

#include <fmt/format.h>

namespace kfuse::jit::cpu {
namespace {

constexpr std::int64_t boxes_per_worker = 4;
constexpr std::int64_t least_box_rows = 24;

std::int64_t floor_div(std::int64_t a, std::int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

}  // namespace

std::int64_t Form::height(std::int64_t vectors, std::int64_t count) const {
  constexpr std::int64_t least_rows = 4;
  constexpr std::int64_t busy_sums = 8;  // Fewer would wait for each other.
  std::int64_t best = vectors < tile.vectors ? most_rows : MicroTile::rows;
  const auto cost = [&](std::int64_t each) {
    return ceil_div(count, each) * (2 * std::max(each * vectors, busy_sums) + 1);
  };
  // Each height is code of its own, which only a few rows are worth.
  for (std::int64_t each = best - 1; each >= least_rows && count <= most_rows * most_rows; --each) {
    if (cost(each) < cost(best)) best = each;
  }
  return best;
}

unsigned Form::vector_counts() const {
  unsigned counts = 0;
  for (const std::int64_t lanes : {sizes[lane], (extents[lane] - 1) % sizes[lane] + 1}) {
    const std::int64_t vectors = ceil_div(lanes, tile.width);
    counts |= 1U << std::min(vectors, tile.vectors) | 1U << vectors % tile.vectors;
  }
  return counts & ~1U;
}

std::int64_t Form::box_count(std::span<const std::size_t> dimensions) const {
  std::int64_t count = 1;
  for (const std::size_t d : dimensions) count *= ceil_div(extents[d], sizes[d]);
  return count;
}

void Form::aim(std::span<const std::size_t> dimensions, std::int64_t number, Box& box) const {
  for (const std::size_t d : dimensions) {
    box.first[d] = 0;
    if (number > 0 && sizes[d] < extents[d]) {
      const std::int64_t count = ceil_div(extents[d], sizes[d]);
      box.first[d] = number % count * sizes[d];
      number /= count;
    }
    box.count[d] = std::min(sizes[d], extents[d] - box.first[d]);
  }
}

void Form::aim_task(std::int64_t task, Box& box) const {
  if (shares > 1) {
    const std::int64_t row_boxes = box_count(rows);
    const std::int64_t each = row_boxes / shares;
    const std::int64_t others = box_count(task_order) / row_boxes;
    task = task / each % others * row_boxes + task / each / others * each + task % each;
  }
  aim(task_order, task, box);
}

Box Form::rounded(Box box) const {
  for (const Slide& slide : tiled())
    box.count[slide.out] = round_up(box.count[slide.out], Winograd::tile);
  return box;
}

Box Form::patch_of(const Box& box) const {
  Box patch = box;
  for (const Slide& slide : slides) {
    std::int64_t lowest = slide.place(box.first);
    std::int64_t highest = lowest;
    for (const auto& [d, step] : {std::pair(slide.out, slide.step), {slide.tap, slide.dilation}}) {
      if (d != no_dimension) (step < 0 ? lowest : highest) += step * (box.count[d] - 1);
    }
    patch.first[slide.axis()] = floor_div(lowest, slide.divisor);
    patch.count[slide.axis()] = floor_div(highest, slide.divisor) - patch.first[slide.axis()] + 1;
  }
  return patch;
}

PerDimension Form::patch_sizes() const {
  PerDimension count = patch_of(rounded({{}, sizes})).count;
  for (const Slide& slide : slides) count[slide.axis()] += slide.divisor > 1 ? 1 : 0;
  return count;
}

View Form::lay_out(const Dimensions& order, const PerDimension& count) const {
  constexpr std::int64_t aliasing_bytes = 1024;  // Lines so far apart share few of a cache's sets.
  View view{tile.element_bytes};
  for (const std::size_t d : order) {
    // A gap would part the runs of the others, and only these are read across.
    const bool is_crossed = d == rank || (&order == &image.order && d != order[0]);
    if (is_crossed && view.address % aliasing_bytes == 0) view.address += cache_line;
    view.strides[d] = view.address;
    const bool has_vectors = d == order[0] && (d == lane || winograd);
    view.address *= has_vectors ? round_up(count[d], tile.width) : count[d];
  }
  // A vector that starts in the last window may reach past the end.
  view.address = round_up(view.address + tile.width * tile.element_bytes, cache_line);
  return view;
}

void Form::cut_for(int workers) {
  shares = 1;
  if (workers == 1) return;
  const auto step_of = [&](std::size_t d) {
    const bool is_tiled = std::ranges::count(tiled(), d, &Slide::out) > 0;
    return is_tiled ? Winograd::tile : 1;
  };
  // Either each thread reads all the weights, or each reads the whole image.
  const auto is_of_image = [&](std::size_t d) { return std::ranges::count(image.order, d) > 0; };
  const bool by_rows =
      !is_of_image(lane) && std::ranges::none_of(outer, is_of_image) &&
      volume(extents, weights.order) * (winograd ? 4 : 1) <
          volume(patch_of({{}, extents}).count, image.order) + volume(extents, result.order);
  // Each box then stages the weights again, which only enough rows repay.
  const std::int64_t least = least_box_rows * (winograd ? Winograd::tile * Winograd::tile / 2 : 1);
  const auto is_enough = [&] {
    const std::int64_t tasks = box_count(by_rows ? rows : task_order);
    const std::int64_t area = volume(sizes, result.order) / sizes[lane];
    if (tasks % workers == 0) return tasks >= boxes_per_worker * workers || area < 8 * least;
    return tasks >= 2 * boxes_per_worker * workers || (area < least && tasks >= workers);
  };
  for (const std::size_t d : result.order | std::views::drop(1) | std::views::reverse) {
    if (by_rows && std::ranges::count(rows, d) == 0) continue;
    while (sizes[d] > step_of(d) && !is_enough())
      sizes[d] = even_blocks(extents[d], sizes[d] - step_of(d), step_of(d)).size;
  }
  if (by_rows && box_count(rows) % workers == 0) shares = workers;
}

std::string describe(const Form& form) {
  return fmt::format(
      "{}{}, with vectors along {} {}, in boxes of {} sums",
      form.slides.empty() ? "product" : "convolution", form.winograd ? " by Winograd's tiles" : "",
      form.extents[form.lane],
      std::ranges::count(form.slides, form.lane, &Slide::out) > 0 ? "places" : "channels",
      volume(form.sizes, form.result.order));
}

}  // namespace kfuse::jit::cpu
