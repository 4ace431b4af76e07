// How a convolution is handed to cuDNN. As with cuBLASLt, a prologue, an epilogue or a layout that
// the library lacks goes through scratch memory, by an ordinary kernel.

#include "ir/slides.hpp"
#include "ir/types.hpp"
#include "jit/blocks.hpp"
#include "jit/cuda/product/narrowing.hpp"
#include "jit/cuda/product/recipe.hpp"

namespace kfuse::jit::cuda {
namespace {

using Dimensions = std::vector<std::size_t>;
using Kind = Convolution::Kind;

/// A piece, and the dimensions of each of its axes in the library's order.
struct Side {
  ir::Piece piece;
  std::vector<ir::IndexMap> maps = {};  ///< Of its sources.
  std::vector<Dimensions> axes = {};
  std::array<std::int64_t, ir::max_dimensions> extents = {};
  std::size_t access = 0;  ///< The source that could stand for its buffer.

  [[nodiscard]] bool moves_along(std::size_t d) const {
    return std::ranges::any_of(maps, [&](const ir::IndexMap& map) { return map.strides[d] != 0; });
  }
  /// The axes from the innermost in memory.
  [[nodiscard]] Dimensions order(bool channels_last) const {
    Dimensions all;
    for (std::size_t axis = axes.size(); axis-- > 0;) all.push_back(axis);
    if (channels_last) std::rotate(all.begin(), all.end() - 2, all.end() - 1);
    return all;
  }
  /// Dense, with its size in bytes for a base.
  [[nodiscard]] ir::IndexMap laid_out(bool channels_last, DType dtype,
                                      Convolution::Tensor& tensor) const {
    const auto unit = static_cast<std::int64_t>(size_of(dtype));
    ir::IndexMap map{unit, {}};
    tensor = {std::vector<std::int64_t>(axes.size(), 1), std::vector<std::int64_t>(axes.size())};
    for (const std::size_t axis : order(channels_last)) {
      tensor.strides[axis] = map.base / unit;
      for (const std::size_t d : axes[axis] | std::views::reverse) {
        map.strides[d] = std::exchange(map.base, map.base * extents[d]);
        tensor.extents[axis] *= extents[d];
      }
    }
    return map;
  }
};

class ConvolutionWriter {
 public:
  ConvolutionWriter(const ir::Products& products, const ir::Arguments& arguments,
                    std::vector<ir::Slide> slides)
      : arguments_(arguments),
        slides_(std::move(slides)),
        image_{products.image},
        weights_{products.weights},
        result_{products.epilogue} {
    conv_.dtype = products.dtype;
    const DType narrow = narrow_dtype(image_.piece.kernel);
    const std::optional epilogue =
        ir::is_half(narrow) && narrow_dtype(weights_.piece.kernel) == narrow
            ? with_narrow_sums(result_.piece, 1, narrow)
            : std::nullopt;
    if (epilogue) {
      conv_.dtype = narrow;
      result_.piece = *epilogue;
      for (Side* side : {&image_, &weights_}) side->piece = without_widening(side->piece);
    }
    for (Side* side : {&image_, &weights_, &result_}) {
      for (const std::size_t access : side->piece.sources)
        side->maps.push_back(ir::in_image(
            arguments.maps[access], side == &image_ ? std::span(slides_) : std::span<ir::Slide>()));
      for (std::size_t d = 0; d < arguments.domain.size(); ++d)
        side->extents[d] = arguments.domain[d].extent;
    }
    result_.access = result_.piece.kernel.body.back().slot;
  }

  std::unique_ptr<Recipe> run(Demands demands) && {
    choose_kind();
    sort_dimensions();
    if (!std::ranges::all_of(slides_, [&](const ir::Slide& slide) { return add_window(slide); }))
      return nullptr;
    if (slides_.size() == 1)
      add_window({.step = 1, .dilation = conv_.kind == Kind::backward_data ? -1 : 1, .extent = 1});
    const auto in_place = [&](bool channels_last) {
      return std::ranges::count_if(std::array{&image_, &weights_, &result_},
                                   [&](const Side* side) { return lies_so(*side, channels_last); });
    };
    const bool channels_last = in_place(true) >= in_place(false);
    // Which of the library's tensors the image, the weights and the result are.
    constexpr std::array<std::array<std::size_t, 3>, 3> roles = {{{0, 1, 2}, {2, 1, 0}, {0, 2, 1}}};
    Recipe::Convolving convolving;
    if (demands == Demands::any) convolving.places[3] = hand_over_epilogue(channels_last);
    for (std::size_t i = 0; const Side* side : {&image_, &weights_, &result_}) {
      if (side == &result_) recipe_->factor_count = recipe_->kernels.size();
      const std::size_t role = roles[static_cast<std::size_t>(conv_.kind)][i++];
      convolving.places[role] = place(*side, channels_last, conv_.tensors[role]);
      if (conv_.tensors[role].strides[0] * conv_.tensors[role].extents[0] > INT32_MAX)
        return nullptr;
    }
    convolving.convolution = std::move(conv_);
    recipe_->convolving = std::move(convolving);
    recipe_->bind(arguments_, nullptr);
    return std::move(recipe_);
  }

 private:
  [[nodiscard]] std::int64_t extent(std::size_t d) const {
    return d == no_dimension ? 1 : arguments_.domain[d].extent;
  }

  void choose_kind() {
    std::int64_t places = 1;
    std::int64_t taps = 1;
    for (const ir::Slide& slide : slides_) {
      places *= extent(slide.out);
      taps *= extent(slide.tap);
      if (slide.divisor > 1 || slide.dilation < 0) conv_.kind = Kind::backward_data;
    }
    if (conv_.kind == Kind::forward && taps > places) conv_.kind = Kind::backward_filter;
  }

  void sort_dimensions() {
    Dimensions batch;
    Dimensions groups;
    Dimensions outputs;
    Dimensions channels;
    for (std::size_t d = 0; d < arguments_.domain.size(); ++d) {
      if (std::ranges::any_of(slides_, [&](auto& each) { return each.out == d || each.tap == d; }))
        continue;
      (arguments_.domain[d].reduced ? channels
       : !weights_.moves_along(d)   ? batch
       : image_.moves_along(d)      ? groups
                                    : outputs)
          .push_back(d);
    }
    const auto grouped = [&](Dimensions inner) {
      inner.insert(inner.begin(), groups.begin(), groups.end());
      return inner;
    };
    if (conv_.kind == Kind::backward_filter) {
      image_.axes = {channels, grouped(batch)};
      weights_.axes = {channels, grouped(outputs)};
      result_.axes = {grouped(outputs), batch};
      return;
    }
    image_.axes = {batch, grouped(channels)};
    result_.axes = {batch, grouped(outputs)};
    weights_.axes = conv_.kind == Kind::forward ? std::vector{grouped(outputs), channels}
                                                : std::vector{grouped(channels), outputs};
  }

  /// Returns whether the library has such a window.
  bool add_window(const ir::Slide& slide) {
    const auto only = [](std::size_t d) {
      return d == no_dimension ? Dimensions{} : Dimensions{d};
    };
    image_.axes.push_back(only(slide.axis()));
    weights_.axes.push_back(only(slide.tap));
    result_.axes.push_back(only(slide.out));
    if (slide.axis() != no_dimension) image_.extents[slide.axis()] = slide.extent;
    const bool is_spread = conv_.kind == Kind::backward_data;
    std::int64_t stride = is_spread ? slide.divisor : std::max<std::int64_t>(slide.step, 1);
    std::int64_t dilation = std::max<std::int64_t>(std::abs(slide.dilation), 1);
    const std::int64_t before = is_spread ? slide.start : -slide.start;
    const std::int64_t windows = is_spread ? slide.extent : extent(slide.out);
    const std::int64_t after = (windows - 1) * stride + (extent(slide.tap) - 1) * dilation + 1 -
                               before - (is_spread ? extent(slide.out) : slide.extent);
    if (conv_.kind == Kind::backward_filter) std::swap(stride, dilation);
    conv_.strides.push_back(stride);
    conv_.dilations.push_back(dilation);
    conv_.before.push_back(before);
    // Most engines want both ends alike, and the last window is the same one with less than a
    // stride more.
    conv_.after.push_back(
        before >= after && before < after + stride ? before : std::max<std::int64_t>(after, 0));
    return before >= 0 && after > -stride &&
           (!is_spread || (slide.step <= 1 && slide.dilation <= 0));
  }

  /// The library takes one that only adds a bias. Its activations are not kfuse's to the bit, and
  /// no engine promises that its ReLU keeps a NaN. This leaves a plain store, and gives the bias's
  /// place.
  Recipe::Place hand_over_epilogue(bool channels_last) {
    using enum ir::Op;
    const ir::Kernel& kernel = result_.piece.kernel;
    if (conv_.kind != Kind::forward || conv_.dtype == DType::float64 ||
        !std::ranges::equal(kernel.body, std::array{load, load, add, store}, {},
                            &ir::Instruction::op) ||
        kernel[2].args[0] == kernel[2].args[1] ||
        std::ranges::count(kernel.body, conv_.dtype, &ir::Instruction::dtype) < kernel.size() ||
        !kernel.accesses[0].plain || !lies_so(result_, channels_last))
      return {};
    ir::IndexMap by_channel{result_.maps[0].base, {}};
    auto stride = static_cast<std::int64_t>(size_of(conv_.dtype));
    for (const std::size_t d : result_.axes[1] | std::views::reverse)
      by_channel.strides[d] = std::exchange(stride, stride * extent(d));
    const auto walked = [&](const ir::IndexMap& map) {
      return std::span(map.strides).first(arguments_.domain.size());
    };
    if (by_channel.base % Convolution::alignment != 0 ||
        !std::ranges::equal(walked(by_channel), walked(result_.maps[0])))
      return {};
    conv_.has_bias = true;
    result_.piece.kernel.body = {kernel.body.front(), kernel.body.back()};
    return {result_.piece.sources[0]};
  }

  /// Whether the memory of its source can stand for its buffer.
  [[nodiscard]] bool lies_so(const Side& side, bool channels_last) const {
    const ir::Kernel& kernel = side.piece.kernel;
    if (&side != &result_
            ? !side.piece.is_copy()
            : kernel.body.back().op != ir::Op::store || kernel.body.back().dtype != conv_.dtype)
      return false;
    const ir::IndexMap& map = side.maps[side.access];
    // The sums can lie where the result goes, unless that holds something which is yet to be read.
    const auto is_there = [&](const ir::IndexMap& other) { return other.base == map.base; };
    if (map.base % Convolution::alignment != 0 || std::ranges::count_if(side.maps, is_there) > 1)
      return false;
    Convolution::Tensor unused;
    const ir::IndexMap dense = side.laid_out(channels_last, conv_.dtype, unused);
    return std::ranges::all_of(side.axes | std::views::join, [&](std::size_t d) {
      return side.extents[d] == 1 || map.strides[d] == dense.strides[d];
    });
  }

  Recipe::Place place(const Side& side, bool channels_last, Convolution::Tensor& tensor) {
    const ir::IndexMap dense = side.laid_out(channels_last, conv_.dtype, tensor);
    std::vector<Recipe::Place> places;
    places.reserve(side.maps.size());
    for (std::size_t i = 0; const std::size_t access : side.piece.sources)
      places.push_back({access, side.maps[i++].base - arguments_.maps[access].base});
    const bool stays = lies_so(side, channels_last);
    const Recipe::Place buffer =
        stays ? places[side.access] : Recipe::Place{std::nullopt, recipe_->scratch_bytes};
    if (stays && side.piece.is_copy()) return buffer;
    if (!stays) recipe_->scratch_bytes += round_up(dense.base, Convolution::alignment);
    places.push_back(buffer);
    Recipe::Launch& added =
        recipe_->kernels.emplace_back(Recipe::Launch{side.piece.kernel, {}, std::move(places)});
    ir::Arguments& own = added.arguments;
    own.params = arguments_.params;
    own.tuning.steps = arguments_.tuning.steps;
    own.maps.resize(side.maps.size() + 1);
    for (const std::size_t d : side.axes | std::views::join) {
      if (side.extents[d] == 1) continue;
      for (std::size_t i = 0; i < own.maps.size(); ++i)
        own.maps[i].strides[own.domain.size()] =
            (i < side.maps.size() ? side.maps[i] : dense).strides[d];
      own.domain.push_back({side.extents[d]});
    }
    own.simplify(added.kernel);
    return buffer;
  }

  const ir::Arguments& arguments_;
  std::vector<ir::Slide> slides_;
  Side image_;
  Side weights_;
  Side result_;
  Convolution conv_;
  std::unique_ptr<Recipe> recipe_ = std::make_unique<Recipe>();
};

}  // namespace

std::unique_ptr<Recipe> make_convolution_recipe(const ir::Kernel& kernel,
                                                const ir::Arguments& arguments, Demands demands) {
  std::vector<ir::Slide> slides;
  if (!kernel.products || kernel.products->windows.empty() ||
      !ir::is_float(kernel.products->dtype) ||
      !ir::find_slides(*kernel.products, arguments, slides))
    return nullptr;
  return ConvolutionWriter(*kernel.products, arguments, std::move(slides)).run(demands);
}

}  // namespace kfuse::jit::cuda
