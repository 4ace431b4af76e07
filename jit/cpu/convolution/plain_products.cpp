// The products without windows that gain from a convolution's way: it needs no factor to be turned
// round, and a task of its can have many matrices.

#include "ir/types.hpp"
#include "jit/cpu/convolution/form.hpp"

namespace kfuse::jit::cpu {
namespace {

// Measured on an AMD EPYC (Zen 5).
constexpr std::int64_t least_boxed_products = 1 << 14;
constexpr std::int64_t least_boxed_side = 4;
constexpr std::int64_t many_matrices = 32;
constexpr std::int64_t small_matrix_products = 1 << 16;
constexpr std::int64_t long_depth_ratio = 16;  // To the longer side.

/// Whether a plain product's second factor lies in panels already, which then need no packing.
bool has_packed_weights(const ir::Products& products, const ir::Arguments& arguments) {
  const ir::Piece& weights = products.weights;
  if (!weights.is_copy()) return false;
  const ir::IndexMap& map = arguments.maps[weights.sources[0]];
  const auto dimension_at = [&](std::int64_t stride) {
    const auto strides = std::span(map.strides).first(arguments.domain.size());
    const auto found = std::ranges::find(strides, stride);
    return found == strides.end() ? no_dimension
                                  : static_cast<std::size_t>(found - strides.begin());
  };
  const auto is_of_image = [&](std::size_t d) {
    return std::ranges::any_of(products.image.sources, [&](std::size_t access) {
      return arguments.maps[access].strides[d] != 0;
    });
  };
  auto stride = static_cast<std::int64_t>(size_of(products.dtype));
  for (const bool is_depth : {false, true, false}) {
    const std::size_t d = dimension_at(stride);
    if (d == no_dimension || arguments.domain[d].reduced != is_depth) return false;
    if (is_depth ? stride > Form::panel_bytes || 2 * stride < Form::panel_bytes : is_of_image(d))
      return false;
    stride *= arguments.domain[d].extent;
  }
  return true;
}

}  // namespace

bool suits_boxes(const ir::Products& products, const ir::Arguments& arguments) {
  std::int64_t points = 1;
  for (const ir::Dimension& dimension : arguments.domain) points *= dimension.extent;
  if (points < least_boxed_products || products.terms.size() > 1 || !products.may_contract ||
      !ir::is_float(products.dtype))
    return false;
  if (has_packed_weights(products, arguments)) return true;
  ir::ProductAxes axes;
  axes.sort(products, arguments);
  const auto [shorter, longer] = std::minmax(axes.rows.extent, axes.lanes.extent);
  if (shorter < least_boxed_side || axes.depth.dimensions.size() != 1) return false;
  if (axes.batch.extent >= many_matrices && points / axes.batch.extent <= small_matrix_products)
    return true;
  // A weight's gradient over a long batch.
  return axes.depth.extent >= long_depth_ratio * longer &&
         std::ranges::all_of(products.factors, [&](const ir::Piece& factor) {
           return factor.is_copy() && axes.depth.stride(arguments.maps[factor.sources[0]]) >
                                          static_cast<std::int64_t>(size_of(products.dtype));
         });
}

}  // namespace kfuse::jit::cpu
