#include "fusion/lower/lowering.hpp"

#include "ir/convolution.hpp"
#include "ir/products.hpp"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

namespace kfuse::fusion {
namespace {

using ir::NodeId;
using ir::Op;

std::vector<ir::Symbol> squeezed(const ir::Node& node) {
  std::vector<ir::Symbol> shape(node.shape().begin(), node.shape().end());
  std::erase(shape, ir::extent_one);
  return shape;
}

bool is_output(const Roles& roles, std::span<const NodeId> members, NodeId id) {
  return roles[id].needed || !std::ranges::all_of(roles[id].users, [&](NodeId user) {
           return std::ranges::binary_search(members, user);
         });
}

/// The sums over rows that can be made while the group reduces each row, as a norm's backward pass
/// has. They are complete only when the kernel ends, so nothing in it may use them.
std::vector<NodeId> find_column_sums(const ir::Structure& graph, const Roles& roles,
                                     std::span<const NodeId> members) {
  const auto reduces_rows = [&](NodeId id) {
    return ir::reduces(graph[id].op) && graph[id].large && !graph[id].rereads;
  };
  const auto is_member = [&](NodeId id) { return std::ranges::binary_search(members, id); };
  std::vector<NodeId> sums;
  std::ranges::copy_if(members, std::back_inserter(sums), [&](NodeId id) {
    const DType dtype = graph[id].dtype;
    return graph[id].tall && (dtype == DType::float32 || dtype == DType::float64) &&
           std::ranges::none_of(roles[id].users, is_member);
  });
  if (!sums.empty() && std::ranges::none_of(members, reduces_rows)) sums.clear();
  return sums;
}

/// One try at lowering. It has to be repeated if it splits a dimension.
class Attempt {
 public:
  Attempt(const Analysis& analysis, std::span<const NodeId> members, Domain& domain, int most_cost)
      : graph_(analysis.graph),
        roles_(analysis.roles),
        members_(members),
        resting_(resting_on_reductions(graph_, roles_, members)),
        column_sums_(find_column_sums(graph_, roles_, members)),
        domain_(domain),
        emitter_(graph_, roles_, members, domain, most_cost) {}

  std::optional<Obstacle> lower_group(Lowered& result) {
    // Users come before what they use, so that a shared value is met through them first.
    std::vector<Request> outputs = {{anchor()}};
    for (const NodeId id : members_ | std::views::reverse) {
      if (id != outputs[0].node && is_output(roles_, members_, id)) outputs.push_back({id});
    }
    std::vector<ir::ValueId> values;
    for (Request& output : outputs) {
      const NodeId id = evaluated_for(output.node);
      std::optional<Indices> indices =
          values.empty() ? domain_.add_axes(sizes(), graph_[id].shape()) : place(id);
      if (!indices)
        return Obstacle{values.empty() ? Refusal::reshape : Refusal::output_shape, output.node};
      output.indices = std::move(*indices);
      values.push_back(emitter_.emit({id, output.indices}));
      if (emitter_.obstacle) return emitter_.obstacle;
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const auto& [id, indices, guard] = outputs[i];
      result.outputs.push_back(id);
      if (evaluated_for(id) == id) {
        store(memory_for(id), indices, values[i]);
        result.overwrites_itself |= lands_on_other_reads(outputs[i]);
      } else if (runs_along_rows(indices)) {
        emitter_.builder.column_sum(id, graph_[id].dtype, indices.back(), values[i]);
      } else {
        return Obstacle{Refusal::reduction_axes, id};
      }
    }
    finish(result);
    const auto product = std::ranges::find_if(members_, [&](NodeId id) {
      return ir::is_product(graph_[id].op) && ir::has_depth(graph_, id);
    });
    if (product != members_.end() && !ir::is_sum_of_products(result.kernels.back().kernel))
      return Obstacle{Refusal::product, *product};
    return std::nullopt;
  }

  /// Copies one operand of a concat into its window of the result.
  std::optional<Obstacle> lower_piece(NodeId concat, std::size_t place, Lowered& result) {
    const NodeId piece = graph_.operands(concat)[place];
    std::optional<Indices> indices = domain_.add_axes(sizes(), graph_[piece].shape());
    if (!indices) return Obstacle{Refusal::reshape, concat};
    const ir::ValueId value = emitter_.emit({piece, *indices});
    if (emitter_.obstacle) return emitter_.obstacle;
    (*indices)[graph_[concat].axes[0]].offset = sizes().number(graph_[concat], place);
    store(concat, *indices, emitter_.builder.cast(value, graph_[concat].dtype));
    finish(result);
    return std::nullopt;
  }

  [[nodiscard]] bool has_computed(NodeId id) const {
    const auto found = emitter_.emitted.lower_bound({id});
    return found != emitter_.emitted.end() && found->first.node == id;
  }

  /// Fills the memory of `output`, which is the scatter or its write, with the first operand.
  std::optional<Obstacle> lower_before_scatter(NodeId scatter, NodeId output, Lowered& result) {
    const std::optional<Indices> indices = domain_.add_axes(sizes(), graph_[scatter].shape());
    if (!indices) return Obstacle{Refusal::reshape, scatter};
    const ir::ValueId value = emitter_.emit({graph_.operands(scatter)[0], *indices});
    if (emitter_.obstacle) return emitter_.obstacle;
    store(memory_for(output), *indices, value);
    result.overwrites_itself |= lands_on_other_reads({output, *indices});
    finish(result);
    return std::nullopt;
  }

  /// The domain is that of the values, and their order along the axis is kept.
  std::optional<Obstacle> lower_scatter(NodeId scatter, NodeId output, Lowered& result) {
    const ir::Node& node = graph_[scatter];
    const std::span operands = graph_.operands(scatter);
    std::optional<Indices> indices = domain_.add_axes(sizes(), graph_[operands[1]].shape());
    if (!indices) return Obstacle{Refusal::reshape, scatter};
    const ir::ValueId chosen = emitter_.emit({operands[1], *indices});
    const ir::ValueId value = emitter_.emit({operands[2], *indices});
    if (emitter_.obstacle) return emitter_.obstacle;
    if (domain_.reduced != 0) return Obstacle{Refusal::reduction_axes, scatter};
    const Request request{scatter};
    auto [index, valid] = MaskedIndexing(graph_, emitter_.builder, request).checked_index(chosen);
    domain_.reduced = dimensions_of({std::exchange((*indices)[node.axes[0]], std::move(index))});
    const NodeId memory = memory_for(output);
    emitter_.builder.scatter(node, memory, emitter_.position(memory, node, *indices), value, valid);
    result.overwrites_itself |= lands_on_other_reads({output, *indices});
    finish(result);
    return std::nullopt;
  }

  /// The domain is that of the operand.
  std::optional<Obstacle> lower_sort(NodeId sort, NodeId output, Lowered& result) {
    const ir::Node& node = graph_[sort];
    const NodeId operand = graph_.operands(sort)[0];
    const std::optional<Indices> indices = domain_.add_axes(sizes(), graph_[operand].shape());
    if (!indices) return Obstacle{Refusal::reshape, sort};
    const ir::ValueId value = emitter_.emit({operand, *indices});
    if (emitter_.obstacle) return emitter_.obstacle;
    if (domain_.reduced != 0) return Obstacle{Refusal::reduction_axes, sort};
    domain_.reduced = dimensions_of({(*indices)[node.axes[0]]});
    if (!std::has_single_bit(domain_.reduced)) return Obstacle{Refusal::reshape, sort};
    const NodeId memory = memory_for(output);
    emitter_.builder.sort(node, memory, emitter_.position(memory, node, *indices), value);
    result.overwrites_itself |= lands_on_other_reads({output, *indices});
    finish(result);
    return std::nullopt;
  }

 private:
  Sizes& sizes() { return emitter_.builder.sizes; }

  [[nodiscard]] NodeId memory_for(NodeId output) const {
    return graph_[output].op == Op::write ? graph_.operands(output)[1] : output;
  }

  /// The output that the domain starts from: the last one that rests on a reduction, if any does,
  /// because only a reduction can tell which dimensions are which.
  [[nodiscard]] NodeId anchor() const {
    for (const NodeId id : resting_ | std::views::reverse) {
      const NodeId source = roles_[evaluated_for(id)].source;
      if (is_output(roles_, members_, id) && std::ranges::binary_search(resting_, source))
        return id;
    }
    return members_.back();
  }

  /// The node that gives an output its value at each point: itself, or what a column sum adds up.
  [[nodiscard]] NodeId evaluated_for(NodeId output) const {
    return std::ranges::binary_search(column_sums_, output) ? graph_.operands(output)[0] : output;
  }

  /// Whether the indices cover the domain, with the one reduced dimension on the last axis.
  [[nodiscard]] bool runs_along_rows(const Indices& indices) const {
    return dimensions_of(indices) == domain_.all() && std::has_single_bit(domain_.reduced) &&
           dimensions_of({indices.back()}) == domain_.reduced;
  }

  [[nodiscard]] bool can_store_at(const Indices& indices) const {
    const DimensionSet set = dimensions_of(indices);
    return is_bijective(indices) && (set == domain_.all() || set == domain_.parallel());
  }

  /// Indices at which to store a further output. Any that cover it once are right, and those at
  /// which it or a value of its shape is evaluated already are the likeliest to share work.
  std::optional<Indices> place(NodeId id) {
    const ir::Node& node = graph_[id];
    const std::vector<ir::Symbol> shape = squeezed(node);
    const Request* like = nullptr;
    for (const auto& [request, value] : emitter_.emitted) {
      if (!can_store_at(request.indices)) continue;
      if (request.node == id) return request.indices;
      if (squeezed(graph_[request.node]) == shape) like = &request;
    }
    if (like != nullptr) {
      Indices indices = like->indices;
      std::erase(indices, Index{});
      for (std::uint8_t axis = 0; axis < node.rank; ++axis) {
        if (node.extents[axis] == ir::extent_one) indices.emplace(indices.begin() + axis);
      }
      return indices;
    }
    if (auto indices = domain_.lay_out(sizes(), Domain::list(domain_.all()), node.shape()))
      return indices;
    return domain_.lay_out(sizes(), Domain::list(domain_.parallel()), node.shape());
  }

  void store(NodeId memory, const Indices& indices, ir::ValueId value) {
    const ir::Node& node = graph_[memory];
    emitter_.builder.store(memory, node.dtype, emitter_.position(memory, node, indices), value);
  }

  [[nodiscard]] bool lands_on_other_reads(const Request& write) const {
    for (const ir::Overlap& overlap :
         std::ranges::equal_range(graph_.overlaps, write.node, {}, &ir::Overlap::write)) {
      for (const auto& [request, value] : emitter_.emitted) {
        if (emitter_.memory_of(request.node) != overlap.input) continue;
        const bool same_point = request.node == overlap.input && request.indices == write.indices;
        if (overlap.coincides == 0 || !same_point) return true;
      }
    }
    return false;
  }

  void finish(Lowered& result) {
    result.kernels.push_back(std::move(emitter_.builder).finish(domain_));
    add_to(result.estimate, graph_, emitter_, domain_, resting_, result.kernels.back().kernel);
  }

  const ir::Structure& graph_;
  const Roles& roles_;
  std::span<const NodeId> members_;
  std::vector<NodeId> resting_;
  std::vector<NodeId> column_sums_;
  Domain& domain_;
  Emitter emitter_;
};

/// Calls `body` with a new Attempt until one needs no further split.
std::optional<Obstacle> with_splits(const Analysis& analysis, std::span<const NodeId> members,
                                    int most_cost, const auto& body) {
  for (Domain domain(analysis.factorings);; domain.restart()) {
    Attempt attempt(analysis, members, domain, most_cost);
    const std::optional<Obstacle> obstacle = body(attempt);
    if (!domain.was_split()) return obstacle;
  }
}

/// Whether the group's one output is the node, or a write of just that.
bool ends_in(const Analysis& analysis, std::span<const NodeId> members, NodeId node) {
  const ir::Structure& graph = analysis.graph;
  const NodeId last = members.back();
  if (last != node) {
    if (graph[last].op != Op::write) return false;
    NodeId value = graph.operands(last)[0];
    while (graph[value].op == Op::contiguous && analysis.roles[value].role == Role::folded)
      value = graph.operands(value)[0];
    if (value != node) return false;
  }
  return std::ranges::none_of(members.first(members.size() - 1), [&](NodeId id) {
    return is_output(analysis.roles, members, id) || (ir::places(graph[id].op) && id != node);
  });
}

/// A sort is one kernel. A scatter is a copy of the first operand, unless the result goes where
/// that is already, and then the changes.
std::variant<Lowered, Obstacle> lower_placing(const Analysis& analysis,
                                              std::span<const NodeId> members, int most_cost,
                                              NodeId node) {
  if (!ends_in(analysis, members, node)) return Obstacle{Refusal::placing, node};
  const bool scatters = ir::scatters(analysis.graph[node].op);
  const NodeId output = members.back();
  const auto is_in_place = [&](const ir::Overlap& overlap) {
    return overlap.input == analysis.graph.operands(node)[0] && overlap.coincides != 0;
  };
  const bool copies =
      scatters && std::ranges::none_of(std::ranges::equal_range(analysis.graph.overlaps, output, {},
                                                                &ir::Overlap::write),
                                       is_in_place);
  Lowered result{.outputs = {output}};
  for (const auto stage : {&Attempt::lower_before_scatter,
                           scatters ? &Attempt::lower_scatter : &Attempt::lower_sort}) {
    if (stage == &Attempt::lower_before_scatter && !copies) continue;
    const auto one = [&](Attempt& attempt) { return (attempt.*stage)(node, output, result); };
    if (const auto obstacle = with_splits(analysis, members, most_cost, one)) return *obstacle;
  }
  return result;
}

/// A kernel for each operand of the concat, which computes it straight into its window.
std::variant<Lowered, Obstacle> lower_in_pieces(const Analysis& analysis,
                                                std::span<const NodeId> members, int most_cost) {
  const NodeId concat = members.back();
  const std::span others = members.first(members.size() - 1);
  Lowered result{.outputs = {concat}};
  std::vector<bool> is_computed(others.size());
  for (std::size_t place = 0; place < analysis.graph[concat].operand_count; ++place) {
    const auto one = [&](Attempt& attempt) {
      const std::optional<Obstacle> obstacle = attempt.lower_piece(concat, place, result);
      for (std::size_t i = 0; !obstacle && i < others.size(); ++i) {
        if (!attempt.has_computed(others[i])) continue;
        if (is_computed[i]) result.estimate.repeated_cost += ir::cost_of(analysis.graph[others[i]]);
        is_computed[i] = true;
      }
      return obstacle;
    };
    if (const auto obstacle = with_splits(analysis, others, most_cost, one)) return *obstacle;
  }
  return result;
}

/// Under masks, every point of a concat pays for the ops of all its operands.
bool may_gain_from_pieces(const Analysis& analysis, std::span<const NodeId> members,
                          const Estimate& masked) {
  const ir::Structure& graph = analysis.graph;
  const ir::Node& last = graph[members.back()];
  return last.op == Op::concat && last.large && masked.repeated_cost > graph.costs().storing &&
         ends_in(analysis, members, members.back()) &&
         std::ranges::none_of(members, [&](NodeId id) { return ir::reduces(graph[id].op); });
}

}  // namespace

std::variant<Lowered, Obstacle> lower(const Analysis& analysis, std::span<const NodeId> members,
                                      int most_cost) {
  const auto reduces = [&](NodeId id) { return ir::reduces(analysis.graph[id].op); };
  const auto conv =
      std::ranges::find_if(members, [&](NodeId id) { return ir::has_windows(analysis.graph[id]); });
  if (conv != members.end() && std::ranges::count_if(members, reduces) > 1)
    return Obstacle{Refusal::product, *conv};
  const auto placing =
      std::ranges::find_if(members, [&](NodeId id) { return ir::places(analysis.graph[id].op); });
  if (placing != members.end()) return lower_placing(analysis, members, most_cost, *placing);
  if (is_wide_concat(analysis.graph[members.front()]))
    return lower_in_pieces(analysis, members.first(1), most_cost);
  Lowered result;
  const auto whole = [&](Attempt& attempt) { return attempt.lower_group(result); };
  if (const auto obstacle = with_splits(analysis, members, most_cost, whole)) return *obstacle;
  if (!may_gain_from_pieces(analysis, members, result.estimate)) return result;
  auto pieces = lower_in_pieces(analysis, members, most_cost);
  const auto* cut = std::get_if<Lowered>(&pieces);
  if (cut != nullptr && cut->estimate.repeated_cost < result.estimate.repeated_cost) return pieces;
  return result;
}

}  // namespace kfuse::fusion
