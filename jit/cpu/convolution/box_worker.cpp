#include "jit/cpu/convolution/box_worker.hpp"

#include "jit/cpu/convolution/edges.hpp"

#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

namespace kfuse::jit::cpu {
namespace {

void fill_with_zeros(const View& view, std::int64_t bytes) {
  std::memset(pointer_to<void>(view.address), 0, static_cast<std::size_t>(bytes));
}

/// The box with a place for each of Winograd's tiles, and for no tap of theirs.
PerDimension in_tiles(PerDimension count, const Form& form, const PerDimension& of_box) {
  for (const Slide& slide : form.tiled()) {
    count[slide.out] = ceil_div(of_box[slide.out], Winograd::tile);
    count[slide.tap] = 1;
  }
  count[form.rank] = Winograd::points * Winograd::points;
  return count;
}

bool are_alike(const Box& a, const Box& b, const Dimensions& along) {
  return std::ranges::all_of(
      along, [&](std::size_t d) { return a.first[d] == b.first[d] && a.count[d] == b.count[d]; });
}

/// Whether two tasks have the same weights.
bool share_weights(const Box& a, const Box& b, const Form& form) {
  return std::ranges::all_of(form.task_order, [&](std::size_t d) {
    return a.first[d] == b.first[d] || std::ranges::count(form.weights.order, d) == 0;
  });
}

View in_memory(const ir::IndexMap& map, const Dimensions& order, const Box& box) {
  return {map.base + offset_of(order, box.first, map.strides), map.strides};
}

}  // namespace

BoxSpace::BoxSpace(const Form& form) : size(Mover::bytes(form)) {
  const auto take = [&](std::int64_t bytes) {
    return std::exchange(size, size + round_up(bytes, cache_line));
  };
  const auto buffer = [&](const Dimensions& order, const PerDimension& count, std::int64_t copies) {
    View view = form.lay_out(order, count);
    const std::int64_t bytes = std::exchange(view.address, take(copies * view.address));
    return Buffer{view, bytes, copies};
  };
  const PerDimension box = form.rounded({{}, form.sizes}).count;
  const PerDimension patch_box = form.patch_sizes();
  const std::int64_t kept = form.keeps_weights ? form.box_count(form.depth) : 1;
  std::int64_t rows = volume(box, form.result.order) / box[form.lane];
  if (form.winograd) {
    const auto points = [&](Dimensions order, const PerDimension& count, std::int64_t copies) {
      const PerDimension tiles = in_tiles(count, form, box);
      rows = std::max(rows, volume(tiles, std::span(order).subspan(1)));
      order.push_back(form.rank);
      return buffer(order, tiles, copies);
    };
    patch_points = points(form.image.order, patch_box, 1);
    weight_points = points(form.weights.order, box, kept);
    sum_points = points(form.result.order, box, 1);
  }
  row_table = take((rows + Form::most_rows) * std::int64_t{sizeof(Offsets)});
  depth_table = take(volume(box, form.depth) * std::int64_t{sizeof(Offsets)});
  fetcher = take(Fetcher::bytes);
  patch = buffer(form.image.order, patch_box, 1);
  weights = buffer(form.weights.order, box, form.winograd ? 1 : kept);
  sums = buffer(form.result.order, box, 1);
  if (form.winograd) direct_sums = buffer(form.result.order, box, 1);
}

BoxWorker::BoxWorker(const Form& form, const ir::Arguments& arguments, const PieceMaps& maps,
                     const BoxSpace& space, KernelFunction function, std::byte* scratch,
                     ir::IndexFault& fault)
    : form_(form),
      maps_(maps),
      space_(space),
      function_(function),
      scratch_(address_of(scratch)),
      row_table_(pointer_to<Offsets>(scratch_ + space.row_table)),
      depth_table_(pointer_to<Offsets>(scratch_ + space.depth_table)),
      mover_(form, arguments, function, scratch, fault),
      fetcher_(scratch + space.fetcher),
      steps_(form.box_count(form.depth)) {
  // Lanes past the last go through the arithmetic too, where a subnormal would be slow.
  for (const auto& [how, buffer] :
       {std::pair(&form.image, &space.patch), {&form.weights, &space.weights}}) {
    const std::size_t inner = how->run;
    const bool has_vectors = !how->turns() && (inner == form.lane || form.winograd);
    if (has_vectors && form.extents[inner] % form.tile.width != 0)
      fill_with_zeros(view_of(*buffer), buffer->bytes * buffer->copies);
  }
}

View BoxWorker::view_of(const BoxSpace::Buffer& buffer, std::int64_t place) const {
  return {scratch_ + buffer.view.address + place * buffer.bytes, buffer.view.strides};
}

View BoxWorker::stage_patch(const Box& patch) {
  Box inside = patch;
  for (const Slide& slide : form_.slides) {
    const std::size_t d = slide.axis();
    inside.first[d] = std::max<std::int64_t>(patch.first[d], 0);
    inside.count[d] = std::min(patch.first[d] + patch.count[d], slide.extent) - inside.first[d];
  }
  const Dimensions& order = form_.image.order;
  if (form_.image.stays_in_place && inside == patch) return in_memory(maps_.image[0], order, patch);
  const View buffer = view_of(space_.patch);
  if (staged_patch_ && are_alike(*staged_patch_, patch, order)) return buffer;
  staged_patch_ = patch;
  Box part{};
  for (const Slide& slide : form_.slides) {
    const std::size_t d = slide.axis();
    part.first[d] = inside.first[d] - patch.first[d];
    part.count[d] = inside.count[d];
  }
  if (part != inside_) {
    inside_ = inside != patch ? std::optional(part) : std::nullopt;
    if (inside_) fill_with_zeros(buffer, space_.patch.bytes);
  }
  if (std::ranges::all_of(order, [&](std::size_t d) { return inside.count[d] > 0; })) {
    mover_.run({form_.image, maps_.image, routine::image}, inside,
               {buffer.address + offset_of(order, part.first, buffer.strides), buffer.strides});
  }
  return buffer;
}

bool BoxWorker::has_weights_of(const Box& box) const {
  return (form_.keeps_weights || steps_ == 1) && weights_box_ &&
         share_weights(*weights_box_, box, form_);
}

View BoxWorker::stage_weights(const Box& box, std::int64_t place, bool is_there) {
  if (form_.weights.stays_in_place) return in_memory(maps_.weights[0], form_.weights.order, box);
  const View buffer = view_of(space_.weights, place);
  if (!is_there) mover_.run({form_.weights, maps_.weights, routine::weights}, box, buffer);
  return buffer;
}

/// Chooses what the box's products are to fetch meanwhile: what is to be read or written next.
void BoxWorker::aim_ahead(Box box, std::int64_t step) {
  if (form_.rows_are_vectors) return;
  // What the kernel before has just used is near enough, and fetching it would only cost.
  const auto is_far = [&](const Transfer& how) {
    return volume(form_.extents, how.order) * form_.tile.element_bytes >= form_.near_bytes;
  };
  const auto fetch = [&](const Transfer& how, const std::vector<ir::IndexMap>& maps,
                         const PerDimension& sizes, const Box& part) {
    for (const std::size_t access : how.streams) fetcher_.add(how, maps[access], sizes, part.first);
  };
  const Box now = box;
  const bool is_last = step + 1 == steps_;
  if (is_last && is_far(form_.result)) fetch(form_.result, maps_.result, form_.sizes, box);
  if (is_last) form_.aim_task(task_ + 1, box);
  form_.aim(form_.depth, is_last ? 0 : step + 1, box);
  const bool is_kept = is_last
                           ? (form_.keeps_weights || steps_ == 1) && share_weights(now, box, form_)
                           : has_weights_of(now);
  if (!is_kept) fetch(form_.weights, maps_.weights, form_.sizes, box);
  if (is_far(form_.image) && (!are_alike(now, box, form_.image.order) || steps_ > 1))
    fetch(form_.image, maps_.image, patch_sizes_, form_.patch_of(box));
}

void BoxWorker::multiply(const PerDimension& count, const Operands& operands, bool adds,
                         bool by_points) {
  const MicroTile& tile = form_.tile;
  const View& rows = form_.image_is_panel ? operands.weights : operands.image;
  const View& panel = form_.image_is_panel ? operands.image : operands.weights;
  const View& sums = operands.sums;
  TabledFrame frame{.row_table = row_table_,
                    .row_count = tabulate(form_.rows, count, rows, sums, row_table_),
                    .depth_table = depth_table_,
                    .depth_count = tabulate(form_.depth, count, rows, panel, depth_table_),
                    .adds = adds ? 1 : 0};
  std::fill_n(row_table_ + frame.row_count, Form::most_rows, row_table_[frame.row_count - 1]);
  const std::int64_t vectors = ceil_div(count[form_.lane], tile.width);
  std::array<std::size_t, ir::max_dimensions> dimensions{};
  *std::ranges::copy(form_.outer, dimensions.begin()).out = form_.rank;
  const auto outer = std::span(dimensions).first(form_.outer.size() + (by_points ? 1 : 0));
  const std::int64_t stretches =
      volume(count, outer) * ceil_div(vectors, tile.vectors) *
      ceil_div(frame.row_count, form_.height(std::min(vectors, tile.vectors))) *
      ceil_div(frame.depth_count, TabledFrame::fetch_depth);
  fetcher_.hand_to(frame, stretches);
  for_each_point(outer, count, [&](const PerDimension& place) {
    for (std::int64_t done = 0; done < vectors; done += tile.vectors) {
      const std::int64_t skipped = done * tile.width * tile.element_bytes;
      frame.routine = routine::multiply + std::min(vectors - done, tile.vectors) - 1;
      frame.rows = rows.address + offset_of(outer, place, rows.strides) +
                   (form_.rows_are_vectors ? skipped : 0);
      frame.panel = panel.address + offset_of(outer, place, panel.strides) + skipped;
      frame.sums = sums.address + offset_of(outer, place, sums.strides) + skipped;
      function_(frame.unused.data());
    }
  });
}

/// A window with a divisor has other taps for each remainder of the result's place. Each of those
/// phases is an ordinary convolution.
void BoxWorker::multiply_phases(const Box& box, const Box& patch, Lattice lattice,
                                std::size_t slide, const Operands& operands, bool adds) {
  while (slide < form_.slides.size() && form_.slides[slide].divisor == 1) ++slide;
  if (slide == form_.slides.size()) {
    Operands some = operands;
    for (std::size_t d = 0; d < form_.rank; ++d) {
      for (View* view : {&some.weights, &some.sums}) {
        view->address += (lattice.first[d] - box.first[d]) * view->strides[d];
        view->strides[d] *= lattice.jump[d];
      }
    }
    for (const Slide& each : form_.slides) {
      const std::int64_t pitch = operands.image.strides[each.axis()];
      some.image.address +=
          (each.place(lattice.first) / each.divisor - patch.first[each.axis()]) * pitch;
      for (const auto& [d, step] : {std::pair(each.out, each.step), {each.tap, each.dilation}}) {
        if (d != no_dimension)
          some.image.strides[d] = step * lattice.jump[d] / each.divisor * pitch;
      }
    }
    if (!lattice.has_terms) lattice.count[form_.depth[0]] = 0;
    return multiply(lattice.count, some, adds, false);
  }
  const Slide& each = form_.slides[slide];
  const auto take = [&](std::size_t d, std::int64_t step, std::int64_t phase) {
    if (d == no_dimension) return phase == 0;
    lattice.jump[d] = each.divisor / std::gcd(step, each.divisor);
    lattice.first[d] = box.first[d] + phase;
    lattice.count[d] = ceil_div(box.count[d] - phase, lattice.jump[d]);
    return phase < std::min(lattice.jump[d], box.count[d]);
  };
  for (std::int64_t phase = 0; take(each.out, each.step, phase); ++phase) {
    bool has_taps = false;
    for (std::int64_t tap = 0; !has_taps && take(each.tap, each.dilation, tap); ++tap)
      has_taps = each.place(lattice.first) % each.divisor == 0;
    Lattice some = lattice;
    some.has_terms &= has_taps;
    multiply_phases(box, patch, some, slide + 1, operands, adds);
  }
}

void BoxWorker::add_up(Box box, const View& sums) {
  const bool has_weights = !form_.winograd && has_weights_of(box);
  for (std::int64_t step = 0; step < steps_; ++step) {
    form_.aim(form_.depth, step, box);
    const Box patch = form_.patch_of(box);
    const std::int64_t place = form_.keeps_weights && !form_.winograd ? step : 0;
    aim_ahead(box, step);
    Lattice lattice{box, {}};
    lattice.jump.fill(1);
    multiply_phases(box, patch, lattice, 0,
                    {stage_patch(patch), stage_weights(box, place, has_weights), sums}, step > 0);
  }
  if (!form_.skips_padding) return;
  form_.tile.element_bytes == sizeof(float) ? mend_edges<float>(box, sums)
                                            : mend_edges<double>(box, sums);
}

/// A weight that is not finite has made NaNs of the padding's zeros. Those sums are taken again.
template <class Float>
void BoxWorker::mend_edges(Box box, const View& sums) {
  std::vector<SpoiltSum<Float>> spoilt = find_spoilt_sums<Float>(form_, box, sums);
  for (std::int64_t step = 0; step < steps_ && !spoilt.empty(); ++step) {
    form_.aim(form_.depth, step, box);
    const Box patch = form_.patch_of(box);
    const std::int64_t place = form_.keeps_weights && !form_.winograd ? step : 0;
    add_inner_terms<Float>(form_, box, patch, stage_patch(patch), stage_weights(box, place, false),
                           spoilt);
  }
}

/// `order` is that of the side that is not in points. Returns whether all results are finite.
bool BoxWorker::transform(std::int64_t routine, const Dimensions& order, const PerDimension& count,
                          const View& from, const View& to) {
  const bool is_back = routine == routine::transform_sums;
  View plain = is_back ? to : from;
  const View& points = is_back ? from : to;
  const std::int64_t apart = points.strides[form_.rank];
  const TransformFrame::Square of_points{points.address, {Winograd::points * apart, apart}};
  TransformFrame::Square square{plain.address, {}};
  for (std::size_t i = 0; const Slide& slide : form_.tiled()) {
    std::int64_t& stride = square.strides[i++];
    if (routine == routine::transform_weights) {
      stride = plain.strides[slide.tap] * slide.dilation;
      if (slide.dilation < 0) square.address -= (Winograd::taps - 1) * stride;
    } else {
      stride = std::exchange(plain.strides[slide.out], plain.strides[slide.out] * Winograd::tile);
    }
  }
  std::int64_t is_not_finite = 0;
  const TransformFrame frame{
      .routine = routine,
      .table = row_table_,
      .count = tabulate(std::span(order).subspan(1), count, is_back ? points : plain,
                        is_back ? plain : points, row_table_),
      .lanes = count[order[0]],
      .from = is_back ? of_points : square,
      .to = is_back ? square : of_points,
      .is_not_finite = &is_not_finite};
  function_(frame.unused.data());
  return is_not_finite == 0;
}

/// Returns whether every sum is finite.
bool BoxWorker::add_up_tiles(Box box, const View& sums) {
  const bool has_weights = has_weights_of(box);
  Operands points{.sums = view_of(space_.sum_points)};
  for (std::int64_t step = 0; step < steps_; ++step) {
    form_.aim(form_.depth, step, box);
    const Box patch = form_.patch_of(form_.rounded(box));
    const PerDimension count = in_tiles(box.count, form_, box.count);
    points.image = view_of(space_.patch_points);
    transform(routine::transform_image, form_.image.order, in_tiles(patch.count, form_, box.count),
              stage_patch(patch), points.image);
    points.weights = view_of(space_.weight_points, form_.keeps_weights ? step : 0);
    if (!has_weights) {
      transform(routine::transform_weights, form_.weights.order, count,
                stage_weights(box, 0, false), points.weights);
    }
    for (const Slide& slide : std::span(form_.slides).first(form_.slides.size() - 2)) {
      const std::int64_t pitch = points.image.strides[slide.axis()];
      points.image.address += (slide.place(box.first) - patch.first[slide.axis()]) * pitch;
      if (slide.out != no_dimension) points.image.strides[slide.out] = slide.step * pitch;
      if (slide.tap != no_dimension) points.image.strides[slide.tap] = slide.dilation * pitch;
    }
    aim_ahead(box, step);
    multiply(count, points, step > 0, true);
  }
  return transform(routine::transform_sums, form_.result.order,
                   in_tiles(box.count, form_, box.count), points.sums, sums);
}

void BoxWorker::run_task(std::int64_t task) {
  Box box;
  box.count.fill(1);
  form_.aim_task(task_ = task, box);
  // Sums that are only to be copied are made where they go.
  if (form_.result.stays_in_place) {
    add_up(box, in_memory(maps_.result[0], form_.result.order, box));
    weights_box_ = box;
    return;
  }
  const View sums = view_of(space_.sums);
  if (!form_.winograd) {
    add_up(box, sums);
  } else if (!add_up_tiles(box, sums)) {
    // A tile spreads an infinity or a NaN to sums that do not have it as a term.
    const View direct = view_of(space_.direct_sums);
    add_up(box, direct);
    for_each_point(form_.result.order, box.count, [&](const PerDimension& place) {
      const std::int64_t offset = offset_of(form_.result.order, place, sums.strides);
      float& sum = *pointer_to<float>(sums.address + offset);
      if (!std::isfinite(sum)) sum = *pointer_to<float>(direct.address + offset);
    });
  }
  weights_box_ = box;
  mover_.run({form_.result, maps_.result, routine::epilogue}, box, sums);
}

}  // namespace kfuse::jit::cpu
