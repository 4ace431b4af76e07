#include "fusion/work.hpp"

#include "cache/lru_cache.hpp"
#include "ir/convolution.hpp"
#include "ir/products.hpp"
#include "ir/types.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace kfuse::fusion {
namespace {

using ir::Op;

constexpr std::size_t most_named_ops = 6;
constexpr std::size_t most_symbol_words = 4;

/// As in "add, layer_norm", or for a pattern that was spelled out "silu (sigmoid, multiply)".
std::string name_of(const ir::Structure& graph, const Group& group) {
  std::vector<std::string_view> ops;
  for (const ir::NodeId id : group.members) {
    const std::string_view op = ir::info(graph[id].op).name;
    if (std::ranges::count(ops, op) == 0) ops.push_back(op);
  }
  std::vector<std::string_view> patterns;
  for (const std::string_view pattern : group.patterns) {
    if (std::ranges::count(ops, pattern) + std::ranges::count(patterns, pattern) == 0)
      patterns.push_back(pattern);
  }
  const std::size_t named = std::min(ops.size(), most_named_ops);
  std::string name = fmt::format("{}", fmt::join(std::span(ops).first(named), ", "));
  if (named < ops.size()) name += fmt::format(" and {} more", ops.size() - named);
  return patterns.empty() ? name : fmt::format("{} ({})", fmt::join(patterns, ", "), name);
}

/// As in "kfuse_softmax_" or "kfuse_multiply_add_", and the id. It is in the key, so the ops are
/// the Kernel's own: those of the group would set apart groups that can share their code.
std::string symbol_of(const KernelPlan& plan, const Group& group) {
  std::vector<std::string_view> words;
  const auto add = [&](std::string_view word) {
    if (words.size() < most_symbol_words && std::ranges::count(words, word) == 0)
      words.push_back(word);
  };
  std::ranges::for_each(group.patterns, add);
  if (words.empty()) {
    for (const ir::Instruction& instruction : plan.kernel.body) {
      if (instruction.op == Op::product_term) add("product");
      if (ir::kind_of(instruction.op) != ir::OpKind::kernel_only && instruction.op != Op::astype)
        add(ir::info(instruction.op).name);
    }
  }
  if (words.empty()) add("copy");
  return fmt::format("kfuse_{}_{:016x}", fmt::join(words, "_"), plan.id);
}

std::int64_t flops_of(Op op, DType dtype) {
  const bool only_moves = op == Op::param || op == Op::load || op == Op::store ||
                          op == Op::scatter || op == Op::astype || op == Op::where;
  if (only_moves || !ir::is_inexact(dtype)) return 0;
  if (op == Op::multiply_add || op == Op::multiply_subtract || op == Op::subtract_product) return 2;
  return ir::is_costly(op) ? ir::info(op).cost : 1;
}

/// The instructions that go into the factors of a matmul, which are computed apart from it.
std::vector<bool> find_factors(const ir::Kernel& kernel) {
  std::vector<bool> in_factor(kernel.body.size());
  if (!ir::is_sum_of_products(kernel) || !ir::split_products(kernel).may_contract) return in_factor;
  for (std::size_t id = kernel.body.size(); id-- > 0;) {
    if (!in_factor[id] && kernel.body[id].op != Op::product_term) continue;
    for (const ir::ValueId arg : kernel.body[id].operands())
      in_factor[static_cast<std::size_t>(arg)] = true;
  }
  return in_factor;
}

void count_flops(KernelPlan& plan) {
  enum class Changes : std::uint8_t { never, per_row, per_point };
  const std::vector<bool> in_factor = find_factors(plan.kernel);
  const auto moves = [](const MapPlan& map) { return map.moves_along != 0; };
  const bool has_loops = std::ranges::any_of(plan.maps, moves);
  std::vector<Changes> values;
  values.reserve(plan.kernel.body.size());
  for (const ir::Instruction& instruction : plan.kernel.body) {
    Changes changes = Changes::never;
    if (instruction.has_access() &&
        (instruction.op != Op::load || !has_loops || moves(plan.maps[instruction.slot])))
      changes =
          plan.kernel.accesses[instruction.slot].per_row ? Changes::per_row : Changes::per_point;
    for (const ir::ValueId arg : instruction.operands())
      changes = std::max(changes, values[static_cast<std::size_t>(arg)]);
    const bool reduces = ir::reduces(instruction.op);
    const std::int64_t flops =
        in_factor[values.size()] ? 0 : flops_of(instruction.op, instruction.dtype);
    if (reduces || changes == Changes::per_point || instruction.op == Op::product_term) {
      plan.flops_per_point += flops;
    } else if (changes == Changes::per_row) {
      plan.flops_per_row += flops;
    }
    values.push_back(reduces ? Changes::per_row : changes);
  }
}

/// A factor is computed for each of its own elements, and not for each product that they go into.
double flops_of(const ir::Piece& factor, const KernelPlan& plan, const ir::Graph& graph) {
  double flops = 0;
  for (const ir::Instruction& instruction : factor.kernel.body)
    flops += static_cast<double>(flops_of(instruction.op, instruction.dtype));
  if (flops == 0) return 0;
  std::uint32_t moves_along = 0;
  for (const std::size_t access : factor.sources) moves_along |= plan.maps[access].moves_along;
  for (std::size_t d = 0; d < plan.domain.size(); ++d) {
    if ((moves_along >> d & 1) != 0)
      flops *= static_cast<double>(graph.extent(plan.domain[d].extent));
  }
  return flops;
}

struct Points {
  double all = 1;
  double rows = 1;
};

Points points_of(const KernelPlan& kernel, const ir::Graph& graph) {
  Points points;
  for (const DimensionPlan& dimension : kernel.domain) {
    const auto extent = static_cast<double>(graph.extent(dimension.extent));
    points.all *= extent;
    if (!dimension.reduced) points.rows *= extent;
  }
  if (!kernel.kernel.products) return points;
  for (const ir::Products::Window& window : kernel.kernel.products->windows) {
    if (!window.divisor) continue;
    std::vector<std::int64_t> values;
    evaluate(kernel.formulas, graph, values);
    points.all /= static_cast<double>(values[kernel.params[*window.divisor]]);
  }
  return points;
}

/// A domain over broadcast operands can be far larger than any memory.
std::int64_t saturated(double count) { return static_cast<std::int64_t>(std::min(count, 0x1p62)); }

}  // namespace

void label(KernelPlan& kernel, const ir::Structure& graph, const Group& group) {
  kernel.name = name_of(graph, group);
  kernel.id = cache::KeyHash{}(kernel.kernel.key());
  kernel.kernel.symbol = symbol_of(kernel, group);
  kernel.key = kernel.kernel.key();
  count_flops(kernel);
}

std::int64_t flops_of(const KernelPlan& kernel, const ir::Graph& graph) {
  const Points points = points_of(kernel, graph);
  double flops = points.all * static_cast<double>(kernel.flops_per_point) +
                 points.rows * static_cast<double>(kernel.flops_per_row);
  if (kernel.kernel.products && kernel.kernel.products->may_contract) {
    for (const ir::Piece& factor : kernel.kernel.products->factors)
      flops += flops_of(factor, kernel, graph);
  }
  return saturated(flops);
}

double flops_alone(const ir::Graph& graph, ir::NodeId id) {
  const ir::Node& node = graph.structure[id];
  const ir::OpKind kind = ir::kind_of(node.op);
  const auto elements = [&](ir::NodeId of) {
    return static_cast<double>(ir::element_count(graph.shape(of)));
  };
  if (kind == ir::OpKind::elementwise)
    return elements(id) * static_cast<double>(flops_of(node.op, node.dtype));
  if (!ir::is_inexact(node.operand_dtype) || kind == ir::OpKind::indexing ||
      node.operand_count == 0)
    return 0;
  const ir::NodeId operand = graph.structure.operands(id)[0];
  if (ir::is_product(node.op)) {
    return 2 * elements(id) *
           static_cast<double>(ir::depth_of(graph, node.op, graph.structure.operands(id))) /
           ir::spread_of(graph, id);
  }
  return ir::info(node.op).cost * std::max(elements(operand), elements(id));
}

Work work_of(const KernelPlan& kernel, const ir::Graph& graph) {
  const Points points = points_of(kernel, graph);
  return {.elements = saturated(points.all),
          .rows = saturated(points.rows),
          .bytes = bytes_moved(kernel, graph),
          .flops = flops_of(kernel, graph),
          .instructions = points.all * static_cast<double>(kernel.kernel.cost)};
}

}  // namespace kfuse::fusion
