#include "ir/convolution.hpp"

#include "ir/fail.hpp"
#include "ir/infer.hpp"

namespace kfuse::ir {
namespace {

WindowKind kind_of(const Window& window, std::int64_t image, std::int64_t taps,
                   std::int64_t places) {
  if (window.divisor > 1) return spreading;
  const auto [lowest, highest] =
      std::minmax({window.start, window.start + (places - 1) * window.step});
  if (taps > 1 || lowest < 0 || highest >= image) return window.dilation < 0 ? transposed : sliding;
  return window.start == 0 && window.step == 1 && places == image ? same_places : inner_places;
}

}  // namespace

Operation infer_conv(std::string_view name, const Operation& x, const Operation& w,
                     const Dims& extents, std::span<const Window> windows) {
  Operation result = infer_product(name, Op::conv, x, w);
  result.shape = {x.shape[0], x.shape[1], w.shape[1]};
  auto products = static_cast<double>(w.shape[2]);
  for (std::size_t i = 0; i < windows.size(); ++i) {
    const std::int64_t taps = w.shape[first_window_axis + i];
    products *= static_cast<double>(taps);
    result.shape.push_back(extents[i]);
    result.axes[i] = kind_of(windows[i], x.shape[first_window_axis + i], taps, extents[i]);
    result.starts.push_back(windows[i].start);
    result.steps.push_back(windows[i].step);
    result.starts.push_back(windows[i].divisor);
    result.steps.push_back(windows[i].dilation);
  }
  check_shape(name, result.shape, result.dtype);
  if (products * static_cast<double>(element_count(result.shape)) > 0x1p58)
    fail(ErrorCode::invalid_shape, "{}: it needs more than 2^58 products", name);
  return result;
}

Window window_of(const Graph& graph, NodeId conv, std::size_t window) {
  const auto number = [&](WindowNumber field) {
    return graph.number(graph.structure[conv].first_number + number_of(window, field));
  };
  using enum WindowNumber;
  return {number(start), number(step), number(dilation), number(divisor)};
}

bool has_depth(const Structure& graph, NodeId product) {
  const std::span operands = graph.operands(product);
  const std::span depth = graph[product].op == Op::conv ? graph[operands[1]].shape().subspan(2)
                                                        : graph[operands[0]].shape().last(1);
  return std::ranges::count(depth, extent_one) < std::ssize(depth);
}

double spread_of(const Graph& graph, NodeId product) {
  const Node& node = graph.structure[product];
  double spread = 1;
  for (std::size_t i = 0; node.op == Op::conv && first_window_axis + i < node.rank; ++i)
    spread *= static_cast<double>(window_of(graph, product, i).divisor);
  return spread;
}

std::int64_t depth_of(const Graph& graph, Op op, std::span<const NodeId> operands) {
  if (op == Op::matmul) return graph.shape(operands[0]).back();
  const Shape weights = graph.shape(operands[1]);
  return element_count(weights) / weights[0] / weights[1];
}

}  // namespace kfuse::ir
