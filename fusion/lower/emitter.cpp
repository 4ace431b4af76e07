#include "fusion/lower/emitter.hpp"

#include "fusion/lower/formulas.hpp"
#include "fusion/lower/windows.hpp"
#include "ir/convolution.hpp"

#include <algorithm>
#include <bit>

namespace kfuse::fusion {
namespace {

using ir::no_node;
using ir::NodeId;
using ir::Op;
using ir::ValueId;

// Stops a group whose shared nodes are needed at ever more indices. No single op comes near it.
constexpr std::size_t spare_requests = 4096;
// Grouping relies on elementwise ops of one shape lowering, however many there are. Each asks for
// itself and three operands, and an operand that is an `arange` for two more.
constexpr std::size_t requests_per_member = 10;

bool selects(Op op) { return ir::kind_of(op) == ir::OpKind::indexing && op != Op::write; }

/// The extents of the axes of `node` whose code is `code`, and 1 for the others.
std::vector<ir::Symbol> extents_with_code(const ir::Node& node, const ir::AxisCodes& codes,
                                          std::size_t code) {
  std::vector<ir::Symbol> shape(node.rank, ir::extent_one);
  for (std::size_t axis = 0; axis < node.rank; ++axis) {
    if (codes[axis] == code) shape[axis] = node.extents[axis];
  }
  return shape;
}

void overlay(Indices& indices, const Indices& part) {
  for (std::size_t axis = 0; axis < part.size(); ++axis) {
    if (!part[axis].terms.empty()) indices[axis] = part[axis];
  }
}

}  // namespace

bool Emitter::is_member(NodeId id) const { return std::ranges::binary_search(members_, id); }

NodeId Emitter::memory_of(NodeId id) const {
  const NodeRole& role = roles_[id];
  if (role.source == no_node || is_member(role.source)) return no_node;
  // Reshaping dense memory changes no address, whatever the indices are.
  const bool same_addresses = graph_[id].op == Op::merge && role.dense;
  return role.role != Role::folded || same_addresses ? role.source : no_node;
}

Index Emitter::position(NodeId memory, const ir::Node& shaped_as, const Indices& indices) {
  Sizes& sizes = builder.sizes;
  Index sum;
  SizeId stride = Sizes::one;
  const bool has_own_strides = !roles_[memory].dense && roles_[memory].inner_axes == 0;
  const Dims order = ir::order_with_last(shaped_as.rank, roles_[memory].inner_axes);
  for (std::size_t place = shaped_as.rank; place-- > 0;) {
    const auto axis = static_cast<std::size_t>(order[place]);
    accumulate(sizes, sum, indices[axis],
               has_own_strides ? sizes.number(graph_[memory], axis) : stride);
    stride = sizes.multiply(stride, sizes.extent(shaped_as.extents[axis]));
  }
  return sum;
}

std::optional<Indices> Emitter::merge_indices(const Request& request) {
  const ir::Node& node = graph_[request.node];
  const ir::Node& operand = graph_[graph_.operands(request.node)[0]];
  Indices result(operand.rank);
  for (std::size_t axis = 0; axis < node.rank; ++axis) {
    const Index& index = request.indices[axis];
    const auto codes = std::span(node.axes).first(operand.rank);
    if (std::ranges::count(codes, axis) == 1) {
      result[static_cast<std::size_t>(std::ranges::find(codes, axis) - codes.begin())] = index;
      continue;
    }
    if (!index.whole) return std::nullopt;
    std::vector<int> dimensions;
    dimensions.reserve(index.terms.size());
    for (const Term& term : index.terms) dimensions.push_back(term.source);
    const std::optional<Indices> parts =
        domain_.lay_out(builder.sizes, dimensions, extents_with_code(operand, node.axes, axis));
    if (!parts) return std::nullopt;
    overlay(result, *parts);
  }
  return result;
}

/// The first reduction that is met settles which dimensions are reduced: those that its result is
/// spread along, or else new ones. Every later one has to agree.
bool Emitter::reduce_all_but(DimensionSet rows, std::span<const ir::Symbol> reduced_shape) {
  if (domain_.reduced == 0) {
    if (rows == domain_.all() && !domain_.add_axes(builder.sizes, reduced_shape)) return false;
    domain_.reduced = domain_.all() & ~rows;
  }
  return rows == domain_.parallel();
}

std::optional<Indices> Emitter::product_indices(const Request& request) {
  const ir::Node& node = graph_[request.node];
  const std::span operands = graph_.operands(request.node);
  const std::span depth = node.op == Op::conv ? graph_[operands[1]].shape().subspan(2)
                                              : graph_[operands[0]].shape().last(1);
  std::optional<Indices> along = Indices(depth.size());
  // A back end finds a window by its one dimension of places.
  for (std::size_t axis = ir::first_window_axis; ir::has_windows(node) && axis < node.rank;
       ++axis) {
    if (request.indices[axis].terms.size() > 1 || !request.indices[axis].whole) return std::nullopt;
  }
  if (ir::has_depth(graph_, request.node)) {
    if (!is_bijective(request.indices) || !reduce_all_but(dimensions_of(request.indices), depth))
      return std::nullopt;
    along = domain_.lay_out(builder.sizes, Domain::list(domain_.reduced), depth);
  }
  if (along) along->insert(along->begin(), request.indices.begin(), request.indices.end());
  return along;
}

std::optional<Indices> Emitter::reduction_indices(const Request& request) {
  const ir::Node& node = graph_[request.node];
  const ir::Node& operand = graph_[graph_.operands(request.node)[0]];
  Indices kept(operand.rank);
  for (std::size_t axis = 0, next = 0; axis < operand.rank; ++axis) {
    if (node.axes[axis] == 0)
      kept[axis] = request.indices[node.rank == operand.rank ? axis : next++];
  }
  const std::vector<ir::Symbol> reduced_shape = extents_with_code(operand, node.axes, 1);
  if (std::ranges::count(reduced_shape, ir::extent_one) == operand.rank) return kept;
  if (!is_bijective(request.indices) || !reduce_all_but(dimensions_of(kept), reduced_shape))
    return std::nullopt;
  if (ir::kind_of(node.op) == ir::OpKind::normalizer) {
    if (dimensions_of(request.indices) != domain_.all()) return std::nullopt;
    // The parts of an axis that has been split may lie in any order.
    if (ir::is_scan(node.op) && !std::has_single_bit(domain_.reduced)) return std::nullopt;
    return request.indices;
  }
  const std::optional<Indices> along =
      domain_.lay_out(builder.sizes, Domain::list(domain_.reduced), reduced_shape);
  if (!along) return std::nullopt;
  overlay(kept, *along);
  return kept;
}

Emitter::Frame Emitter::open(Request request) {
  Frame frame{.request = std::move(request)};
  const NodeId id = frame.request.node;
  const ir::Node& node = graph_[id];
  if (memory_of(id) != no_node) return frame;
  if (is_member(id)) cost_left_ -= ir::cost_of(node);
  if (cost_left_ < 0) {
    obstacle = {Refusal::recompute, id};
    return frame;
  }
  frame.operand_count = read_operands(graph_, id).size();
  std::optional<Indices> inner = frame.request.indices;
  if (node.op == Op::merge) {
    inner = merge_indices(frame.request);
  } else if (ir::is_view(node.op)) {
    inner =
        view_indices(builder.sizes, node, graph_[graph_.operands(id)[0]], frame.request.indices);
  } else if (ir::is_product(node.op)) {
    inner = product_indices(frame.request);
  } else if (ir::reduces(node.op)) {
    inner = reduction_indices(frame.request);
  }
  if (inner) {
    frame.inner = std::move(*inner);
  } else {
    obstacle = {node.op == Op::merge ? Refusal::reshape : Refusal::reduction_axes, id};
  }
  return frame;
}

Request Emitter::next_operand(const Frame& frame) {
  const NodeId id = frame.request.node;
  if (selects(graph_[id].op))
    return MaskedIndexing(graph_, builder, frame.request).next_operand(frame.operands);
  if (graph_[id].op == Op::conv) {
    return frame.operands.empty() ? image_request(graph_, builder, frame.request, frame.inner)
                                  : weights_request(graph_, frame.request, frame.inner);
  }
  const NodeId operand = graph_.operands(id)[frame.operands.size()];
  if (graph_[id].op != Op::matmul)
    return {operand, broadcast_indices(graph_[operand], frame.inner), frame.request.guard};
  Indices indices = frame.request.indices;
  indices[indices.size() - 1 - frame.operands.size()] = frame.inner.back();
  return {operand, broadcast_indices(graph_[operand], indices), frame.request.guard};
}

ValueId Emitter::close(const Frame& frame) {
  const Request& request = frame.request;
  const ir::Node& node = graph_[request.node];
  if (const NodeId memory = memory_of(request.node); memory != no_node) {
    return builder.load(memory, node.dtype, position(memory, node, request.indices), request.guard);
  }
  if (node.op == Op::full) {
    const auto part = [&](std::size_t i) {
      return builder.param(builder.sizes.number(node, i), ir::part_type(node.dtype));
    };
    const ValueId real = part(0);
    return ir::is_complex(node.dtype) ? builder.pair(real, part(1)) : real;
  }
  if (node.op == Op::arange) {
    const DType exact = node.operand_dtype;
    const ValueId steps = builder.cast(builder.value_of(request.indices[0]), exact);
    const ValueId distance = builder.op(Op::multiply, exact, steps, frame.operands[1]);
    return builder.cast(builder.op(Op::add, exact, frame.operands[0], distance), node.dtype);
  }
  if (ir::is_view(node.op) || node.op == Op::write)
    return builder.cast(frame.operands[0], node.dtype);
  if (selects(node.op)) return MaskedIndexing(graph_, builder, request).result(frame.operands);
  if (ir::is_product(node.op)) {
    std::array factors = {frame.operands[0], frame.operands[1]};
    if (ir::has_windows(node)) {
      const ValueId inside = image_request(graph_, builder, request, frame.inner).guard;
      for (ValueId& factor : std::span(factors).first(ir::is_transposed(node) ? 2 : 1)) {
        const DType dtype = builder.dtype(factor);
        factor = builder.op(Op::where, dtype, inside, factor, builder.zero(dtype));
      }
    }
    return emit_product(builder, node, ir::has_depth(graph_, request.node), factors);
  }
  if (ir::reduces(node.op)) {
    const ir::Node& operand = graph_[graph_.operands(request.node)[0]];
    return emit_reduction(builder, node, operand, frame.inner, frame.operands);
  }
  std::array<ValueId, 3> args = {ir::no_value, ir::no_value, ir::no_value};
  for (std::size_t i = 0; i < frame.operands.size(); ++i) {
    args[i] = node.axes[i] == ir::unconverted ? frame.operands[i]
                                              : builder.cast(frame.operands[i], node.operand_dtype);
  }
  if (node.op == Op::pow && node.axes[2] != ir::any_power)
    return emit_power(builder, node, args[0]);
  return node.op == Op::astype ? args[0]
                               : builder.op(node.op, node.dtype, args[0], args[1], args[2]);
}

ValueId Emitter::emit(Request request) {
  std::vector<Frame> stack;
  while (!obstacle) {
    if (std::ranges::none_of(request.indices, &Index::guarded)) request.guard = ir::no_value;
    ValueId value = ir::no_value;
    if (const auto found = emitted.find(request); found != emitted.end()) {
      value = found->second;
    } else if (emitted.size() >= spare_requests + requests_per_member * members_.size()) {
      obstacle = {Refusal::recompute, request.node};
    } else {
      stack.push_back(open(std::move(request)));
    }
    if (obstacle) break;
    for (;; stack.pop_back()) {
      if (stack.empty()) return value;
      Frame& top = stack.back();
      if (value != ir::no_value) top.operands.push_back(value);
      if (top.operands.size() < top.operand_count) break;
      value = close(top);
      builder.mark(value);
      emitted.emplace(std::move(top.request), value);
    }
    request = next_operand(stack.back());
  }
  return ir::no_value;
}

}  // namespace kfuse::fusion
