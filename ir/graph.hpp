#pragma once

// The pending work as a value, in two halves. The Structure holds no size, stride or scalar, and is
// all that the planner is shown, so a plan is right for every Graph with the same Structure.

#include "ir/costs.hpp"
#include "ir/layout.hpp"
#include "ir/numbering.hpp"
#include "ir/operation.hpp"
#include "ir/types.hpp"

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace kfuse::ir {

using NodeId = std::uint32_t;
inline constexpr NodeId no_node = UINT32_MAX;

/// Stands for an extent. Equal extents share one, and no extent is 0: empty work is never recorded.
using Symbol = std::uint32_t;
inline constexpr Symbol extent_one = 0;

struct Node {
  Op op = Op::input;
  DType dtype = DType::float32;
  DType operand_dtype = DType::float32;
  std::uint8_t rank = 0;
  bool counted : 1 = false;   ///< One of the user's ops.
  bool stored : 1 = false;    ///< Must be in memory afterwards...
  bool unshared : 1 = false;  ///< ...and in memory of its own, not as a view of other memory.
  bool dense : 1 = false;     ///< An input that is contiguous.
  bool large : 1 = false;     ///< Enough elements that an extra launch is cheap beside them.
  bool rereads : 1 = false;   ///< It reduces rows that will not stay at hand between passes.
  bool narrow : 1 = false;    ///< It reduces a large tensor's columns, of which there are few.
  bool tall : 1 = false;      ///< It sums many rows, each of a length that stays at hand.
  bool expands : 1 = false;   ///< A large product with as many elements as both its operands.
  bool covers : 1 = false;    ///< A slice_update of half its elements or more.
  bool apart : 1 = false;     ///< Stored, and loaded from there by whatever uses it.
  bool held : 1 = false;      ///< The user can reach it. Set only in a graph that has a conv.
  std::uint32_t unused : 20 = 0;
  AxisCodes axes{};
  std::array<Symbol, max_rank> extents{};
  std::uint32_t first_operand = 0;
  std::uint32_t operand_count = 0;
  /// Where its entries in `Graph::numbers` start: a `full` or a result has its bits (twice if
  /// complex), a strided input its strides, a concat where each operand starts, and a slice or
  /// slice_update a start and a step for each axis. For a conv, see `number_of`.
  std::uint32_t first_number = 0;

  [[nodiscard]] std::span<const Symbol> shape() const { return {extents.data(), rank}; }
};
static_assert(sizeof(Node) == 60, "a Node is compared as bytes, so it must have no padding");

/// In vector instructions per element, roughly.
inline int cost_of(const Node& node) {
  const int cost = info(node.op == Op::pow && node.axes[2] != any_power ? Op::rsqrt : node.op).cost;
  return is_complex(node.operand_dtype) ? 4 * cost : cost;
}

/// Says that a `write` lands on memory that an input occupies.
struct Overlap {
  NodeId write;
  NodeId input;
  std::uint32_t coincides;  ///< 1 if each index names the same bytes in both.
};

struct Structure {
  std::vector<Node> nodes;  ///< Operands come before their users.
  std::vector<NodeId> edges;
  std::vector<Overlap> overlaps;
  Device::Kind device = Device::Kind::cpu;  ///< That it is planned for.

  [[nodiscard]] const Costs& costs() const { return costs_of(device); }
  [[nodiscard]] NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  const Node& operator[](NodeId id) const { return nodes[id]; }
  [[nodiscard]] std::span<const NodeId> operands(NodeId id) const {
    return std::span(edges).subspan(nodes[id].first_operand, nodes[id].operand_count);
  }
  /// Appends bytes that are equal for two structures only if the structures are.
  void append_key(std::string& key) const;
};

class Graph {
 public:
  Graph() { clear(); }

  /// Empties the graph, and keeps its capacity.
  void clear(Device::Kind device = Device::Kind::cpu);
  NodeId add_input(const Operation& operation, const Strides& strides);
  NodeId add(const Operation& operation, std::span<const NodeId> operands);

  [[nodiscard]] std::int64_t extent(Symbol symbol) const { return extents_.values()[symbol]; }
  [[nodiscard]] std::int64_t number(std::size_t index) const { return numbers_[index]; }
  [[nodiscard]] Shape shape(NodeId id) const;
  /// The size of a node's distinct elements: an input's stride of 0 repeats one.
  [[nodiscard]] std::int64_t bytes(NodeId id) const;
  [[nodiscard]] Strides input_strides(NodeId id) const;
  /// What was added, with its numbers.
  [[nodiscard]] Operation operation(NodeId id) const;

  Structure structure;

 private:
  Numbering<std::int64_t> extents_;
  std::vector<std::int64_t> numbers_;
};

/// Where node `id` lies, if it is `source` or a view of it, and that is in memory at `address`.
/// Null if no strides describe it.
std::optional<Placement> place_on(const Graph& graph, NodeId source, std::byte* address, NodeId id);

/// Appends the bytes of a list of plain values, with its length, to a cache key.
template <class T>
  requires std::is_trivially_copyable_v<T>
void append_bytes(std::string& key, const std::vector<T>& values) {
  const auto count = static_cast<std::uint32_t>(values.size());
  key.append(reinterpret_cast<const char*>(&count), sizeof count);
  if (count > 0) key.append(reinterpret_cast<const char*>(values.data()), count * sizeof(T));
}

}  // namespace kfuse::ir
