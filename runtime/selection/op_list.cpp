#include "runtime/selection/op_list.hpp"

#include "ir/layout.hpp"
#include "ir/types.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace kfuse::runtime {
namespace {

using ir::NodeId;
using ir::Op;

const char* name_in_list(Op op) {
  if (op == Op::gelu_tanh) return "gelu_tanh";
  // The table's names are literals, so each ends in a null.
  return ir::info(op == Op::contiguous ? Op::merge : op).name.begin();
}

/// An executor has no way to report a bad index, or to know the generator of random bits or the
/// order of ties. The list has no place for a conv's windows.
bool stays_with_kfuse(Op op) {
  return op == Op::take || op == Op::take_along_axis || ir::places(op) || op == Op::philox ||
         op == Op::conv;
}

/// The graph leaves open where axes of extent 1 come from.
Dims permutation_of(const ir::Node& node) {
  const std::span codes = std::span(node.axes).first(node.rank);
  Dims axes;
  std::uint8_t unused = 0;
  for (const std::uint8_t code : codes) {
    while (std::ranges::count(codes, unused) > 0) ++unused;
    axes.push_back(code == ir::no_axis ? unused++ : code);
  }
  return axes;
}

class Lister {
 public:
  Lister(const ir::Graph& graph, const fusion::Plan& plan, const fusion::Step& step)
      : graph_(graph), structure_(graph.structure), plan_(plan), step_(step) {}

  StepOps run() {
    std::vector<NodeId> unvisited = step_.outputs;
    while (!unvisited.empty()) {
      const NodeId id = unvisited.back();
      unvisited.pop_back();
      const auto [entry, is_new] = needed_.try_emplace(id);
      if (!is_new) continue;
      entry->second.input = place(id);
      if (!entry->second.input)
        std::ranges::copy(structure_.operands(id), std::back_inserter(unvisited));
    }
    for (auto& [id, entry] : needed_) {
      if (!entry.input) continue;
      list_.inputs.push_back(*entry.input);
      entry.place = add(make("input", id));
    }
    for (auto& [id, entry] : needed_) {
      if (!entry.input) entry.place = add(describe(id));
    }
    for (const NodeId id : step_.outputs) list_.results.push_back(needed_[id].place);
    return std::move(list_);
  }

 private:
  struct Entry {
    std::optional<StepOps::Input> input;
    int place = 0;
  };

  /// Where the node lies, if it is memory that the step reads or a strided view of that.
  [[nodiscard]] std::optional<StepOps::Input> place(NodeId id) const {
    const NodeId source = plan_.sources[id];
    if (!std::ranges::binary_search(step_.reads, source)) return std::nullopt;
    // The memory may not exist yet, and only the distance from its start matters.
    static std::byte start;
    const auto placement = ir::place_on(graph_, source, &start, id);
    if (!placement) return std::nullopt;
    return StepOps::Input{source, placement->data - &start, placement->strides};
  }

  [[nodiscard]] experimental::Op make(const char* name, NodeId id) const {
    return {name, structure_[id].dtype, graph_.shape(id)};
  }

  int add(experimental::Op op) {
    list_.ops.push_back(std::move(op));
    return static_cast<int>(list_.ops.size() - 1);
  }

  /// The dtype that the op takes an operand in.
  [[nodiscard]] DType taken_as(const ir::Node& node, std::size_t i, DType given) const {
    if (node.op == Op::concat || node.op == Op::slice_update) return node.dtype;
    const bool converts = ir::kind_of(node.op) == ir::OpKind::elementwise
                              ? node.op != Op::astype && node.axes[i] != ir::unconverted
                              : ir::reduces(node.op) && (i == 0 || ir::is_product(node.op));
    return converts ? node.operand_dtype : given;
  }

  experimental::Op describe(NodeId id) {
    const ir::Node& node = structure_[id];
    experimental::Op op = make(name_in_list(node.op), id);
    for (const NodeId operand : structure_.operands(id)) {
      const DType given = structure_[operand].dtype;
      const DType wanted = taken_as(node, op.operands.size(), given);
      const int place = needed_[operand].place;
      op.operands.push_back(
          wanted == given ? place : add({"astype", wanted, graph_.shape(operand), {place}}));
    }
    if (ir::reduces(node.op) && !ir::is_product(node.op)) {
      for (std::size_t axis = 0; axis < structure_[structure_.operands(id)[0]].rank; ++axis) {
        if (node.axes[axis] != 0) op.axes.push_back(static_cast<std::int64_t>(axis));
      }
    } else if (node.op == Op::permute) {
      op.axes = permutation_of(node);
    } else if (node.op == Op::concat || node.op == Op::window) {
      op.axes = {node.axes[0]};
    } else if (node.op == Op::full && ir::is_float(node.dtype)) {
      op.real = ir::float_from_bits(node.dtype, graph_.number(node.first_number));
    } else if (node.op == Op::full) {
      op.integer = graph_.number(node.first_number);
    } else {
      const ir::Operation operation = graph_.operation(id);
      op.starts = operation.starts;
      op.steps = operation.steps;
    }
    return op;
  }

  const ir::Graph& graph_;
  const ir::Structure& structure_;
  const fusion::Plan& plan_;
  const fusion::Step& step_;
  std::map<NodeId, Entry> needed_;  // Operands come before their users.
  StepOps list_;
};

}  // namespace

StepOps list_ops(const ir::Graph& graph, const fusion::Plan& plan, const fusion::Step& step) {
  return Lister(graph, plan, step).run();
}

std::vector<std::string_view> executor_op_names() {
  using enum ir::OpKind;
  std::vector<std::string_view> names;
  for (std::size_t i = 0; i < ir::op_table.size(); ++i) {
    const auto op = static_cast<Op>(i);
    const ir::OpKind kind = ir::kind_of(op);
    if (kind == external || kind == kernel_only || op == Op::external_result || op == Op::write ||
        stays_with_kfuse(op) || std::ranges::count(names, name_in_list(op)) > 0)
      continue;
    names.emplace_back(name_in_list(op));
  }
  return names;
}

std::string why_unsupported(const experimental::Executor& executor, const StepOps& list) {
  for (const experimental::Op& op : list.ops) {
    const std::string_view name = op.name;
    if (name != "input" && name != "full" && std::ranges::count(executor.ops, name) == 0)
      return fmt::format("it does not support {}", name);
    // The list has no place for an imaginary part.
    if (ir::is_complex(op.dtype) ||
        (!executor.dtypes.empty() && std::ranges::count(executor.dtypes, op.dtype) == 0))
      return fmt::format("it does not support {}", name_of(op.dtype));
  }
  return {};
}

}  // namespace kfuse::runtime
