#include "fusion/lower/lowering.hpp"

#include <algorithm>
#include <ranges>

namespace kfuse::fusion {
namespace {

using ir::NodeId;
using ir::Op;

std::vector<ir::Symbol> squeezed(const ir::Node& node) {
  std::vector<ir::Symbol> shape(node.shape().begin(), node.shape().end());
  std::erase(shape, ir::extent_one);
  return shape;
}

/// One try at lowering. It has to be repeated if it splits a dimension.
class Attempt {
 public:
  Attempt(const Analysis& analysis, std::span<const NodeId> members, Domain& domain, int most_cost)
      : graph_(analysis.graph),
        roles_(analysis.roles),
        members_(members),
        domain_(domain),
        emitter_(graph_, roles_, members, domain, most_cost) {}

  std::optional<Obstacle> lower_group(Lowered& result) {
    // Users come before what they use, so that a shared value is met through them first.
    std::vector<Request> outputs = {{anchor()}};
    for (const NodeId id : members_ | std::views::reverse) {
      if (id != outputs[0].node && is_output(id)) outputs.push_back({id});
    }
    std::vector<ir::ValueId> values;
    for (Request& output : outputs) {
      std::optional<Indices> indices = values.empty()
                                           ? domain_.add_axes(sizes(), graph_[output.node].shape())
                                           : place(output.node);
      if (!indices)
        return Obstacle{values.empty() ? Refusal::reshape : Refusal::output_shape, output.node};
      output.indices = std::move(*indices);
      values.push_back(emitter_.emit(output));
      if (emitter_.obstacle) return emitter_.obstacle;
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const NodeId id = outputs[i].node;
      const bool writes = graph_[id].op == Op::write;
      store(writes ? graph_.operands(id)[1] : id, outputs[i].indices, values[i]);
      if (writes) result.overwrites_itself |= lands_on_other_reads(outputs[i]);
      result.outputs.push_back(id);
    }
    measure(result.estimate);
    result.kernels.push_back(std::move(emitter_.builder).finish(domain_));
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
    result.kernels.push_back(std::move(emitter_.builder).finish(domain_));
    return std::nullopt;
  }

 private:
  Sizes& sizes() { return emitter_.builder.sizes; }

  [[nodiscard]] bool is_output(NodeId id) const {
    return roles_[id].needed || !std::ranges::all_of(roles_[id].users, [&](NodeId user) {
             return emitter_.is_member(user);
           });
  }

  /// The output that the domain starts from: the last one that rests on a reduction, if any does,
  /// because only a reduction can tell which dimensions are which.
  [[nodiscard]] NodeId anchor() const {
    std::vector<NodeId> resting;
    for (const NodeId id : members_) {
      const auto rests = [&](NodeId operand) {
        return std::ranges::binary_search(resting, roles_[operand].source);
      };
      if (ir::reduces(graph_[id].op) || std::ranges::any_of(graph_.operands(id), rests)) {
        resting.push_back(id);
      }
    }
    return resting.empty() ? members_.back() : resting.back();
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

  void measure(Estimate& result) const {
    for (const auto& [request, value] : emitter_.emitted) {
      const DimensionSet set = dimensions_of(request.indices);
      if (!emitter_.is_member(request.node)) {
        const bool loaded = emitter_.memory_of(request.node) != ir::no_node;
        if (loaded && set == domain_.all()) ++result.full_loads;
        continue;
      }
      const Op op = graph_[request.node].op;
      // What does not change along the innermost dimension is hoisted out of its loop.
      const bool hoisted = set == domain_.parallel() || set <= domain_.all() / 2;
      const bool gathered = std::ranges::any_of(request.indices, [](const Index& index) {
        return std::ranges::any_of(index.terms, &Term::computed);
      });
      result.repeats_costly_op |=
          ir::is_costly(op) && (gathered || (set != domain_.all() && !hoisted));
    }
  }

  const ir::Structure& graph_;
  const Roles& roles_;
  std::span<const NodeId> members_;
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

}  // namespace

std::variant<Lowered, Obstacle> lower(const Analysis& analysis, std::span<const NodeId> members,
                                      int most_cost) {
  Lowered result;
  const NodeId first = members.front();
  const ir::Node& node = analysis.graph[first];
  if (!is_wide_concat(node)) {
    const auto whole = [&](Attempt& attempt) { return attempt.lower_group(result); };
    if (const auto obstacle = with_splits(analysis, members, most_cost, whole)) return *obstacle;
    return result;
  }
  result.outputs = {first};
  for (std::size_t place = 0; place < node.operand_count; ++place) {
    const auto one = [&](Attempt& attempt) { return attempt.lower_piece(first, place, result); };
    if (const auto obstacle = with_splits(analysis, {}, most_cost, one)) return *obstacle;
  }
  return result;
}

}  // namespace kfuse::fusion
