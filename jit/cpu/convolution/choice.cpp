// Tries each dimension as a convolution's lane, and sizes the boxes of the quickest.

#include "ir/types.hpp"
#include "jit/cpu/convolution/form.hpp"

#include <cstdlib>
#include <limits>

namespace kfuse::jit::cpu {
namespace {

// Measured on an AMD EPYC (Zen 5). Those of the depth must not follow the host's caches.
constexpr std::int64_t most_depth = 576;
constexpr std::int64_t most_tiled_depth = 432;
constexpr std::int64_t image_panel_bytes = 1024;
constexpr std::int64_t most_staged_bytes = 256 << 10;
constexpr std::int64_t most_sums_bytes = 64 << 10;
constexpr std::int64_t most_tiled_sums_bytes = 128 << 10;
constexpr std::int64_t most_unkept_sums_bytes = 256 << 10;
constexpr std::int64_t most_kept_weight_bytes = 2 << 20;
constexpr std::int64_t near_core_caches = 4;
constexpr std::int64_t least_tiled_channels = 8;
// In cycles for each vector.
constexpr double multiply_cycles = 0.5;
constexpr double copy_cycles = 2;
constexpr double turn_cycles = 5;
constexpr double transform_cycles = 1.5;  // For each that it writes or reads, whichever are more.
// Less is not worth the error.
constexpr double least_tiled_gain = 1.15;
constexpr double least_tiled_saving = 20'000;

std::int64_t unit_in(const ir::Access& access) {
  return access.op == ir::Op::index ? 1 : static_cast<std::int64_t>(size_of(access.dtype));
}

/// What is known of a piece, whatever the lane is.
struct Walked {
  Walked(const ir::Piece& of, const ir::Arguments& arguments, std::span<const Slide> slides,
         ir::Op leading)
      : piece(of) {
    for (const std::size_t access : piece.sources)
      maps.push_back(in_image(arguments.maps[access], slides));
    const auto dimensions_of = [&](const ir::IndexMap& map) {
      return std::ranges::count_if(std::span(map.strides).first(arguments.domain.size()),
                                   [](std::int64_t stride) { return stride != 0; });
    };
    const ir::IndexMap* largest = nullptr;
    for (std::size_t i = 0; i < maps.size(); ++i) {
      if (piece.kernel.accesses[i].op == leading &&
          (largest == nullptr || dimensions_of(maps[i]) > dimensions_of(*largest)))
        largest = &maps[i];
    }
    for (std::size_t d = arguments.domain.size(); d-- > 0;) {
      if (largest != nullptr) strides[d] = std::abs(largest->strides[d]);
      if (std::ranges::count(slides, d, &Slide::axis) > 0 ||
          std::ranges::any_of(maps, [&](const auto& map) { return map.strides[d] != 0; }))
        order.push_back(d);
    }
    sort(order);
  }

  /// From the innermost in memory.
  void sort(Dimensions& dimensions) const {
    std::ranges::sort(dimensions, {}, [&](std::size_t d) {
      return std::pair(strides[d] == 0 ? INT64_MAX : strides[d], ~d);
    });
  }
  [[nodiscard]] bool moves_along(std::size_t d) const { return std::ranges::count(order, d) > 0; }

  /// For a buffer that has `inner` innermost, if that is a dimension.
  void plan(std::size_t inner, Transfer& transfer) const {
    transfer.piece = &piece;
    transfer.order = order;
    transfer.run = order.empty() ? no_dimension : order[0];
    if (inner != no_dimension) {
      std::erase(transfer.order, inner);
      transfer.order.insert(transfer.order.begin(), inner);
      if (strides[inner] == 0) transfer.run = inner;
    }
    transfer.schedule.walks.assign(piece.kernel.accesses.size(), Walk::contiguous);
    for (std::size_t i = 0; i < maps.size() && transfer.run != no_dimension; ++i) {
      const std::int64_t stride = maps[i].strides[transfer.run];
      transfer.schedule.walks[i] = stride == 0                                   ? Walk::uniform
                                   : stride == unit_in(piece.kernel.accesses[i]) ? Walk::contiguous
                                                                                 : Walk::strided;
    }
    transfer.streams.clear();
    for (std::size_t i = 0; i < maps.size() && transfer.run != no_dimension; ++i) {
      const ir::Access& access = piece.kernel.accesses[i];
      const auto moves = [&](std::size_t d) { return maps[i].strides[d] != 0; };
      if (access.plain && access.op != ir::Op::index && std::ranges::all_of(order, moves))
        transfer.streams.push_back(i);
    }
    transfer.is_memory = piece.is_copy() && transfer.schedule.walks[0] == Walk::contiguous;
  }

  const ir::Piece& piece;
  std::vector<ir::IndexMap> maps;
  PerDimension strides{};  ///< Of its largest access.
  Dimensions order;        ///< Those that it moves along.
};

class FormChooser {
 public:
  FormChooser(const ir::Products& products, const ir::Arguments& arguments, Form& form)
      : products_(products),
        arguments_(arguments),
        form_(form),
        image_(products.image, arguments, form.slides, ir::Op::load),
        weights_(products.weights, arguments, {}, ir::Op::load),
        result_(products.epilogue, arguments, {}, ir::Op::store) {}

  bool run() {
    std::size_t best_lane = no_dimension;
    bool best_is_tiled = false;
    double least = std::numeric_limits<double>::infinity();
    for (const std::size_t lane : result_.order) {
      const Slide* slide = slide_along(lane);
      if (slide != nullptr && (slide->step != 1 || slide->divisor != 1)) continue;
      for (const bool is_tiled : {false, true}) {
        if (!arrange(lane, is_tiled)) continue;
        const double cycles = is_tiled ? cost() * least_tiled_gain + least_tiled_saving : cost();
        if (cycles >= least) continue;
        std::tie(least, best_lane, best_is_tiled) = std::tuple(cycles, lane, is_tiled);
      }
    }
    if (best_lane == no_dimension) return false;
    arrange(best_lane, best_is_tiled);
    size_boxes();
    return true;
  }

 private:
  [[nodiscard]] const Slide* slide_along(std::size_t d) const {
    const auto found = std::ranges::find_if(
        form_.slides, [&](const Slide& slide) { return slide.out == d || slide.tap == d; });
    return found == form_.slides.end() ? nullptr : &*found;
  }

  /// Returns the dimension that a patch's vectors would run along, if there are tiles.
  std::size_t find_tiles() {
    const std::span slides = form_.slides;
    if (products_.dtype != DType::float32 || slides.size() < 2 ||
        form_.rank == ir::max_dimensions || image_.moves_along(form_.lane))
      return no_dimension;
    const bool has_tiles = std::ranges::all_of(slides.last(2), [&](const Slide& slide) {
      return slide.out != no_dimension && slide.tap != no_dimension && slide.step == 1 &&
             std::abs(slide.dilation) == 1 && form_.extents[slide.tap] == Winograd::taps &&
             weights_.moves_along(slide.tap);
    });
    if (!has_tiles || std::ranges::any_of(slides, [](auto& each) { return each.divisor > 1; }))
      return no_dimension;
    for (const std::size_t d : image_.order) {
      if (!arguments_.domain[d].reduced || slide_along(d) != nullptr ||
          form_.extents[d] < least_tiled_channels)
        continue;
      form_.winograd = Winograd{{slides[slides.size() - 2], slides.back()}};
      return d;
    }
    return no_dimension;
  }

  bool arrange(std::size_t lane, bool is_tiled) {
    form_.lane = lane;
    form_.winograd.reset();
    const std::size_t channels = is_tiled ? find_tiles() : no_dimension;
    if (is_tiled && !form_.winograd) return false;
    const auto is_weights_own = [&](std::size_t d) { return !image_.moves_along(d); };
    const bool in_image = image_.moves_along(lane);
    form_.image_is_panel = in_image && !weights_.moves_along(lane) &&
                           std::ranges::any_of(result_.order, is_weights_own);
    form_.rows_are_vectors = in_image && !form_.image_is_panel;
    const Walked& panel = form_.image_is_panel ? image_ : weights_;
    for (Dimensions* list : {&form_.rows, &form_.outer, &form_.depth}) list->clear();
    for (const std::size_t d : result_.order) {
      if (d != lane) (panel.moves_along(d) ? form_.outer : form_.rows).push_back(d);
    }
    for (std::size_t d = 0; d < form_.rank; ++d) {
      if (arguments_.domain[d].reduced) form_.depth.push_back(d);
    }
    weights_.sort(form_.depth);
    image_.plan(in_image ? lane : channels, form_.image);
    weights_.plan(form_.image_is_panel ? no_dimension : lane, form_.weights);
    result_.plan(lane, form_.result);
    choose_what_stays();
    return true;
  }

  void choose_what_stays() {
    const auto is_readable = [&](const Transfer& transfer, std::size_t vectors_along) {
      return transfer.is_memory && !transfer.turns() &&
             (vectors_along == no_dimension ||
              form_.extents[vectors_along] % form_.tile.width == 0);
    };
    // Planes that lie far apart would crowd each other out of the cache, between their windows.
    const std::size_t inner = form_.image.order.empty() ? form_.lane : form_.image.order[0];
    form_.image.stays_in_place =
        slide_along(inner) == nullptr &&
        is_readable(form_.image, inner == form_.lane || form_.winograd ? inner : no_dimension);
    form_.result.stays_in_place = !form_.winograd && is_readable(form_.result, form_.lane);
    const bool is_dense = form_.weights.order.size() < 2 ||
                          weights_.strides[form_.weights.order[1]] <= Form::panel_bytes;
    form_.weights.stays_in_place = form_.image_is_panel ? form_.weights.piece->is_copy()
                                                        : is_readable(form_.weights, form_.lane) &&
                                                              (is_dense || form_.winograd);
  }

  [[nodiscard]] double padded(std::int64_t extent, std::int64_t step) const {
    return static_cast<double>(round_up(extent, step)) / static_cast<double>(extent);
  }

  [[nodiscard]] double vectors_in(const Dimensions& order, const PerDimension& count) const {
    double total = 1 / static_cast<double>(form_.tile.width);
    for (const std::size_t d : order) total *= static_cast<double>(count[d]);
    return total;
  }

  [[nodiscard]] double cost_of(const Transfer& transfer, const Walked& memory,
                               const PerDimension& count) const {
    if (transfer.order.empty()) return 0;
    // The dimensions join into one run for as long as they are neighbours here and in the buffer.
    const bool can_join = transfer.run != form_.lane &&
                          (&transfer != &form_.image || slide_along(transfer.run) == nullptr);
    std::int64_t run = count[transfer.run];
    for (const std::size_t d : std::span(transfer.order).subspan(1)) {
      if (can_join && memory.strides[d] == memory.strides[transfer.run] * run) run *= count[d];
    }
    const std::int64_t width = form_.tile.width;
    return vectors_in(transfer.order, count) * padded(run, width) *
           (transfer.turns() ? turn_cycles * padded(count[transfer.order[0]], width) : copy_cycles);
  }

  [[nodiscard]] double cost() const {
    const PerDimension& extents = form_.extents;
    const std::int64_t lanes = extents[form_.lane];
    const std::int64_t vectors = std::min(ceil_div(lanes, form_.tile.width), form_.tile.vectors);
    const double sums = vectors_in(form_.result.order, extents) * padded(lanes, form_.tile.width);
    const PerDimension patch = form_.patch_of({{}, extents}).count;
    const auto panels =
        static_cast<double>(image_.moves_along(form_.lane)
                                ? 1
                                : ceil_div(lanes * form_.tile.element_bytes, Form::panel_bytes));
    double cycles = panels * cost_of(form_.image, image_, patch) +
                    2 * cost_of(form_.weights, weights_, extents) +
                    cost_of(form_.result, result_, extents);
    double terms = sums * static_cast<double>(volume(extents, form_.depth));
    for (const Slide& slide : form_.slides) terms /= static_cast<double>(slide.divisor);
    std::int64_t rows = volume(extents, form_.rows);
    if (form_.winograd) {
      constexpr double spread = static_cast<double>(Winograd::points) / Winograd::tile;
      double growth = 1;
      for (const Slide& slide : form_.winograd->slides) {
        growth *= spread * padded(extents[slide.out], Winograd::tile);
        rows = rows / extents[slide.out] * ceil_div(extents[slide.out], Winograd::tile);
      }
      terms *= growth / (Winograd::taps * Winograd::taps);
      cycles +=
          transform_cycles * (growth * (2 * sums + panels * vectors_in(form_.image.order, patch)) +
                              8 * vectors_in(form_.weights.order, extents));
    }
    // A vector that straddles two cache lines is two loads.
    const double straddling = slide_along(form_.lane) != nullptr ? 2 : 1;
    const auto height = static_cast<double>(form_.height(vectors, rows));
    const double loads =
        form_.rows_are_vectors
            ? 1.5 * straddling
            : straddling / height + (1 + 2 / height) / static_cast<double>(vectors);
    return cycles + terms * padded(rows, form_.height(vectors, rows)) * multiply_cycles *
                        std::max(loads, 1.0);
  }

  /// The depth leaves the patch room to grow with the result's box.
  [[nodiscard]] bool stages_too_much(bool of_depth) const {
    const auto bytes = [&](const Dimensions& order, const PerDimension& count) {
      return vectors_in(order, count) *
             static_cast<double>(form_.tile.width * form_.tile.element_bytes);
    };
    return bytes(form_.image.order, form_.patch_sizes()) * (of_depth ? 2 : 1) > most_staged_bytes ||
           bytes(form_.weights.order, form_.sizes) > most_staged_bytes;
  }

  /// Gives each dimension in turn all that there is room for, up to `most` points in all.
  void grow(const Dimensions& dimensions, std::int64_t most) {
    for (const std::size_t d : dimensions) {
      const std::int64_t least = form_.sizes[d];
      const std::int64_t extent = form_.extents[d];
      std::int64_t& size = form_.sizes[d] = least;
      std::int64_t room = std::max(most / (volume(form_.sizes, dimensions) / least), least);
      for (;; room = std::max(size * 3 / 4 / least * least, least)) {
        const bool takes_vectors = least == 1 && arguments_.domain[d].reduced && room >= 32;
        size = std::min(even_blocks(extent, room, takes_vectors ? 16 : least).size, extent);
        if (size <= least || !stages_too_much(arguments_.domain[d].reduced)) break;
      }
      if (size < extent && 2 * volume(form_.sizes, dimensions) > most) return;
    }
  }

  void size_boxes() {
    const MicroTile& tile = form_.tile;
    form_.sizes.fill(1);
    const std::size_t lane = form_.lane;
    form_.sizes[lane] = std::min(form_.extents[lane], Form::panel_bytes / tile.element_bytes);
    if (form_.winograd) {
      for (const Slide& slide : form_.winograd->slides) {
        form_.sizes[slide.out] = std::min(form_.extents[slide.out], Winograd::tile);
        form_.sizes[slide.tap] = Winograd::taps;
      }
    }
    grow(form_.depth, form_.winograd ? most_tiled_depth : most_depth);
    if (image_.moves_along(lane) && form_.sizes[lane] < form_.extents[lane])
      grow({lane}, image_panel_bytes / tile.element_bytes);

    const std::int64_t lane_bytes = round_up(form_.sizes[lane], tile.width) * tile.element_bytes;
    const std::int64_t depth_bytes = form_.lay_out(form_.weights.order, form_.sizes).address *
                                     form_.box_count(form_.depth) * (form_.winograd ? 4 : 1);
    form_.keeps_weights = !form_.image_is_panel && depth_bytes <= most_kept_weight_bytes;
    std::int64_t bytes = form_.winograd ? most_tiled_sums_bytes : most_sums_bytes;
    if (!form_.keeps_weights && !form_.image_is_panel) bytes = most_unkept_sums_bytes;
    for (const Slide& slide : form_.slides)
      bytes = std::min(bytes * std::min<std::int64_t>(slide.divisor, 4), most_unkept_sums_bytes);
    // The results' runs in memory come first, and then what a micro-kernel goes through.
    Dimensions order(result_.order.begin(), std::ranges::find(result_.order, lane));
    for (const Dimensions* more : {&form_.rows, &form_.outer}) {
      std::ranges::copy_if(*more, std::back_inserter(order),
                           [&](std::size_t d) { return std::ranges::count(order, d) == 0; });
    }
    grow(order, bytes / lane_bytes);

    PerDimension counts = form_.sizes;
    for (const Slide& slide : form_.slides) {
      if (slide.out == no_dimension) continue;
      const bool is_tiled =
          form_.winograd && &slide + 2 >= form_.slides.data() + form_.slides.size();
      counts[slide.out] = ceil_div(counts[slide.out], is_tiled ? Winograd::tile : slide.divisor);
    }
    form_.box_rows = volume(counts, form_.rows);

    // Tasks in a row share what took the longest to stage.
    form_.task_order = form_.result.order;
    if (form_.image_is_panel || !form_.rows_are_vectors) {
      form_.task_order = form_.rows;
      form_.task_order.push_back(lane);
      form_.task_order.insert(form_.task_order.end(), form_.outer.begin(), form_.outer.end());
    }
    form_.keeps_weights &= form_.box_count(form_.rows) > 1;
  }

  const ir::Products& products_;
  const ir::Arguments& arguments_;
  Form& form_;
  const Walked image_;
  const Walked weights_;
  const Walked result_;
};

}  // namespace

bool choose_form(const ir::Products& products, const ir::Arguments& arguments, const Target& target,
                 Form& form) {
  if (products.windows.empty() && !suits_boxes(products, arguments)) return false;
  form.tile = {target, products.dtype};
  form.skips_padding = !products.has_terms_outside && ir::is_float(products.dtype);
  form.near_bytes = near_core_caches * target.core_cache_bytes;
  form.rank = arguments.domain.size();
  form.extents.fill(1);
  for (std::size_t d = 0; d < form.rank; ++d) form.extents[d] = arguments.domain[d].extent;
  return ir::find_slides(products, arguments, form.slides) &&
         FormChooser(products, arguments, form).run();
}

}  // namespace kfuse::jit::cpu
