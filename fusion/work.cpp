#include "fusion/work.hpp"

#include "cache/lru_cache.hpp"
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

std::int64_t flops_of(const ir::Instruction& instruction) {
  const Op op = instruction.op;
  const bool only_moves = op == Op::param || op == Op::load || op == Op::store ||
                          op == Op::scatter || op == Op::astype || op == Op::where;
  if (only_moves || !ir::is_float(instruction.dtype)) return 0;
  return ir::is_costly(op) ? ir::info(op).cost : 1;
}

void count_flops(KernelPlan& plan) {
  enum class Changes : std::uint8_t { never, per_row, per_point };
  std::vector<Changes> values;
  values.reserve(plan.kernel.body.size());
  for (const ir::Instruction& instruction : plan.kernel.body) {
    Changes changes = Changes::never;
    if (instruction.has_access())
      changes =
          plan.kernel.accesses[instruction.slot].per_row ? Changes::per_row : Changes::per_point;
    for (const ir::ValueId arg : instruction.operands())
      changes = std::max(changes, values[static_cast<std::size_t>(arg)]);
    const bool reduces = ir::reduces(instruction.op);
    if (reduces || changes == Changes::per_point) {
      plan.flops_per_point += flops_of(instruction);
    } else if (changes == Changes::per_row) {
      plan.flops_per_row += flops_of(instruction);
    }
    values.push_back(reduces ? Changes::per_row : changes);
  }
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

Work work_of(const KernelPlan& kernel, const ir::Graph& graph) {
  double elements = 1;
  double rows = 1;
  for (const DimensionPlan& dimension : kernel.domain) {
    const auto extent = static_cast<double>(graph.extent(dimension.extent));
    elements *= extent;
    if (!dimension.reduced) rows *= extent;
  }
  return {.elements = saturated(elements),
          .rows = saturated(rows),
          .bytes = bytes_moved(kernel, graph),
          .flops = saturated(elements * static_cast<double>(kernel.flops_per_point) +
                             rows * static_cast<double>(kernel.flops_per_row)),
          .instructions = elements * static_cast<double>(kernel.kernel.cost)};
}

}  // namespace kfuse::fusion
