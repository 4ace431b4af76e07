#include "jit/cuda/product/recipe.hpp"

#include "ir/types.hpp"
#include "jit/cuda/product/few_rows.hpp"
#include "jit/cuda/product/narrowing.hpp"

#include <cstdlib>

namespace kfuse::jit::cuda {
namespace {

using ir::Axis;
using ir::Op;

// None of these has been measured on a card.
constexpr std::int64_t least_short_side = 4;
constexpr std::int64_t most_few_rows = 8;  // Of a product that the library would need a copy for.
constexpr std::int64_t least_long_side = 16;  // And the least depth.
constexpr std::int64_t aligned_elements = 8;  // Of a column, for the tensor cores.

std::int64_t bytes_of(DType dtype) { return static_cast<std::int64_t>(size_of(dtype)); }

class RecipeWriter {
 public:
  RecipeWriter(const ir::Products& products, const ir::Arguments& arguments, Demands demands)
      : products_(products), arguments_(arguments), is_plain_(demands == Demands::plain) {
    axes_.sort(products, arguments);
    const DType narrow = narrow_dtype(products_.factors[0].kernel);
    are_narrow_ = !is_plain_ && ir::is_half(narrow) &&
                  std::ranges::all_of(products_.factors, [&](const ir::Piece& each) {
                    return narrow_dtype(each.kernel) == narrow;
                  });
  }

  /// Null unless the product is better off as one kernel that takes all of this axis at once.
  [[nodiscard]] const Axis* few_rows() const {
    const bool are_lanes = axes_.lanes.extent < axes_.rows.extent;
    const Axis& few = are_lanes ? axes_.lanes : axes_.rows;
    if (few.extent < 2 || few.extent > most_few_rows ||
        std::min(std::max(axes_.rows.extent, axes_.lanes.extent), axes_.depth.extent) <
            least_long_side)
      return nullptr;
    bool suits_library = is_suited();
    for (std::size_t i = 0; i < products_.factors.size(); ++i)
      suits_library &= axes_.is_in_lanes[i] == are_lanes || factor(i).is_copy();
    return arguments_.tuning.decided(ir::Knob::sides, !suits_library) ? &few : nullptr;
  }

  [[nodiscard]] bool is_suited() const {
    const auto [shorter, longer] = std::minmax(axes_.rows.extent, axes_.lanes.extent);
    return products_.may_contract && ir::is_float(products_.dtype) && shorter >= least_short_side &&
           std::min(longer, axes_.depth.extent) >= least_long_side &&
           std::max({longer, axes_.depth.extent, axes_.batch.extent}) <
               INT32_MAX - aligned_elements;
  }

  Recipe run() && {
    // The lanes are what a column of the result runs along.
    const ir::IndexMap& stored = arguments_.maps[products_.epilogue.sources.back()];
    if (std::abs(axes_.rows.stride(stored)) < std::abs(axes_.lanes.stride(stored)))
      axes_.swap_sides();
    std::vector<Placed> factors;
    factors.reserve(products_.factors.size());
    for (std::size_t i = 0; i < products_.factors.size(); ++i)
      factors.push_back(place_factor(factor(i), axes_.is_in_lanes[i]));
    recipe_.factor_count = recipe_.kernels.size();
    const DType of_factors = factors[0].matrix.dtype;
    const std::optional<ir::Piece> narrowed =
        are_narrow_ ? with_narrow_sums(products_.epilogue, products_.terms.size(), of_factors)
                    : std::nullopt;
    const ir::Piece& epilogue = narrowed ? *narrowed : products_.epilogue;
    const DType of_sums = epilogue.kernel[0].dtype;
    const std::optional<Placed> direct = in_result(epilogue);
    const std::optional<std::size_t> bias =
        direct && of_sums == of_factors ? bias_in(epilogue) : std::nullopt;
    std::vector<Placed> sums;
    for (auto [left, right] : products_.terms) {
      if (axes_.is_in_lanes[right]) std::swap(left, right);
      const Placed& d =
          sums.emplace_back(direct ? *direct : in_scratch(of_sums, axes_.lanes, axes_.rows));
      recipe_.terms.push_back(
          {{{factors[left].matrix, factors[right].matrix, d.matrix}, axes_.batch.extent},
           {factors[left].place, factors[right].place, d.place},
           bias});
    }
    if (!direct || !(bias || epilogue.is_copy()))
      add_kernel(epilogue, sums, {&axes_.batch, &axes_.rows, &axes_.lanes});
    recipe_.bind(arguments_, nullptr);
    return std::move(recipe_);
  }

 private:
  struct Placed {
    BlasMatrix matrix;
    Recipe::Place place;
    ir::IndexMap map{};
  };

  [[nodiscard]] ir::Piece factor(std::size_t i) const {
    return are_narrow_ ? without_widening(products_.factors[i]) : products_.factors[i];
  }

  /// In bytes, if the axis is evenly spaced in the map.
  [[nodiscard]] std::optional<std::int64_t> spacing(const Axis& axis,
                                                    const ir::IndexMap& map) const {
    for (std::size_t i = 1; i < axis.dimensions.size(); ++i) {
      const std::size_t d = axis.dimensions[i];
      if (map.strides[axis.dimensions[i - 1]] != map.strides[d] * arguments_.domain[d].extent)
        return std::nullopt;
    }
    return axis.stride(map);
  }

  [[nodiscard]] std::optional<Placed> in_place(std::size_t access, DType dtype, const Axis& inner,
                                               const Axis& outer) const {
    const ir::IndexMap& map = arguments_.maps[access];
    const std::int64_t unit = bytes_of(dtype);
    const std::int64_t columns = spacing(outer, map).value_or(-1) / unit;
    const std::int64_t batch = spacing(axes_.batch, map).value_or(-unit) / unit;
    if (spacing(inner, map) != unit || columns < inner.extent || columns > INT32_MAX || batch < 0)
      return std::nullopt;
    return Placed{{dtype, inner.extent, outer.extent, columns, batch}, {access}, map};
  }

  Placed in_scratch(DType dtype, const Axis& inner, const Axis& outer) {
    const std::int64_t columns =
        (inner.extent + aligned_elements - 1) / aligned_elements * aligned_elements;
    Placed placed{{dtype, inner.extent, outer.extent, columns, columns * outer.extent},
                  {std::nullopt, recipe_.scratch_bytes}};
    std::int64_t stride = bytes_of(dtype);
    for (const Axis* axis : {&inner, &outer, static_cast<const Axis*>(&axes_.batch)}) {
      for (const std::size_t d : axis->dimensions | std::views::reverse)
        placed.map.strides[d] = std::exchange(stride, stride * arguments_.domain[d].extent);
      if (axis == &inner) stride = columns * bytes_of(dtype);
    }
    recipe_.scratch_bytes += stride;
    return placed;
  }

  Placed place_factor(const ir::Piece& piece, bool is_in_lanes) {
    const Axis& side = is_in_lanes ? axes_.lanes : axes_.rows;
    const DType dtype = piece.kernel.accesses.back().dtype;
    const bool runs_along_depth = std::ranges::none_of(piece.sources, [&](std::size_t access) {
      const std::int64_t along_side = std::abs(side.stride(arguments_.maps[access]));
      return along_side != 0 && along_side < std::abs(axes_.depth.stride(arguments_.maps[access]));
    });
    const Axis& inner = runs_along_depth ? axes_.depth : side;
    const Axis& outer = runs_along_depth ? side : axes_.depth;
    std::optional<Placed> placed =
        piece.is_copy() ? in_place(piece.sources[0], dtype, inner, outer) : std::nullopt;
    if (!placed) {
      placed = in_scratch(dtype, inner, outer);
      add_kernel(piece, {&*placed, 1}, {&axes_.batch, &outer, &inner});
    }
    placed->matrix.is_transposed = runs_along_depth == is_in_lanes;
    return *placed;
  }

  /// The sum can lie where the result goes, unless that holds something which is yet to be read.
  [[nodiscard]] std::optional<Placed> in_result(const ir::Piece& epilogue) const {
    const ir::Instruction& store = epilogue.kernel.body.back();
    if (products_.terms.size() > 1 || store.op != Op::store ||
        store.dtype != epilogue.kernel[0].dtype)
      return std::nullopt;
    const std::size_t access = epilogue.sources[store.slot];
    const auto is_there = [&](std::size_t other) {
      return epilogue.kernel.accesses[other].op == Op::load &&
             arguments_.maps[epilogue.sources[other]].base == arguments_.maps[access].base;
    };
    if (std::ranges::any_of(std::views::iota(std::size_t{0}, epilogue.sources.size()), is_there))
      return std::nullopt;
    return in_place(access, store.dtype, axes_.lanes, axes_.rows);
  }

  /// If that is all that the epilogue does. The library's activations are not kfuse's to the bit.
  [[nodiscard]] std::optional<std::size_t> bias_in(const ir::Piece& epilogue) const {
    const ir::Kernel& kernel = epilogue.kernel;
    if (is_plain_ || kernel.size() != 4 || kernel[1].op != Op::load ||
        kernel[1].dtype != kernel[0].dtype || kernel[2].op != Op::add ||
        kernel[2].args[0] == kernel[2].args[1])
      return std::nullopt;
    const ir::IndexMap& map = arguments_.maps[epilogue.sources[0]];
    const bool is_one_row = spacing(axes_.lanes, map) == bytes_of(kernel[1].dtype) &&
                            spacing(axes_.rows, map) == 0 && spacing(axes_.batch, map) == 0;
    return is_one_row ? std::optional(epilogue.sources[0]) : std::nullopt;
  }

  void add_kernel(const ir::Piece& piece, std::span<const Placed> buffers,
                  std::array<const Axis*, 3> axes) {
    Recipe::Launch& added = recipe_.kernels.emplace_back(Recipe::Launch{piece.kernel});
    ir::Arguments& own = added.arguments;
    own.params = arguments_.params;
    own.tuning.steps = arguments_.tuning.steps;
    for (const std::size_t access : piece.sources) {
      own.maps.push_back(arguments_.maps[access]);
      added.places.push_back({access});
    }
    for (const Placed& buffer : buffers) {
      own.maps.push_back(buffer.map);
      added.places.push_back(buffer.place);
    }
    const std::vector<ir::IndexMap> of_whole = own.maps;
    for (const Axis* axis : axes) {
      for (const std::size_t d : axis->dimensions) {
        for (std::size_t i = 0; i < of_whole.size(); ++i)
          own.maps[i].strides[own.domain.size()] = of_whole[i].strides[d];
        own.domain.push_back({arguments_.domain[d].extent});
      }
    }
    own.simplify(added.kernel);
  }

  const ir::Products& products_;
  const ir::Arguments& arguments_;
  bool is_plain_;
  bool are_narrow_ = false;
  ir::ProductAxes axes_;
  Recipe recipe_;
};

}  // namespace

void Recipe::bind(const ir::Arguments& whole, const std::byte* scratch) {
  const auto address = [&](const Place& place) {
    return (place.access ? whole.maps[*place.access].base
                         : reinterpret_cast<std::intptr_t>(scratch)) +
           place.offset;
  };
  for (Launch& each : kernels) {
    for (std::size_t i = 0; i < each.places.size(); ++i)
      each.arguments.maps[i].base = address(each.places[i]);
  }
  if (convolving)
    std::ranges::transform(convolving->places, convolving->addresses.begin(), address);
  for (Term& term : terms) {
    for (std::size_t i = 0; i < term.places.size(); ++i)
      term.gemm.matrices[i].address = address(term.places[i]);
    if (const auto access = term.bias_access) term.gemm.bias = whole.maps[*access].base;
  }
}

std::string Recipe::describe() const {
  if (convolving) {
    constexpr std::array kinds = {"forward", "backward for the data", "backward for the filter"};
    return fmt::format("cuDNN {}{} on {}; kernels for factors: {}, for the epilogue: {}",
                       kinds[static_cast<std::size_t>(convolving->convolution.kind)],
                       convolving->convolution.has_bias ? " with a bias" : "",
                       name_of(convolving->convolution.dtype), factor_count,
                       kernels.size() - factor_count);
  }
  const Gemm& gemm = terms[0].gemm;
  return fmt::format(
      "cuBLASLt on {}, {} of {} x {}{}; kernels for factors: {}, for the epilogue: {}",
      name_of(gemm.matrices[0].dtype), gemm.batch * std::ssize(terms), gemm.matrices[2].columns,
      gemm.matrices[2].rows, gemm.bias ? " with a bias" : "", factor_count,
      kernels.size() - factor_count);
}

std::unique_ptr<Recipe> make_recipe(const ir::Kernel& kernel, const ir::Arguments& arguments,
                                    Demands demands) {
  if (!kernel.products) return nullptr;
  RecipeWriter writer(*kernel.products, arguments, demands);
  if (const Axis* rows = writer.few_rows()) {
    auto recipe = std::make_unique<Recipe>(Recipe{{unrolled_along(*rows, kernel, arguments)}});
    recipe->bind(arguments, nullptr);
    return recipe;
  }
  return writer.is_suited() ? std::make_unique<Recipe>(std::move(writer).run()) : nullptr;
}

}  // namespace kfuse::jit::cuda
