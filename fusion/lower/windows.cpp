#include "fusion/lower/windows.hpp"

#include "ir/convolution.hpp"

namespace kfuse::fusion {

using ir::Op;

Request image_request(const ir::Structure& graph, KernelBuilder& builder, const Request& conv,
                      const Indices& inner) {
  using enum ir::WindowNumber;
  const ir::Node& node = graph[conv.node];
  const ir::NodeId image = graph.operands(conv.node)[0];
  Sizes& sizes = builder.sizes;
  Indices indices = {inner[0], inner[1], inner[node.rank]};
  ir::ValueId inside = conv.guard;
  for (std::size_t i = 0; ir::first_window_axis + i < node.rank; ++i) {
    const std::size_t axis = ir::first_window_axis + i;
    const auto number = [&](ir::WindowNumber field) {
      return sizes.number(node, ir::number_of(i, field));
    };
    if (node.axes[i] == ir::same_places) {
      indices.push_back(inner[axis]);
      continue;
    }
    Index& index = indices.emplace_back(Index{.offset = number(start), .whole = false});
    accumulate(sizes, index, inner[axis], number(step));
    accumulate(sizes, index, inner[node.rank + 1 + i], number(dilation));
    if (node.axes[i] == ir::inner_places) continue;
    ir::ValueId place = builder.value_of(index);
    if (inside == ir::no_value) inside = builder.param(Sizes::one, DType::bool_);
    if (node.axes[i] == ir::spreading) {
      const ir::ValueId by = builder.param(number(divisor));
      const ir::ValueId shift = builder.op(Op::window_shift, DType::int64, place, by);
      const ir::ValueId quotient = builder.op(Op::add, DType::int64, place, shift);
      const ir::ValueId back = builder.op(Op::multiply, DType::int64, quotient, by);
      inside = builder.both(inside, builder.op(Op::equal, DType::bool_, back, place));
      index.terms.push_back({shift, Sizes::one, true});
      place = quotient;
    }
    const ir::ValueId extent = builder.param(sizes.extent(graph[image].extents[axis]));
    inside = builder.op(Op::in_image, DType::bool_, place, extent, inside);
    index.guarded = true;
  }
  return {image, broadcast_indices(graph[image], indices), inside};
}

Request weights_request(const ir::Structure& graph, const Request& conv, const Indices& inner) {
  Indices indices = {inner[1], inner[2]};
  indices.insert(indices.end(), inner.begin() + graph[conv.node].rank, inner.end());
  return {graph.operands(conv.node)[1], std::move(indices), conv.guard};
}

}  // namespace kfuse::fusion
