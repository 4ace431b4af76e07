#include "ir/graph.hpp"

#include "ir/convolution.hpp"

#include <utility>

namespace kfuse::ir {
namespace {

// On any device, since a reduction of more may take several launches.
constexpr std::int64_t large_reduction = 1 << 15;
constexpr std::int64_t many_rows = 128;

bool has_bits(Op op) { return op == Op::full || op == Op::external_result; }

void describe_rows(const Shape& shape, const Costs& costs, Node& reduction) {
  std::int64_t length = 1;
  std::int64_t columns = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (reduction.axes[axis] != 0) {
      length *= shape[axis];
    } else if (length > 1) {
      columns *= shape[axis];
    }
  }
  const bool is_large = element_count(shape) >= large_reduction;
  reduction.large = is_large;
  reduction.rereads = columns > 1 || length > costs.longest_resident_row ||
                      (is_large && length < costs.shortest_resident_row);
  reduction.narrow = is_large && columns > 1 && columns < costs.few_columns;
  reduction.tall = is_large && reduction.op == Op::sum &&
                   length >= std::max(many_rows, columns / costs.most_columns_per_row) &&
                   columns == shape.back() && length * columns == element_count(shape) &&
                   reduction.axes[shape.size() - 1] == 0 &&
                   columns >= costs.shortest_resident_row && columns <= costs.longest_resident_row;
}

}  // namespace

void Structure::append_key(std::string& key) const {
  key += static_cast<char>(device);
  append_bytes(key, nodes);
  append_bytes(key, edges);
  append_bytes(key, overlaps);
}

void Graph::clear(Device::Kind device) {
  structure.device = device;
  structure.nodes.clear();
  structure.edges.clear();
  structure.overlaps.clear();
  numbers_.clear();
  extents_.clear();
  extents_.number(1);
}

NodeId Graph::add_input(const Operation& operation, const Strides& strides) {
  Node& node = structure.nodes.emplace_back();
  node.dtype = node.operand_dtype = operation.dtype;
  node.first_number = static_cast<std::uint32_t>(numbers_.size());
  for (const std::int64_t extent : operation.shape) {
    node.extents[node.rank++] = extents_.number(extent);
  }
  node.dense = is_contiguous(operation.shape, strides);
  if (!node.dense) numbers_.insert(numbers_.end(), strides.begin(), strides.end());
  return structure.size() - 1;
}

NodeId Graph::add(const Operation& operation, std::span<const NodeId> operands) {
  Node& node = structure.nodes.emplace_back();
  node.op = operation.op;
  node.dtype = operation.dtype;
  node.operand_dtype = operation.operand_dtype;
  node.axes = operation.axes;
  const Costs& costs = structure.costs();
  node.large = element_count(operation.shape) >= costs.large_elements;
  if (is_product(node.op)) {
    node.large |=
        element_count(operation.shape) >= costs.large_elements / depth_of(*this, node.op, operands);
    node.expands = element_count(operation.shape) >=
                   std::max(element_count(shape(operands[0])) + element_count(shape(operands[1])),
                            costs.least_expanded_elements);
  } else if (reduces(node.op)) {
    describe_rows(shape(operands[0]), costs, node);
  }
  if (node.op == Op::slice_update || node.op == Op::concat)
    node.large = element_count(operation.shape) >= costs.large_masked_elements;
  if (node.op == Op::slice_update)
    node.covers = 2 * element_count(shape(operands[1])) >= element_count(operation.shape);
  if (places(node.op)) node.large |= element_count(shape(operands.back())) >= costs.large_elements;
  for (const std::int64_t extent : operation.shape) {
    node.extents[node.rank++] = extents_.number(extent);
  }
  node.first_operand = static_cast<std::uint32_t>(structure.edges.size());
  node.operand_count = static_cast<std::uint32_t>(operands.size());
  for (const NodeId operand : operands) structure.edges.push_back(operand);
  node.first_number = static_cast<std::uint32_t>(numbers_.size());
  if (has_bits(operation.op)) numbers_.push_back(operation.bits);
  if (operation.op == Op::full && is_complex(node.dtype))
    numbers_.push_back(operation.imaginary_bits);
  for (std::int64_t start = 0;
       const NodeId part : operands.first(operation.op == Op::concat ? operands.size() : 0))
    numbers_.push_back(
        std::exchange(start, start + extent(structure[part].extents[operation.axes[0]])));
  for (std::size_t axis = 0; axis < operation.starts.size(); ++axis) {
    numbers_.push_back(operation.starts[axis]);
    numbers_.push_back(operation.steps[axis]);
  }
  return structure.size() - 1;
}

Shape Graph::shape(NodeId id) const {
  Shape shape;
  for (const Symbol symbol : structure[id].shape()) shape.push_back(extent(symbol));
  return shape;
}

std::int64_t Graph::bytes(NodeId id) const {
  const Node& node = structure[id];
  auto total = static_cast<std::int64_t>(size_of(node.dtype));
  for (std::size_t axis = 0; axis < node.rank; ++axis) {
    const bool repeats =
        node.op == Op::input && !node.dense && number(node.first_number + axis) == 0;
    if (!repeats) total *= extent(node.extents[axis]);
  }
  return total;
}

Operation Graph::operation(NodeId id) const {
  const Node& node = structure[id];
  Operation made{node.op, node.dtype, node.operand_dtype, node.axes, shape(id)};
  if (has_bits(node.op)) made.bits = number(node.first_number);
  if (node.op == Op::full && is_complex(node.dtype))
    made.imaginary_bits = number(node.first_number + 1);
  if (node.op != Op::slice && node.op != Op::slice_update && node.op != Op::conv) return made;
  const std::size_t pairs = node.op == Op::conv ? 2 * (node.rank - first_window_axis) : node.rank;
  for (std::size_t axis = 0; axis < pairs; ++axis) {
    made.starts.push_back(number(node.first_number + 2 * axis));
    made.steps.push_back(number(node.first_number + 2 * axis + 1));
  }
  return made;
}

Strides Graph::input_strides(NodeId id) const {
  const Node& node = structure[id];
  if (node.dense) return contiguous_strides(shape(id));
  return std::span(numbers_).subspan(node.first_number, node.rank);
}

std::optional<Placement> place_on(const Graph& graph, NodeId source, std::byte* address,
                                  NodeId id) {
  if (id == source) {
    const bool is_input = graph.structure[id].op == Op::input;
    return {{address, is_input ? graph.input_strides(id) : contiguous_strides(graph.shape(id))}};
  }
  const NodeId base = graph.structure.operands(id)[0];  // The planner keeps such chains short.
  const std::optional<Placement> below = place_on(graph, source, address, base);
  return below ? place_view(graph.operation(id), graph.shape(base), *below) : std::nullopt;
}

}  // namespace kfuse::ir
