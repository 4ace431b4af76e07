#pragma once

// The Graph's `conv`, which is also a transposed convolution and either one's gradients:
//
//   out[n, g, o, p...] = sum over c, k... of x[n, g, c, place(p, k)...] * w[g, o, c, k...]
//
// `x` is the image and `k` is a tap. Outside the image `x` is zero, but a transposed convolution
// has no term there, which shows if a weight is not finite.

#include "ir/graph.hpp"

#include <span>

namespace kfuse::ir {

inline constexpr std::size_t most_window_axes = 3;
/// The axes before those are the batch, the groups and the channels.
inline constexpr std::size_t first_window_axis = 3;

/// How one axis of the image is read: place(p, k) = (start + p * step + k * dilation) / divisor.
/// Where the divisor leaves a remainder there is no term. Only the divisor must be positive.
struct Window {
  std::int64_t start = 0;
  std::int64_t step = 1;
  std::int64_t dilation = 1;
  std::int64_t divisor = 1;
};

/// A conv's code for each of those axes.
enum WindowKind : std::uint8_t {
  same_places,   ///< There is one tap, and place(p, 0) is p.
  inner_places,  ///< There is one tap, and every place is in the image.
  sliding,
  transposed,  ///< The dilation is negative.
  spreading,   ///< It is transposed, and the divisor is more than 1.
};

/// Where a field of a Window is among its conv's numbers.
enum class WindowNumber : std::uint8_t { start, step, divisor, dilation };
constexpr std::size_t number_of(std::size_t window, WindowNumber field) {
  return 4 * window + static_cast<std::size_t>(field);
}

inline bool has_windows(const Node& node) {
  return node.op == Op::conv &&
         std::ranges::any_of(node.axes, [](std::uint8_t kind) { return kind >= sliding; });
}

inline bool is_transposed(const Node& conv) {
  return std::ranges::any_of(conv.axes, [](std::uint8_t kind) { return kind >= transposed; });
}

/// `extents` are those of `p`. The operands' shapes must agree.
Operation infer_conv(std::string_view name, const Operation& x, const Operation& w,
                     const Dims& extents, std::span<const Window> windows);
Window window_of(const Graph& graph, NodeId conv, std::size_t window);
/// Whether each element of a matmul or a conv adds up more than one product.
bool has_depth(const Structure& graph, NodeId product);
/// What `depth_of` is to be divided by for the mean, since a divisor leaves out terms.
double spread_of(const Graph& graph, NodeId product);
/// How many products each element of a matmul or a conv adds up, at most.
std::int64_t depth_of(const Graph& graph, Op op, std::span<const NodeId> operands);

}  // namespace kfuse::ir
